"""Takes the text of the job's code out of what is shared. File names and line numbers stay."""

import functools
import typing
from typing import Any, TypeVar

from xlalog.report.copier import Copier, Text, fields, replaced

T = TypeVar("T")


_hints = functools.cache(typing.get_type_hints)


class _WithoutSource(Copier):
    def record(self, value: Any) -> Any:
        kind: Any = type(value)
        quoting = (name for name, text in fields(value).items() if text is Text.SOURCE)
        empty = {
            name: None
            if type(None) in typing.get_args(_hints(kind)[name])
            else type(getattr(value, name))()
            for name in quoting
        }
        return super().record(replaced(value, empty))


def without_source(value: T) -> T:
    """A copy of a report or a run in which every field of source text is empty."""
    return typing.cast(T, _WithoutSource().copy(value))
