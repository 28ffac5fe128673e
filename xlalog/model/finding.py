"""One thing that is wrong with a job."""

from __future__ import annotations

from dataclasses import dataclass, field

from xlalog.model.diagnosis import Cost, Cure, Root
from xlalog.model.diff import GraphDiff
from xlalog.model.graph import Frame, Stack
from xlalog.model.memory import Memory
from xlalog.model.origin import LibraryLine, Origin
from xlalog.model.terms import Severity


@dataclass(frozen=True)
class Finding:
    """One cause of trouble. `severity` is info, warning or error.

    `source` is the text of the named line and `excerpt` the numbered lines around it. `frames` is
    the stack behind the line, cut as a site's is. `graphs` holds the keys of the graphs it cites.

    Findings with one root cause share a `group`, in which all but one are symptoms of that one.
    `library_lines` quotes the library: any conditions that lead to `library_frame`, then that line.
    `ops` names the ops that fall back to the CPU, and `other_stacks` holds the stacks of whatever
    else the same call does to cause it. `root`, `cures` and `guesses` are those of its `Diagnosis`.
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
    other_stacks: tuple[Stack, ...] = ()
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
