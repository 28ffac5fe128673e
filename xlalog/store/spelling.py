"""How a module in `store/keys` says what is stored."""

import enum
from collections.abc import Mapping
from typing import NamedTuple


class Keys(NamedTuple):
    """The JSON object that stands for one type of the model. Lists of keys have spaces between.

    Every format has `keys`. Format 2 has `since_2` too, which format 1 may lack. A key fills
    the field of its own name, unless `fields` names another: renaming a field in the model means
    an entry there, never a change of key. `derived` lists the fields that are not stored.
    `document` makes the type a fact of `Run.recorded`: it is the "format" of its JSON object.
    """

    model: type
    keys: str
    since_2: str = ""
    fields: Mapping[str, str] = {}
    derived: str = ""
    document: str = ""


class Codes(NamedTuple):
    """The stored word for each member of an enum, whatever a report calls it."""

    model: type[enum.Enum]
    members: Mapping[str, enum.Enum]
