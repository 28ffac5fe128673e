"""One thing that is wrong with a job."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from xlalog.model.diagnosis import Cost as Cost
from xlalog.model.diagnosis import Cure, Root
from xlalog.model.diff import GraphDiff
from xlalog.model.graph import Frame, Shape, Stack
from xlalog.model.memory import Memory
from xlalog.model.origin import LibraryLine, Origin
from xlalog.model.terms import Cause, Severity


class Variation(NamedTuple):
    """What differs from one compilation to the next. Empty where the graphs were not compared.

    `op` is the op at which the difference starts, or the op that it was lowered from. `ops` holds
    all that come and go there. `values` are the shapes, constants or counts in the order taken,
    and `shapes` the shapes of that op's result. `stacks` holds the whole stacks of the differing
    ops, commonest first. `trigger` is why the graphs ran.

    `is_input` says that the op is an input of the graph, other than one that a library makes for
    itself, and `is_appended_to` that each graph also joins more to it. `on_fresh_data` says that
    the op works only on data uploaded for this step.
    `sized_by` names the CPU fallback whose result decides the size. `read_at` is the stack of the
    read that brings the value into Python. `job_syncs` says that the job does sync, elsewhere.
    `fed_by` holds the shapes that the tensors which feed the op have in one of the graphs.
    """

    op: str = ""
    ops: tuple[str, ...] = ()
    values: tuple[str, ...] = ()
    shapes: tuple[Shape, ...] = ()
    stacks: tuple[Stack, ...] = ()
    trigger: Cause = Cause.UNKNOWN
    were_compared: bool = False
    is_input: bool = False
    is_appended_to: bool = False
    on_fresh_data: bool = False
    sized_by: str | None = None
    read_at: Stack = ()
    job_syncs: bool = False
    fed_by: tuple[Shape, ...] = ()

    @property
    def by_dynamo(self) -> bool:
        return self.trigger == Cause.DYNAMO


@dataclass(frozen=True)
class Finding:
    """One cause of trouble. `severity` is info, warning or error.

    `source` is the text of the named line and `excerpt` the numbered lines around it. `frames` is
    the stack behind the line, cut as a site's is. `graphs` holds the keys of the graphs it cites.

    Findings with one root cause share a `group`, in which all but one are symptoms of that one.
    `library_lines` quotes the library: any conditions that lead to `library_frame`, then that line.
    `ops` names the ops that fall back to the CPU. `variation` is what changes in a recompile.
    `compiled` holds the keys of all the graphs whose compilation it is charged for.
    `other_stacks` holds the other reads or fallbacks that the same call makes. `after_sync` marks
    a read that splits no graph.
    """

    kind: str
    severity: str
    message: str
    advice: str
    reason: str | None = None
    file: str | None = None
    line: int | None = None
    function: str | None = None
    library_frame: Frame | None = None
    source: str | None = None
    excerpt: tuple[tuple[int, str], ...] = ()
    evidence: tuple[str, ...] = ()
    cost: Cost = field(default_factory=Cost)
    frames: Stack = ()
    cut: bool = False
    graphs: tuple[str, ...] = ()
    diff: GraphDiff | None = None
    memory: Memory | None = None
    group: int = 0
    is_symptom: bool = False
    origin: Origin | None = None
    library_lines: tuple[LibraryLine, ...] = ()
    ops: tuple[str, ...] = ()
    variation: Variation | None = None
    compiled: tuple[str, ...] = ()
    other_stacks: tuple[Stack, ...] = ()
    after_sync: bool = False
    root: Root | None = None
    cures: tuple[Cure, ...] = ()
    guesses: tuple[Cure, ...] = ()

    @property
    def cure(self) -> Cure | None:
        """The best of the cures that the advice gives."""
        return self.cures[0] if self.cures else None

    @property
    def is_problem(self) -> bool:
        """Whether it counts against the verdict."""
        return self.severity != Severity.INFO
