"""Copies a nest of the model's values, and tells each text by the type of its field."""

from __future__ import annotations

import dataclasses
import enum
import functools
import typing
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from xlalog.model.facts import Name, Source

T = TypeVar("T")
_hints = functools.cache(typing.get_type_hints)


class Text(enum.Enum):
    """What a field's type says of its text. A plain `str` is FREE, and a `Literal` is OURS."""

    SOURCE = enum.auto()
    FREE = enum.auto()
    NAME = enum.auto()
    OURS = enum.auto()


def _texts_in(hint: Any) -> Iterator[Text]:
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if hint in (Name, Source):
        yield Text.NAME if hint == Name else Text.SOURCE
    elif origin is typing.Literal:
        yield Text.OURS
    elif hint in (str, object, Any):
        yield Text.FREE
    else:
        for member in members[1:] if origin is Mapping else members:
            yield from _texts_in(member)


def fields(record: object) -> dict[str, Text]:
    """Each field of a NamedTuple or dataclass, with the most private kind of text in its type."""
    return _fields(typing.cast(Any, type(record)))


@functools.cache
def _fields(kind: Any) -> dict[str, Text]:
    hints = typing.get_type_hints(kind, include_extras=True)
    names = getattr(kind, "_fields", None) or [one.name for one in dataclasses.fields(kind)]
    return {name: _most_private(name, set(_texts_in(hints[name]))) for name in names}


def _most_private(field: str, texts: set[Text]) -> Text:
    if texts and field in ("source", "excerpt"):
        return Text.SOURCE  # These quote code even where their type forgets to say so.
    return min(texts, key=lambda text: text.value, default=Text.FREE)


def replaced(record: Any, changes: Mapping[str, Any]) -> Any:
    if isinstance(record, tuple):
        return typing.cast(Any, record)._replace(**changes)
    return dataclasses.replace(record, **changes)


class Copier:
    """Subclasses change `text`, `record` or `entry`. The keys of a mapping count as names."""

    def __init__(self) -> None:
        # Stacks are shared by many events. The original is held so that its id is not reused.
        self._tuples: dict[tuple[int, Text], tuple[object, object]] = {}

    def text(self, text: str, kind: Text) -> str:
        return text

    def record(self, value: Any) -> Any:
        each = fields(value).items()
        return replaced(value, {name: self.copy(getattr(value, name), kind) for name, kind in each})

    def entry(self, key: object, item: object, kind: Text) -> object:
        return self.copy(item, kind)

    def copy(self, value: Any, kind: Text = Text.FREE) -> Any:
        if isinstance(value, int | float | enum.Enum | None) or hasattr(value, "export"):
            return value  # A GraphBody is redacted as it is exported.
        if isinstance(value, str):
            return value if kind is Text.OURS else self.text(value, kind)
        if isinstance(value, tuple):
            if (id(value), kind) not in self._tuples:
                is_record = hasattr(value, "_fields")
                copied = self.record(value) if is_record else tuple(self.copy(list(value), kind))
                self._tuples[id(value), kind] = (value, copied)
            return self._tuples[id(value), kind][1]
        if isinstance(value, list | set | frozenset):
            return type(value)(self.copy(item, kind) for item in value)
        if isinstance(value, Mapping):
            return {
                self.copy(key, Text.NAME): self.entry(key, item, kind)
                for key, item in value.items()
            }
        return self.record(value) if dataclasses.is_dataclass(value) else value


class Survey(Copier):
    """Every record in a value, and every text, with whether that is code or a name in it."""

    def __init__(self, value: object) -> None:
        super().__init__()
        self.texts: dict[str, bool] = {}
        self.records: list[Any] = []
        self.copy(value)

    def text(self, text: str, kind: Text) -> str:
        self.texts[text] = self.texts.get(text, False) or kind is not Text.FREE
        return text

    def record(self, value: Any) -> Any:
        self.records.append(value)
        return super().record(value)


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
