"""What a module in `analysis/findings` declares. Adding one touches no list."""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from xlalog.analysis import findings
from xlalog.analysis.context import Context
from xlalog.analysis.roots import Rule
from xlalog.analysis.wording import Wording
from xlalog.model.diagnosis import Observation
from xlalog.model.run import Notice


class Finder(NamedTuple):
    """`could_show` says whether the input would have shown the kind, had the job suffered from it.

    `unit_seconds` is roughly what one unit of the finding's cost takes on a TPU. It only ranks
    findings whose time was not measured, and is never shown. `ends_job` marks a cause of death.
    `doubt` gives a reason, if there is one, why a run with no such finding is not yet healthy.
    `warnings` gives what the finder has to say about the input.

    The first of the `rules` that answers gives an observation its root and cures, and `word` then
    says what was seen.
    """

    kind: str
    find: Callable[[Context], Iterable[Observation[Any]]]
    could_show: Callable[[Context], bool]
    word: Wording
    unit_seconds: float = 0
    ends_job: bool = False
    doubt: Callable[[Context], str | None] = lambda _: None
    warnings: Callable[[Context], Iterable[Notice]] = lambda _: ()
    rules: Sequence[Rule] = ()


@functools.cache
def finders() -> dict[str, Finder]:
    """By kind: the `FINDER` of each module, and of each folder's `finder` module."""
    names = (
        f"{findings.__name__}.{one.name}{'.finder' * one.ispkg}"
        for one in pkgutil.iter_modules(findings.__path__)
    )
    declared = (importlib.import_module(name).FINDER for name in names)
    return {finder.kind: finder for finder in declared}
