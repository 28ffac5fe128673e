"""Reports made by hand: one with every field set, and variants of it that no real job gives."""

import dataclasses
import enum
from collections.abc import Mapping

from xlalog.model.device_time import Bound, Chip, DeviceLine, DeviceOp, DeviceTime, Work
from xlalog.model.diagnosis import Cost
from xlalog.model.diff import DiffNode, DiffOrigin, GraphDiff
from xlalog.model.finding import Finding
from xlalog.model.graph import Frame
from xlalog.model.memory import Allocation, Memory, MemoryLine, PeakMemory
from xlalog.model.metrics import Metric, Series
from xlalog.model.numbers import Curve, Values
from xlalog.model.origin import LibraryLine, Origin
from xlalog.model.report import (
    EventBuckets,
    GraphProfile,
    Lane,
    RankGroup,
    Report,
    Site,
    SourceLine,
    Summary,
)
from xlalog.model.run import Environment, Notice
from xlalog.model.sharding import Parameter, Spmd, Traffic
from xlalog.model.step_time import (
    Parts,
    Phase,
    PhaseName,
    RunTime,
    StepBar,
    StepTime,
    Straggler,
    TimedLine,
)

USER = Frame("main", "/home/someone/app/train.py", 26)
LIBRARY = Frame("mask", "transformers/masking_utils.py", 353)
SYNC = Frame("sync", "/opt/venv/site-packages/torch_xla/torch_xla.py", 87)
SOURCE = "loss = model(**batch).loss"
ORIGIN_SOURCE = "norm = nn.BatchNorm1d(8, momentum=None)"
CONDITION = "if self.momentum is None:"

DIFF = GraphDiff(
    "a1" * 16,
    "b2" * 16,
    same=40,
    changed=2,
    added=1,
    removed=1,
    origins=(DiffOrigin("shape", USER, "Input s64[4,47] became s64[4,44]."),),
    excerpt=(
        DiffNode("a", "xla::device_data", "origin", "s64[4,47]", "s64[4,44]", USER, ()),
        DiffNode("b", "prim::Constant", "same", "f32[]", "f32[]", None, ()),
        DiffNode("c", "aten::mul", "changed", "f32[4,47]", "f32[4,44]", LIBRARY, ("a", "b")),
        DiffNode("d", "aten::relu", "removed", "f32[4,47]", None, USER, ("c",)),
        DiffNode("e", "aten::add", "added", None, "f32[4,44]", USER, ("c", "a")),
    ),
)
RECOMPILE = Finding(
    "recompile",
    "warning",
    "10 avoidable compilations. Input s64[4,N] changes: N = 47, 44.",
    "Pad batches to one length, with `padding='max_length'`.",
    reason="shape",
    file=USER.file,
    line=USER.line,
    function=USER.function,
    library_frame=LIBRARY,
    source=SOURCE,
    excerpt=((25, "    for batch in loader:"), (26, f"        {SOURCE}")),
    evidence=("The first change is at step 2.",),
    cost=Cost(10, "compilations", 0.5, 138.0, "growing"),
    frames=(SYNC, LIBRARY, USER),
    cut=True,
    graphs=(DIFF.before, DIFF.after),
    diff=DIFF,
)
OUT_OF_MEMORY = Finding(
    "out-of-memory",
    "error",
    "Ran out of memory.\n  Used 20G of 16G.",
    "Use a smaller batch.",
    memory=Memory(
        "compile",
        needed=20 << 30,
        available=16 << 30,
        breakdown=(("program", 18 << 30),),
        allocations=(Allocation(4 << 30, "f32[8,8]", 1 << 30, "fusion.3", (USER,)),),
    ),
)
OPTION = Finding(
    "recompile",
    "warning",
    "9 avoidable compilations. A Python value is baked into the graph.",
    "Give `momentum` a number.",
    reason="constant",
    file=USER.file,
    line=USER.line,
    library_frame=Frame("forward", "torch/nn/modules/batchnorm.py", 175),
    source=SOURCE,
    cost=Cost(9, "compilations", 0.9, 16.0, "growing", 1.35),
    group=3,
    origin=Origin(
        USER.file, 12, "main", ORIGIN_SOURCE, "momentum", ((11, "# Model"), (12, ORIGIN_SOURCE))
    ),
    library_lines=(
        LibraryLine(Frame("forward", "torch/nn/modules/batchnorm.py", 174), CONDITION, "Norm"),
    ),
)
READ = Finding(
    "host-sync",
    "warning",
    "Reads a tensor value before the step's sync.",
    "Keep it on the device.",
    file=USER.file,
    line=USER.line,
    cost=Cost(10, "reads", 1.0),
    group=3,
    is_symptom=True,
    origin=OPTION.origin,
)
STEP = Parts(input=0.42, host=0.08, upload=0.01, compile=1.35, device=0.04, capture=0.3)
TIME = StepTime(
    10,
    2.2,
    0.06,
    STEP,
    (TimedLine(USER, 0.07, SOURCE),),
    (StepBar(1, 1, STEP._replace(compile=40.0)), *(StepBar(at, 1, STEP) for at in range(2, 6))),
    Straggler("1", "input", 0.4),
)
PEAK = PeakMemory(
    DIFF.after,
    3 << 30,
    True,
    (MemoryLine(USER, 2 << 30, True, SOURCE),),
    (("weights", 1 << 30), ("temporaries", 2 << 30)),
    (1 << 30, 3 << 30, 2 << 30),
)
RUN_TIME = RunTime(
    200.0,
    (
        Phase(PhaseName.START_UP, 12.0),
        Phase(PhaseName.COMPILING, 140.5),
        Phase(PhaseName.TRAINING, 17.5, USER, SOURCE),
        Phase(PhaseName.EVALUATION, 30.0, USER._replace(line=40), "total += hits.item()"),
    ),
    0.02,
)
WORK = Work(0.24, 0.6, Bound.MEMORY)
DEVICE_TIME = DeviceTime(
    0.3,
    5,
    4,
    (
        DeviceOp("fusion.7", "mm", WORK, USER, True, False),
        DeviceOp("all-reduce.1", "all-reduce", Work(0.06), USER, True, True),
    ),
    (DeviceLine(USER, True, WORK, "mm", SOURCE),),
    Chip("TPU v5 Lite", 2e14, 8e11),
)
SPMD = Spmd(
    4,
    3 << 20,
    2 << 20,
    True,
    (Traffic("all-gather", 2.0, 4e6),),
    (Parameter("up.weight", 2 << 20, (4, 1)), Parameter("head.weight", 1 << 20, ())),
)
VALUES = Values((Curve("loss", ((1, 2.5), (2, 1.5), (3, 1.2), (4, None))),), 3)
FULL = Report(
    "problems",
    "2 problems in 29 executions",
    Summary(29, 13, 12, 4000, 3, 10, 140.5),
    findings=(RECOMPILE, OUT_OF_MEMORY, OPTION, READ),
    blind_to=("hang",),
    checked=("recompile",),
    time=TIME,
    run_time=RUN_TIME,
    device_time=DEVICE_TIME,
    spmd=SPMD,
    values=VALUES,
    peak_memory=PEAK,
    sites=(
        Site(
            USER.file,
            26,
            "main",
            "tensor value read",
            20,
            2,
            2,
            (SYNC, USER),
            True,
            LIBRARY,
            2.5,
            SOURCE,
        ),
        Site(None, None, None, "explicit sync", 9, 11, 10, (SYNC,)),
    ),
    fallback_ops=("aten::median",),
    metrics={"InboundData": Metric(3, 4096.0, "B"), "CompileTime": Metric(13, 140.5, "s", 30.0)},
    counters={"xla::add": 90, "CachedCompile": 16},
    warnings=(Notice("truncated", "The dump ends inside a graph."),),
    inputs=("/home/someone/app/logs",),
    environment=Environment(
        command=("python", "train.py", "--name", "two words"),
        cwd="/home/someone/app",
        versions={"torch_xla": "2.9.0"},
        device="CPU",
        variables={"XLA_IR_DEBUG": "1"},
        hosts=("rack9",),
        users=("someone",),
        homes=("/home/someone",),
        ended="exit",
        exit_status=0,
    ),
    rank_groups=(RankGroup(("0", "1"), 10), RankGroup(("rack9/2",), 9)),
    activity=EventBuckets(
        1, (Lane(0, 0, (1, 1, 1, 1), (1, 0, 0, 0)), Lane(1, 1, (1,) * 4, (1,) * 4)), 2
    ),
    series=(Series("CompileTime", ((0, 1.0), (1, 70.0), (2, 140.5))),),
    profile=GraphProfile(DIFF.after, (SourceLine(USER, 7, 2048, (("aten::mul", 7),), SOURCE),)),
)


def rebuilt(value, text=lambda it: it, number=lambda it: it, copies=1):
    """The value with every string and float changed, and every list `copies` times as long."""

    def again(item):
        return rebuilt(item, text, number, copies)

    if isinstance(value, enum.Enum):
        return value
    if isinstance(value, Curve):  # Its name is one of two fixed words.
        return value._replace(points=again(value.points))
    if isinstance(value, str):
        return text(value)
    if isinstance(value, float):
        return number(value)
    if dataclasses.is_dataclass(value):
        return type(value)(**{name: again(item) for name, item in vars(value).items()})
    if isinstance(value, Mapping):
        entries = [(text(key), again(item)) for key, item in value.items()]
        return {f"{n or ''}{key}": item for n in range(copies) for key, item in entries}
    if hasattr(value, "_fields"):
        return type(value)(*map(again, value))
    if isinstance(value, tuple):
        is_pair = len({type(item) for item in value}) > 1
        return tuple(map(again, value)) * (1 if is_pair else copies)
    return value


def oversized_reports():
    """Reports that are too large in one way each, and in every way at once, by name."""
    megabyte = "<&\U0001f525`|\x1b" * 200_000
    wide = megabyte[:3000]
    return {
        "long texts": rebuilt(FULL, text=lambda _: megabyte),
        "long lists": rebuilt(FULL, copies=2000),
        "both": rebuilt(FULL, text=lambda _: wide, copies=100),
    }
