"""The fixed words of a report. Each is also a plain string: the one that the JSON holds."""

import enum


class Term(str, enum.Enum):
    """Prints as its value, on every Python."""

    def __str__(self) -> str:
        return str.__str__(self)

    def __repr__(self) -> str:
        return str.__repr__(self)

    def __format__(self, spec: str) -> str:
        return str.__format__(str(self), spec)


class Kind(Term):
    """The published kinds of finding. Findings that cost the same are shown in this order."""

    CRASH = "crash"
    OUT_OF_MEMORY = "out-of-memory"
    HANG = "hang"
    WRONG_NUMBERS = "wrong-numbers"
    RANK_DIVERGENCE = "rank-divergence"
    MEMORY_GROWTH = "memory-growth"
    RECOMPILE = "recompile"
    GRAPH_BREAK = "graph-break"
    CPU_FALLBACK = "cpu-fallback"
    HOST_SYNC = "host-sync"
    INPUT_WAIT = "input-wait"
    SLOW_TRACING = "slow-tracing"
    REPEATED_UPLOAD = "repeated-upload"
    SHARDING = "sharding"
    SLOW_COMPILE = "slow-compile"
    SLOW_EXECUTION = "slow-execution"


ROUND_TRIPS = (Kind.HOST_SYNC, Kind.CPU_FALLBACK)
"""The kinds that bring a tensor to the host in the middle of a step."""


class Reason(Term):
    """Why a graph is compiled again, or what is wrong with a sharding or with the numbers."""

    SHAPE = "shape"
    CONSTANT = "constant"
    STRUCTURE = "structure"
    GROWTH = "growth"
    GUARD = "guard"
    EVICTED = "evicted"
    UNKNOWN = "unknown"
    REPLICATED = "replicated"
    RESHARD = "reshard"
    UNUSED = "unused"
    NAN = "nan"
    OUT_OF_RANGE = "out-of-range"
    NOT_LEARNING = "not-learning"
    UNTIED = "untied"


class Severity(Term):
    """Worst first. A finding of `info` is a note, and any other is a problem."""

    ERROR = "error"
    WARNING = "warning"
    INFO = "info"


class Verdict(Term):
    CRASHED = "crashed"
    PROBLEMS = "problems"
    HEALTHY = "healthy"
    INCONCLUSIVE = "inconclusive"


class Cause(Term):
    """Why a graph ran."""

    SYNC = "explicit sync"
    LOADER = "loader step end"
    STEP_TRACE = "StepTrace exit"
    COMPILED_STEP = "torch_xla.compile"
    COMPILED_ENTRY = "torch_xla.compile entry"
    DYNAMO_INPUTS = "dynamo input sync"
    DYNAMO = "dynamo graph"
    READ = "tensor value read"
    FALLBACK = "CPU fallback"
    BACKWARD = "backward pass"
    EAGER = "eager op"
    UNKNOWN = "unknown"


_STEP_SYNCS = frozenset({Cause.SYNC, Cause.LOADER, Cause.STEP_TRACE, Cause.COMPILED_STEP})

SYNC_CAUSES = _STEP_SYNCS | {Cause.COMPILED_ENTRY, Cause.DYNAMO_INPUTS}
"""Causes that compute every pending tensor."""

STEP_CAUSES = _STEP_SYNCS | {Cause.DYNAMO}
"""Causes that mark the end of a step."""
