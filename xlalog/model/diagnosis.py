"""A diagnosis as data: what was seen, what lies at its root, and what cures it.

None of these holds a sentence. `analysis/wording` turns them into a `Finding`.
"""

from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from xlalog.model.diff import GraphDiff
from xlalog.model.facts import Source
from xlalog.model.graph import Frame, Stack
from xlalog.model.memory import Memory
from xlalog.model.origin import LibraryLine
from xlalog.model.terms import Severity, Term

Facts = TypeVar("Facts", covariant=True)


class Place(NamedTuple):
    """What a stack says. `inner` is its innermost frame, whoever owns it.

    `library` is the innermost frame of a third-party library. torch's own code never counts here,
    or each of its modules would make a site of its own.
    """

    user: Frame | None = None
    library: Frame | None = None
    frames: Stack = ()
    cut: bool = False
    inner: Frame | None = None
    in_step_closure: bool = False

    @property
    def line(self) -> Frame | None:
        """The line to name: the user's, or else the innermost."""
        return self.user or self.inner


class Cost(NamedTuple):
    """What a finding costs: how many `times`, of `unit` ("compilations", "reads", "calls").

    `trend` is bounded if it had stopped for long enough to tell, and growing if a problem had not.
    `step_seconds` is what it adds to a mean step, where that was measured.
    """

    times: int | None = None
    unit: str = ""
    per_step: float | None = None
    compile_seconds: float | None = None
    trend: str | None = None
    step_seconds: float | None = None


@dataclass(frozen=True, eq=False)
class Observation(Generic[Facts]):
    """What a finder saw. `facts` is of a type of the finder's own, for its rules and its wording.

    `source` is the text of the user's line, where the input itself quotes it. `stacks` holds other
    stacks at which the same thing happens, and `ops` the ops that it is about. `graphs` holds the
    keys of the graphs that show it, and `compiled` of those whose compilation it causes.
    """

    kind: str
    facts: Facts
    place: Place = field(default_factory=Place)
    severity: str = Severity.WARNING
    reason: str | None = None
    cost: Cost = field(default_factory=Cost)
    source: str | None = None
    stacks: tuple[Stack, ...] = ()
    ops: tuple[str, ...] = ()
    graphs: tuple[str, ...] = ()
    compiled: tuple[str, ...] = ()
    diff: GraphDiff | None = None
    memory: Memory | None = None

    @property
    def is_problem(self) -> bool:
        return self.severity != Severity.INFO


Seen = Observation[Any]


class RootKind(Term):
    OPTION = "option"
    INPUT = "input"
    FUNCTION = "function"
    LINE = "line"


class Root(NamedTuple):
    """What has to change. Findings with equal roots are one problem.

    `name` is the option, the input, or a library's function as `file:function`. For a line, it
    tells apart the things that can be wrong there. `frame` is the user's line that sets the
    option, makes the input or calls the function.
    """

    kind: RootKind
    name: str
    frame: Frame | None = None


class Edit(NamedTuple):
    """A change to the statement at a line of the user's.

    If `option` is set, the call there to `callee` is given `option=value`; `value` is Python.
    `text` is the whole line as it would then read, where that is known.
    """

    file: str
    line: int
    text: Source | None = None
    callee: str | None = None
    option: str | None = None
    value: str | None = None


class Cure(NamedTuple):
    """`id` names a row of `analysis/cures`, whose blanks are filled in from `arguments`.

    `tried` says that xlalog's own tests apply it to a real job and see the problem go.
    """

    id: str
    arguments: tuple[tuple[str, str], ...] = ()
    edit: Edit | None = None
    keeps_results: bool = True
    tried: bool = False


class Diagnosis(NamedTuple):
    """What a rule makes of an observation. With no `root`, the observation's own line is it.

    `cures` come best first. `guesses` are changes worked out from a library's source, which only
    a trial may recommend. `origin` is the user's line to change, if another than the observed
    one. `library_lines` are quoted, outermost first, and `library_frame` is named in place of the
    observed one; with neither, they are those of the observed stack. `facts` is whatever else
    the rule found out, for the wording.
    """

    root: Root | None = None
    cures: tuple[Cure, ...] = ()
    guesses: tuple[Cure, ...] = ()
    origin: Frame | None = None
    library_frame: Frame | None = None
    library_lines: tuple[LibraryLine, ...] | None = None
    facts: object = None
