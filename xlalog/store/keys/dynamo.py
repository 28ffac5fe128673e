"""The stored form of what Dynamo and JAX compiled."""

from xlalog.model.dynamo import (
    BreakCause,
    Changed,
    CompileMessages,
    DynamoLog,
    FunctionCompile,
    GraphBreak,
    GuardMiss,
    ProbedCompiles,
)
from xlalog.model.front_end import JaxPrograms
from xlalog.store.spelling import Codes, Keys

STORED = [
    Keys(ProbedCompiles, "compiles dropped files executions", document="xlalog-dynamo"),
    Keys(
        CompileMessages,
        "function callers arguments reasons guards breaks failure failed_at ops seconds executions",
    ),
    Keys(
        DynamoLog,
        "rank compiles breaks is_whole executions torchtpu_records",
        document="xlalog-dynamo-log",
    ),
    Keys(FunctionCompile, "function callers arguments misses seconds limit executions"),
    Keys(GuardMiss, "version changed subject aspect expected actual frames code"),
    Keys(GraphBreak, "cause reason explanation frames depth code follows_ops skips_function"),
    Keys(JaxPrograms, "graphs", document="xlalog-jax-programs"),
    Codes(
        Changed,
        {
            "size": Changed.SIZE,
            "layout": Changed.LAYOUT,
            "value": Changed.VALUE,
            "length": Changed.LENGTH,
            "object": Changed.OBJECT,
            "mode": Changed.MODE,
            "other": Changed.OTHER,
        },
    ),
    Codes(
        BreakCause,
        {
            "branch": BreakCause.BRANCH,
            "read": BreakCause.READ,
            "data size": BreakCause.DATA_SIZE,
            "print": BreakCause.PRINT,
            "training": BreakCause.TRAINING,
            "requested": BreakCause.REQUESTED,
            "other": BreakCause.OTHER,
        },
    ),
]
