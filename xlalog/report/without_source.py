"""Takes the text of the job's code out of what is shared. File names and line numbers stay."""

import functools
import typing
from typing import Any, TypeVar

from xlalog.report.copier import Copier, Text, fields, replaced

T = TypeVar("T")


@functools.cache
def _quoting(kind: type) -> dict[str, bool]:
    """The fields that hold source text, and whether each may be None."""
    hints = typing.get_type_hints(kind)
    names = (name for name, text in fields(kind).items() if text is Text.SOURCE)
    return {name: type(None) in typing.get_args(hints[name]) for name in names}


class _WithoutSource(Copier):
    def record(self, value: Any) -> Any:
        empty = {
            name: None if is_optional else type(getattr(value, name))()
            for name, is_optional in _quoting(type(value)).items()
        }
        return super().record(replaced(value, empty))


def without_source(value: T) -> T:
    """A copy of a report or a run in which every field of source text is empty."""
    return typing.cast(T, _WithoutSource().copy(value))
