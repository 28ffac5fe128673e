"""The stored form of a run, its timelines and its graphs."""

from xlalog.model.run import (
    Environment,
    Event,
    GraphRecord,
    Losses,
    Run,
    Timeline,
)
from xlalog.model.terms import Cause
from xlalog.store.spelling import Codes, Keys

STORED = [
    Keys(
        Run,
        "inputs timelines graphs executions compilations metrics counters series symptoms "
        "fallback_ops fallbacks crashes environment sources excerpts unparsed warnings",
        derived="totals",
    ),
    Keys(Timeline, "rank kinds order complete job"),
    Keys(Event, "graph cause frames executed compiled capped"),
    # A graph's bodies are always null here: each is a file of its own.
    Keys(
        GraphRecord,
        "key name inputs outputs root_hashes compile_seconds memory body detail nodes partial",
    ),
    Keys(Losses, "total places"),
    Keys(
        Environment,
        "command cwd versions device variables hosts users homes library_paths ended exit_status "
        "signal",
    ),
    Codes(
        Cause,
        {
            "explicit sync": Cause.SYNC,
            "loader step end": Cause.LOADER,
            "StepTrace exit": Cause.STEP_TRACE,
            "torch_xla.compile": Cause.COMPILED_STEP,
            "torch_xla.compile entry": Cause.COMPILED_ENTRY,
            "dynamo input sync": Cause.DYNAMO_INPUTS,
            "dynamo graph": Cause.DYNAMO,
            "tensor value read": Cause.READ,
            "CPU fallback": Cause.FALLBACK,
            "backward pass": Cause.BACKWARD,
            "eager op": Cause.EAGER,
            "unknown": Cause.UNKNOWN,
        },
    ),
]
