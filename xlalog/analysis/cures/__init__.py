"""Every cure, by id. Each module here has a table called `CURES`; adding one touches no list."""

import functools
import importlib
import pkgutil
from typing import NamedTuple

from xlalog.model.diagnosis import Cure, Edit


class Advice(NamedTuple):
    """`text` says what to do, with `{blanks}` for the cure's arguments.

    `changes` says how the cure changes what the job computes, and is empty if it does not. `tried`
    is for a cure that a test applies to a real job. A cure that sets a library's option must be.
    """

    text: str
    changes: str = ""
    tried: bool = False


@functools.cache
def table() -> dict[str, Advice]:
    names = (f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__))
    return {id: row for name in names for id, row in importlib.import_module(name).CURES.items()}


def cure(id: str, edit: Edit | None = None, /, **arguments: object) -> Cure:
    row = table()[id]
    filled = tuple((name, str(value)) for name, value in arguments.items())
    return Cure(id, filled, edit, keeps_results=not row.changes, tried=row.tried)
