"""When reads and CPU fallbacks are problems, and how steps are counted for them."""

FEWEST_LOADER_STEPS = 3
"""A loader that ends this many steps drives the loop, and is not just a peek at one batch."""

LOADER_SLACK = 1.25
"""A line that syncs this much more often than the loader does so more than once in a step."""

FEWEST_READS = 3
"""A first and a final read are no habit."""

FEWEST_COUNTED_READS = 6
"""Totals do not say which line reads, so it takes twice as many there."""

READ_SHARE = 0.5
"""Logging reads in one step of several; a read in more than half of them is part of the step."""

READING_STEPS_SHARE = 0.2
"""Reads in every step of a short stretch, such as the first few, count from a fifth of the run."""

READING_STEPS = 50
"""However long the run is, so many steps that each read are no passing phase."""

LATEST_READING_STEPS = 5
"""Reads in each of a run's last five steps have begun for good, however late."""

LAST_PART = 0.25
"""What happens in the last quarter of a run has not stopped."""

OTHER_GRAPHS_SHARE = 0.5
"""Without syncs, a read splits a step if other graphs run between half of the reads or more."""

SPLIT_STEP_EXECUTIONS = 1.25
"""In totals alone, reads split no step while there are at most this many executions in each."""

READS_PER_EXECUTION = 4
"""Where steps are not counted either, so many reads for each execution cannot be what runs them."""

SET_UP_CALLS = 2
"""A fallback that is called twice at most is part of setting up."""

RARE_CALL_SHARE = 0.05
"""So is one that is called in one step of twenty, as for logging."""

FEWEST_STEPS_FOR_RARE = 5
"""In a shorter run, a call or two may be one in every other step."""
