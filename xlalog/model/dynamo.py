"""What torch.compile's front end, Dynamo, says of its own work.

Dynamo compiles a Python function for the values that it is called with, and guards the result with
checks on them. When the guards of every earlier version fail, it compiles the function again. What
it cannot trace is a graph break: it runs that in Python, and compiles the rest of the function as a
"resume function".
"""

from typing import NamedTuple

from xlalog.model.facts import Name, Source, fact
from xlalog.model.graph import Frame, Stack
from xlalog.model.patterns import regex
from xlalog.model.terms import Term

_RESUME_FUNCTION = regex(r"torch_dynamo_resume_in_(.+?)_at_([0-9]{1,9})(?:_[0-9_]+)?")


class Changed(Term):
    """What a failed guard checks. `layout` is anything about a tensor but its size."""

    SIZE = "size"
    LAYOUT = "layout"
    VALUE = "value"
    LENGTH = "length"
    OBJECT = "object"
    MODE = "mode"
    OTHER = "other"


class BreakCause(Term):
    """`training` is backward(), the optimizer or a sync. `requested` is asked for by the code."""

    BRANCH = "branch"
    READ = "read"
    DATA_SIZE = "data size"
    PRINT = "print"
    TRAINING = "training"
    REQUESTED = "requested"
    OTHER = "other"


class GuardMiss(NamedTuple):
    """Why one earlier version of a function, numbered from 0, did not fit a call.

    `subject` is the Python expression that is checked, and `aspect` which part of a tensor.
    `frames` leads from the line that depends on it, whose text is `code`, towards the function.
    """

    version: int
    changed: Changed
    subject: Name
    aspect: Name = ""
    expected: str = ""
    actual: str = ""
    frames: Stack = ()
    code: Source = ""


class FunctionCompile(NamedTuple):
    """One attempt to compile a function. The first has no `misses`.

    `limit` is the number of versions at which Dynamo refused this one. `executions` counts the
    XLA graphs that had run by then. `callers` and `arguments` are empty where not recorded.
    """

    function: Frame
    callers: Stack = ()
    arguments: tuple[Name, ...] = ()
    misses: tuple[GuardMiss, ...] = ()
    seconds: float | None = None
    limit: int | None = None
    executions: int | None = None


class GraphBreak(NamedTuple):
    """The first `depth` of `frames` lie inside the compiled function. `code` is the first's text.

    `follows_ops` is false if nothing was traced before it. `skips_function` says that Dynamo could
    not resume after it, and left the whole function uncompiled.
    """

    cause: BreakCause
    reason: str
    explanation: Source
    frames: Stack
    depth: int = 1
    code: Source = ""
    follows_ops: bool = True
    skips_function: bool = False


@fact("dynamo-log")
class DynamoLog(NamedTuple):
    """One process's record. `is_whole` says that it lists every compile and every break.

    `executions` counts the XLA graphs that had run at the end. `torchtpu_records` counts the
    records of TorchTPU's runtime that lay among Dynamo's.
    """

    rank: Name | None
    compiles: tuple[FunctionCompile, ...]
    breaks: tuple[GraphBreak, ...]
    is_whole: bool
    executions: int | None = None
    torchtpu_records: int = 0

    @property
    def compilations(self) -> int:
        """Where first compiles are not listed, the versions that failed their guards show them."""
        done = [one for one in self.compiles if one.limit is None]
        if self.is_whole:
            return len(done)
        versions = {one.function: 1 for one in self.compiles}
        for one in done:
            versions[one.function] += 1
        for one in self.compiles:
            versions[one.function] = max(versions[one.function], one.limit or 0)
        return sum(versions.values())


class CompileMessages(NamedTuple):
    """Dynamo's own words about one attempt, from which the reader makes a FunctionCompile.

    `reasons` are the failed guards, `guards` the new version's checks on tensors and `breaks` the
    graph breaks. `failure` says why nothing was compiled, and `failed_at` where. `ops` counts the
    ops in the graph, and is None if there is no graph.
    """

    function: Frame
    callers: Stack = ()
    arguments: tuple[str, ...] = ()
    reasons: tuple[str, ...] = ()
    guards: tuple[str, ...] = ()
    breaks: tuple[str, ...] = ()
    failure: str = ""
    failed_at: Frame | None = None
    ops: int | None = None
    seconds: float | None = None
    executions: int | None = None


@fact("dynamo")
class ProbedCompiles(NamedTuple):
    """What the probe heard from Dynamo. `files` holds the whole paths that guards abbreviate."""

    compiles: tuple[CompileMessages, ...]
    dropped: int
    files: tuple[str, ...]
    executions: int


def resumed_at(frame: Frame) -> Frame | None:
    """For a frame of a resume function: the original function, at the line of the break."""
    found = _RESUME_FUNCTION.fullmatch(frame.function)
    return Frame(found[1], frame.file, int(found[2])) if found else None


def as_written(frame: Frame) -> Frame:
    """The frame with the name that its function has in the source."""
    return frame._replace(function=(resumed_at(frame) or frame).function)
