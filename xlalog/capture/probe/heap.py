"""Finds the job's objects of given types, and what holds them, without keeping any alive."""

from __future__ import annotations

import collections
import gc
import itertools
import sys
import weakref
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

from .objects import stored_attributes


def weak_references_to(types: Iterable[type], generation: int | None = None) -> list[Any]:
    """To every object of exactly these types. It takes a few tenths of a second.

    This is a single call into C, so no other thread runs while we hold all the objects. If one
    synced meanwhile, a tensor that it had dropped would become an output and change its graph.
    """
    objects: list[object] = []
    fill = map(objects.extend, itertools.starmap(gc.get_objects, [(generation,)]))
    is_wanted = map(set(map(id, types)).__contains__, map(id, map(type, objects)))
    references = map(weakref.ref, itertools.compress(objects, is_wanted))
    empty = map(list.clear, [objects])
    return list(itertools.chain(fill, references, empty))[1:-1]


def with_subclasses(base: type) -> Iterator[type]:
    yield base
    subclasses: list[type] = type.__subclasses__(base)
    for subclass in subclasses:
        yield from with_subclasses(subclass)


def instances_of(base: type) -> list[Any]:
    """Not for tensors, which this would keep alive."""
    found = (reference() for reference in weak_references_to(with_subclasses(base)))
    return [one for one in found if one is not None]


def find_models() -> list[Any]:
    """The modules that are no part of another."""
    every = instances_of(sys.modules["torch"].nn.Module)
    modules = [one for one in every if isinstance(stored_attributes(one).get("_modules"), dict)]
    children = {id(child) for module in modules for child in vars(module)["_modules"].values()}
    return [module for module in modules if id(module) not in children]


def holder_of(references: list[Any]) -> tuple[str | None, bool]:
    """The name of the collection that holds these tensors, and whether it has a `maxlen`.

    The name is empty for a function's local variable: reading a frame's locals keeps them alive.
    """
    tensors = [reference() for reference in references]
    members, ours = {id(tensor) for tensor in tensors}, {id(tensors)}
    level: list[Any] = tensors
    for _ in range(3):  # The tensors may be wrapped, as in a list of dictionaries.
        referrers = gc.get_referrers(*level[-32:])
        ours |= {id(level), id(referrers)}
        level = [one for one in referrers if id(one) not in ours and type(one) is not FrameType]
        for one in level:
            if type(one) in (list, dict, set, collections.deque, collections.OrderedDict):
                held = sum(id(member) in members for member in gc.get_referents(one))
                if 2 * held > len(references):
                    return _name_of(one) or "", getattr(one, "maxlen", None) is not None
        members = {id(one) for one in level}
    return None, False


def _name_of(collection: object) -> str | None:
    for owner in gc.get_referrers(collection):
        # From Python 3.11 an object holds its attributes itself, until its __dict__ is asked for.
        names = owner if type(owner) is dict else stored_attributes(owner)
        for name, value in list(names.items()):
            if value is collection and isinstance(name, str) and name.isidentifier():
                return name
    return None
