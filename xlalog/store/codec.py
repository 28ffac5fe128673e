"""Turns the model into JSON values and back, by the keys that `store/keys` spells out.

Stored files come from strangers, so nothing is coerced, guessed or passed over.
"""

from __future__ import annotations

import collections.abc
import enum
import functools
import importlib
import pkgutil
import typing
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from xlalog.model.run import GraphBody
from xlalog.model.wording import listing
from xlalog.store import keys as subjects
from xlalog.store.spelling import Codes, Keys

if TYPE_CHECKING:
    import cattrs

T = TypeVar("T")
NEWEST = 2
"""The latest format in which a key was added."""

_LARGEST_NUMBER = 1e30


class Damaged(ValueError):
    """Stored data does not have the keys or types of its format."""


@functools.cache
def spellings() -> dict[type, Keys | Codes]:
    names = (f"{subjects.__name__}.{one.name}" for one in pkgutil.iter_modules(subjects.__path__))
    return {one.model: one for name in names for one in importlib.import_module(name).STORED}


@functools.cache
def _fact_types() -> dict[str, type]:
    listed = (one for one in spellings().values() if isinstance(one, Keys))
    return {one.document: one.model for one in listed if one.document}


def load(data: Any, kind: type[T], version: int = NEWEST) -> T:
    """JSON values as `kind`. `object` stands for any fact. Raises Damaged."""
    try:
        return _converter(version).structure(data, kind)
    except (TypeError, ValueError, RecursionError) as error:
        raise Damaged(str(error)) from None


def dump(value: object, kind: type) -> Any:
    """JSON values in the newest format."""
    return _converter(NEWEST).unstructure(value, kind)


def _fields(keys: Keys) -> dict[str, tuple[str, Any]]:
    """For each key, the field that it fills and the field's type."""
    types = typing.get_type_hints(keys.model)
    every = {key: keys.fields.get(key, key) for key in f"{keys.keys} {keys.since_2}".split()}
    if odd := set(types) ^ {*every.values(), *keys.derived.split()}:
        raise LookupError(f"store/keys and {keys.model.__name__} disagree about {sorted(odd)}")
    return {key: (name, types[name]) for key, name in every.items()}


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


def _is_mapping(kind: Any) -> bool:
    return typing.get_origin(kind) is collections.abc.Mapping


def _register_keys(converter: cattrs.Converter, keys: Keys, version: int) -> None:
    fields = _fields(keys)
    required = set(keys.keys.split() if version < 2 else fields)

    def structure(data: Any, _: type) -> Any:
        if not required <= _exactly(dict, data).keys() <= fields.keys():
            missing, unknown = sorted(required - data.keys()), sorted(data.keys() - fields.keys())
            wrong = f"lacks {listing(missing)}" if missing else f"has unknown {listing(unknown)}"
            raise ValueError(f"a {keys.model.__name__} {wrong}")
        present = ((*fields[key], item) for key, item in data.items())
        return keys.model(**{name: converter.structure(item, kind) for name, kind, item in present})

    converter.register_structure_hook(keys.model, structure)
    converter.register_unstructure_hook(
        keys.model,
        lambda value: {
            key: converter.unstructure(getattr(value, name), kind)
            for key, (name, kind) in fields.items()
        },
    )


def _register_codes(converter: cattrs.Converter, codes: Codes) -> None:
    def structure(data: Any, _: type) -> enum.Enum:
        if _exactly(str, data) not in codes.members:
            raise ValueError(f"{data[:40]!r} is not a known {codes.model.__name__}")
        return codes.members[data]

    words = {member: word for word, member in codes.members.items()}
    converter.register_structure_hook(codes.model, structure)
    converter.register_unstructure_hook(codes.model, words.__getitem__)


def _register_facts(converter: cattrs.Converter) -> None:
    formats = {model: name for name, model in _fact_types().items()}

    def structure(data: Any, _: type) -> object:
        name = str(_exactly(dict, data).get("format"))
        if name not in _fact_types():
            raise ValueError(f"{name[:40]!r} is not a known kind of fact")
        rest = {key: value for key, value in data.items() if key != "format"}
        return converter.structure(rest, _fact_types()[name])

    converter.register_structure_hook_func(lambda kind: kind is object, structure)
    converter.register_unstructure_hook_func(
        lambda kind: kind is object,
        lambda fact: {"format": formats[type(fact)], **converter.unstructure(fact)},
    )


@functools.cache
def _converter(version: int) -> cattrs.Converter:
    import cattrs  # Slow to import, and loose logs have no use for it.

    converter = cattrs.Converter(detailed_validation=False)
    for kind in (str, bool):
        converter.register_structure_hook(kind, lambda data, kind: _exactly(kind, data))
    for number in (int, float):
        converter.register_structure_hook(number, _number)

    def list_of(kind: Any) -> Callable[[Any, Any], tuple[Any, ...]]:
        item = typing.get_args(kind)[0]
        each = converter.get_structure_hook(item)
        return lambda data, _: tuple([each(one, item) for one in _exactly(list, data)])

    def mapping_of(kind: Any) -> Callable[[Any, Any], dict[str, Any]]:
        item = typing.get_args(kind)[1]
        return lambda data, _: {
            key: converter.structure(one, item) for key, one in _exactly(dict, data).items()
        }

    converter.register_structure_hook_factory(_is_list, list_of)
    converter.register_structure_hook_factory(_is_mapping, mapping_of)
    converter.register_structure_hook_func(lambda kind: kind is GraphBody, lambda *_: None)
    converter.register_unstructure_hook_func(lambda kind: kind is GraphBody, lambda _: None)
    for spelling in spellings().values():
        if isinstance(spelling, Keys):
            _register_keys(converter, spelling, version)
        else:
            _register_codes(converter, spelling)
    _register_facts(converter)
    return converter
