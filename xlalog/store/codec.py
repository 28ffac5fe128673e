"""Turns the model into JSON values and back. A type's fields are its keys.

Stored files come from strangers, so nothing is coerced or guessed. They may also come from a later
xlalog, so a fact or a key that this one does not know is passed over, and named.
"""

from __future__ import annotations

import collections.abc
import contextvars
import dataclasses
import functools
import importlib
import inspect
import pkgutil
import typing
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from xlalog import model
from xlalog.model.facts import FACTS
from xlalog.model.run import GraphBody, Notice
from xlalog.model.terms import Term
from xlalog.model.wording import listing
from xlalog.store.keys import KEYS, WORDS, Keys

if TYPE_CHECKING:
    import cattrs

T = TypeVar("T")
Loader = Callable[[Any, Any], Any]

_LARGEST_NUMBER = 1e30
_unknown: contextvars.ContextVar[set[str] | None] = contextvars.ContextVar("unknown")


class Damaged(ValueError):
    """Stored data does not have the keys or types of its format."""


def load(data: Any, kind: type[T], unknown: set[str] | None = None) -> T:
    """JSON values as `kind`, where `object` stands for any fact. Raises Damaged.

    The names of unknown facts and keys are added to `unknown`, and such a fact loads as None.
    Without that set they are damage, as they are in what this release has just written.
    """
    _unknown.set(unknown)
    try:
        return _converter().structure(data, kind)
    except (TypeError, ValueError, RecursionError) as error:
        raise Damaged(str(error)) from None


def dump(value: object, kind: type) -> Any:
    return _converter().unstructure(value, kind)


def unknown_notices(unknown: Collection[str]) -> Iterator[Notice]:
    if unknown:
        yield Notice(
            "unknown-facts",
            f"The input holds facts that this xlalog does not know: {listing(sorted(unknown), 3)}. "
            "A later release may make use of them.",
        )


@functools.cache
def fact_types() -> dict[str, type]:
    for module in pkgutil.iter_modules(model.__path__):
        importlib.import_module(f"{model.__name__}.{module.name}")
    return FACTS


def is_record(kind: Any) -> bool:
    return isinstance(kind, type) and (hasattr(kind, "_fields") or dataclasses.is_dataclass(kind))


def stored_fields(kind: type) -> dict[str, Any]:
    """The type of each field that is stored."""
    derived = KEYS.get(kind, Keys()).derived.split()
    return {name: one for name, one in typing.get_type_hints(kind).items() if name not in derived}


def _pass_over(name: str) -> None:
    if (unknown := _unknown.get(None)) is None:
        raise ValueError(f"{name} is unknown")
    unknown.add(name)


def _exactly(kind: type[T], data: object) -> T:
    if type(data) is not kind:
        raise TypeError(f"{kind.__name__} expected, {type(data).__name__} found")
    return data


def _number(data: Any, kind: type) -> Any:
    if not abs(_exactly(int if type(data) is int else kind, data)) <= _LARGEST_NUMBER:
        raise ValueError("a number is out of range")
    return kind(data)


def _is_list(kind: Any) -> bool:
    origin = typing.get_origin(kind)
    return origin is collections.abc.Sequence or (origin is tuple and ... in typing.get_args(kind))


def _list_loader(kind: Any) -> Loader:
    item, each = typing.get_args(kind)[0], _converter().structure
    return lambda data, _: tuple([each(one, item) for one in _exactly(list, data)])


def _is_mapping(kind: Any) -> bool:
    return typing.get_origin(kind) is collections.abc.Mapping


def _mapping_loader(kind: Any) -> Loader:
    item, each = typing.get_args(kind)[1], _converter().structure
    return lambda data, _: {key: each(one, item) for key, one in _exactly(dict, data).items()}


def _record_loader(kind: type) -> Loader:
    keys, fields, each = KEYS.get(kind, Keys()), stored_fields(kind), _converter().structure
    known = {*fields, *keys.dropped.split()}
    parameters = inspect.signature(kind).parameters.values()
    required = {one.name for one in parameters if one.default is one.empty}
    required.update(keys.required.split())

    def load_record(data: Any, _: type) -> Any:
        data = _exactly(dict, data)
        if keys.upgrade:
            try:
                data = keys.upgrade(dict(data))
            except (LookupError, AttributeError):
                raise ValueError(f"a {kind.__name__} is not as any release wrote it") from None
        if missing := required - data.keys():
            raise ValueError(f"a {kind.__name__} lacks {listing(sorted(missing))}")
        for key in data.keys() - known:
            _pass_over(f"{kind.__name__}.{key[:40]}")
        return kind(**{key: each(one, fields[key]) for key, one in data.items() if key in fields})

    return load_record


def _record_dumper(kind: type) -> Callable[[Any], dict[str, Any]]:
    fields, each = stored_fields(kind), _converter().unstructure
    return lambda value: {key: each(getattr(value, key), one) for key, one in fields.items()}


def _word(term: Term) -> str:
    return WORDS.get(type(term), {}).get(term, term.value)


def _load_term(data: Any, kind: type[Term]) -> Term:
    for member in kind:
        if _word(member) == data:
            return member
    raise ValueError(f"{_exactly(str, data)[:40]!r} is not a known {kind.__name__}")


def _load_fact(data: Any, _: type) -> object:
    rest = dict(_exactly(dict, data))
    name = _exactly(str, rest.pop("format", None))
    if name not in fact_types():
        _pass_over(name[:40])
        return None
    return _converter().structure(rest, fact_types()[name])


def _dump_fact(fact: object) -> dict[str, Any]:
    names = {kind: name for name, kind in fact_types().items()}
    return {"format": names[type(fact)], **_converter().unstructure(fact)}


@functools.cache
def _converter() -> cattrs.Converter:
    import cattrs  # Slow to import, and loose logs have no use for it.

    converter = cattrs.Converter(detailed_validation=False)
    for kind in (str, bool):
        converter.register_structure_hook(kind, lambda data, kind: _exactly(kind, data))
    for number in (int, float):
        converter.register_structure_hook(number, _number)
    converter.register_structure_hook_factory(_is_list, _list_loader)
    converter.register_structure_hook_factory(_is_mapping, _mapping_loader)
    converter.register_structure_hook_factory(is_record, _record_loader)
    converter.register_unstructure_hook_factory(is_record, _record_dumper)
    converter.register_structure_hook_func(lambda kind: kind is GraphBody, lambda *_: None)
    converter.register_unstructure_hook_func(lambda kind: kind is GraphBody, lambda _: None)
    converter.register_structure_hook_func(lambda kind: kind is object, _load_fact)
    converter.register_unstructure_hook_func(lambda kind: kind is object, _dump_fact)
    converter.register_structure_hook(Term, _load_term)
    converter.register_unstructure_hook(Term, _word)
    return converter
