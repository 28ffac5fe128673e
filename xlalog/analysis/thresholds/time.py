"""`input-wait`, `slow-tracing`, `repeated-upload`, stragglers, phases and the gates on time."""

FEWEST_TIMED_STEPS = 3
"""Fewer steps after warm-up cannot tell a habit from one slow moment."""

INPUT_SHARE = 0.3
"""A device that idles for this share of each step, waiting for data, is worth feeding faster."""

INPUT_SECONDS = 0.02
"""A shorter wait in each step is what any DataLoader costs, and shows only beside a toy model."""

STARTING_SECONDS = 5.0
"""Starting DataLoader workers counts as a wait from this much in all: a short trial starts many."""

PREFETCHED_STEPS = 200
"""MpDeviceLoader's queue and the capture's cost can hide a slow loader only in a shorter run."""

HOST_SHARE = 0.5
"""The host is the bottleneck when Python and tracing take more of a step than all else does."""

LOOP_NODES = 1000
"""Tracing this many nodes takes tens of milliseconds on any host, as long as a whole TPU step."""

LOOP_TURNS = 100
"""A line that runs this often in one graph loops over data: models have fewer layers."""

LOOP_LINES = 24
"""Tracing that is spread over more lines than this is a model, even if a loop calls it."""

LOOP_NODE_SHARE = 0.4
"""A loop is to blame when it makes this share of the nodes that the step's Python lines make."""

LOOP_TIME_SHARE = 0.1
"""The samples must agree; a loop's own lines take this much even when its backward takes more."""

UPLOAD_BYTES = 4 * 2**20
"""Copying and sending this much takes a millisecond or more of each step, also to a TPU."""

UPLOAD_RATE = 0.4
"""Data that is sent again in fewer of the steps, as for an occasional evaluation, costs little."""

STRAGGLER_SHARE = 0.25
"""Ranks differ by less than this share of a step from scheduling alone."""

STRAGGLER_SECONDS = 0.02
"""A smaller lead in each step is within what sampling can tell."""

SAMPLES_PER_VISIT = 3
"""A branch that is seen this many times in each step that shows it is not missed in the others."""

OTHER_WORK_SHARE = 0.02
"""A statement between the steps that takes less of the loops' time is counted with the steps."""

ONE_LINE_SHARE = 0.8
"""A line of the user's that holds this much of the host's time says nothing by itself."""

IDLE_SHARE = 0.25
"""A device that works for less of the time could do four times as much."""

IDLE_SECONDS = 0.25
"""Tracing a large model takes less than this, so a longer gap between graphs has another cause."""

IDLE_EXECUTIONS = 100
"""Over fewer executions, one pause for loading or saving could explain an idle device."""

LEAST_SLOWDOWN = 0.05
"""Two runs of one job differ by this much, however steady each of them is."""

LEAST_MEMORY_RISE = 0.01
"""The compiler's plan is the same each time, but a harmless edit may add a few small buffers."""

SLOW_EXECUTION_SECONDS = 30
"""This is where torch_xla's own profiler complains."""
