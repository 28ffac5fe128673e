"""What the finders share.

They run over hundreds of megabytes, so each pattern starts with a literal, which `re` scans for
quickly, and looks at what precedes a match only through a window of fixed size.
"""

from __future__ import annotations

import re
import string
from collections.abc import Iterable
from typing import NamedTuple

WORD = string.ascii_letters + string.digits + "_"
ESCAPES = ("\\n", "\\r", "\\t")
_ESCAPE = re.compile(r"\\(?:[nrtbf]|u[0-9a-fA-F]{4})")
WINDOW = 200
MASK = "REDACTED"

HOME = "home directories"
USER = "user names"
HOST = "host names"
ADDRESS = "IP addresses"
EMAIL = "email addresses"
SECRET = "secrets"


class Span(NamedTuple):
    """`text[start:end]` is of `kind` and is to be replaced by `placeholder`."""

    start: int
    end: int
    kind: str
    placeholder: str


class Numbering:
    """A placeholder for each distinct value, such as HOST_1.

    Numbers follow the order of first sight, since a digest of a name or address can be reversed by
    guessing. Placeholders are identifiers, so they are valid wherever the value was.
    """

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._given: dict[str, str] = {}

    def __call__(self, value: str) -> str:
        if value not in self._given:
            self._given[value] = f"{self._prefix}_{len(self._given) + 1}"
        return self._given[value]


def before(text: str, position: int) -> str:
    """The window of text that ends at `position`."""
    return text[max(0, position - WINDOW) : position]


def run_start(text: str, position: int, characters: str) -> int:
    """Where the run of `characters` that ends at `position` begins, within the window."""
    window = before(text, position)
    start = position - len(window) + len(window.rstrip(characters))
    # In JSON text the `n` of `\n` belongs to the backslash.
    escape = _ESCAPE.match(text, max(0, start - 1), position)
    return escape.end() if escape else start


def splice(text: str, spans: Iterable[Span], kinds: set[str]) -> str:
    """The text with the spans, which come in order, replaced. Adds their kinds to `kinds`."""
    pieces: list[str] = []
    done = 0
    for start, end, kind, placeholder in spans:
        if start >= done:
            pieces += (text[done:start], placeholder)
            kinds.add(kind)
            done = end
    return "".join([*pieces, text[done:]]) if pieces else text
