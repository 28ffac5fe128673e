"""How a module in `store/keys` says where stored data differs from the model's own fields."""

import enum
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class Keys(NamedTuple):
    """What else is true of the JSON objects of one type. Lists of keys have spaces between.

    `keys` must be there, though their fields have defaults. `derived` fields are not stored.
    `dropped` keys were written by an earlier release, and have no field now. `upgrade` is given
    each object first, whoever wrote it, and returns it with today's keys: that is how a key is
    renamed or changes its type.
    """

    model: type
    keys: str = ""
    derived: str = ""
    dropped: str = ""
    upgrade: Callable[[dict[str, Any]], dict[str, Any]] | None = None
    since_2: str = ""
    document: str = ""


class Codes(NamedTuple):
    """The stored word for members of an enum. One that is not listed is stored as its value."""

    model: type[enum.Enum]
    members: Mapping[str, enum.Enum]
