"""When new graphs are more than warm-up."""

FREE_VALUES = 3
"""A full batch, a short last one and an evaluation batch give one graph three shapes."""

FREE_STRUCTURES = 4
"""Set-up, the optimizer's first step, accumulation and evaluation give a step four structures."""

FREE_WITHOUT_EXECUTIONS = 5
"""The compiler's files alone do not say which line ran a graph, so set-up counts as one more."""

NEVER_CACHED_SHARE = 0.8
"""A line that compiles in this share of its runs has shown no reuse, and gets one variant less."""

SETTLED_SHARE = 0.25
"""A few cache hits in a row can be luck; a quarter of the line's runs in a row is not."""

SETTLED_RUNS = 25
"""Settling also takes more runs from the cache than there are variants, up to this many."""

RUNS_PER_BUCKET = 20
"""Once a line has settled, each twenty runs from the cache pay for one more variant."""

MOST_BUCKETS = 8
"""Past this many variants, start-up is slow enough to matter however long the job runs."""

LATE_RUNS = 10
"""A compilation that follows this many runs from the cache is no warm-up, and gets a note."""

MIXED_COMPILES = 20
"""This many compilations at one line are a problem even if each has another cause."""

FEWEST_MIXED_COMPILES = 6
"""Fewer than this, each with another cause, are the first steps of a job."""

MIXED_SHARE = 0.5
"""Between those two numbers, they are a problem if half of the line's runs compile, to its end."""

IN_STEP_SHARE = 0.75
"""Two numbers have one cause if they move together this often; warm-up spoils the rest."""

FEWEST_IN_STEP = 3
"""Any two pairs of values lie on a line, so it takes three to show that one follows the other."""

FEWEST_SWEPT = 3
"""Two graphs at one line are warm-up; a loop over the parameters meets a third shape."""

HARMLESS_SWEEP = 30
"""Such a loop compiles each small graph once, which is a note up to this many."""

SWEEP_STEPS = 3
"""It meets all of its tensors in the first steps that run it; later graphs have another cause."""

SWEEP_ALIKE_SHARE = 0.75
"""Weights and biases alternate, so at most this share of its tensors have the same dimensions."""

GROWING_SHARE = 0.8
"""If this share of a line's graphs are larger than the last, a sync is missing instead."""

FEWEST_EVICTIONS = 3
"""Threads that meet a new graph together may compile it twice, but not again and again."""

LATEST_RUNS = 4
"""Two compilations among a line's last four runs may be the start of a storm."""

COUNTED_FEWEST = 6
"""Where only totals are known, fewer compilations than this are start-up."""

COUNTED_SHARE = 0.4
"""From there on they are a problem if they exceed this share of the steps."""

COUNTED_MANY = 100
"""No healthy job needs this many compilations, however long it runs."""

COUNTED_SETTLED = 5
"""A count that stands still for a quarter of the steps, and at least this many, has settled."""
