"""Finds the job's objects of given types without keeping any of them alive."""

from __future__ import annotations

import gc
import itertools
import weakref
from collections.abc import Iterable
from typing import Any


def weak_references_to(types: Iterable[type]) -> list[Any]:
    """To every object of exactly these types. It takes a few tenths of a second.

    This is a single call into C, so no other thread runs while we hold all the objects. If one
    synced meanwhile, a tensor that it had dropped would become an output and change its graph.
    """
    objects: list[object] = []
    fill = map(objects.extend, itertools.starmap(gc.get_objects, [()]))
    is_wanted = map(set(map(id, types)).__contains__, map(id, map(type, objects)))
    references = map(weakref.ref, itertools.compress(objects, is_wanted))
    empty = map(list.clear, [objects])
    return list(itertools.chain(fill, references, empty))[1:-1]
