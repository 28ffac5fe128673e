"""The numbers that tell a hang from a pause."""

HANG_SECONDS = 10
"""A job that is stopped after this long without progress was probably stopped because of it."""

RUNNING_HANG_SECONDS = 15
"""A job that is still running may yet go on, so it must have stood at one line for longer."""

SLOW_WORK_SECONDS = 600
"""A compile, start-up or Python that is still moving may take this long in a running job."""

TIMES_THE_LONGEST_PAUSE = 3
"""Where the job has paused before and gone on, as for a checkpoint, a hang is this much longer."""

BUSY_CPU_SHARE = 0.25
"""A process that uses this much of one core is computing or spinning, not blocked."""
