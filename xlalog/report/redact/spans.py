"""What the searches for things to redact share.

They run over hundreds of megabytes, so each pattern starts with a literal, which `re` scans for
quickly, and looks at what precedes a match only through a window of fixed size.
"""

from __future__ import annotations

import re
import string
from collections.abc import Callable, Iterable
from typing import NamedTuple

WORD = string.ascii_letters + string.digits + "_"
WINDOW = 200
MASK = "REDACTED"

HOME = "home directories"
USER = "user names"
HOST = "host names"
ADDRESS = "IP addresses"
EMAIL = "email addresses"
SECRET = "secrets"
ARGUMENT = "the command's values"
CONSTANT = "large constants"

# JSON's `\n`, a URL's `%2F`, and a terminal colour, whether raw or spelled out.
_ESCAPE = re.compile(
    r"(?:\x1b|\\x1b|\\u001b|\\033)\[[0-9;]*[mK]|\\[nrtbf]|\\u[0-9a-fA-F]{4}|%[23][0A-F]"
)
_ENDS_IN_ESCAPE = re.compile(rf"(?:{_ESCAPE.pattern})\Z")


class Span(NamedTuple):
    """`text[start:end]` is of `kind` and is to be replaced by `placeholder`."""

    start: int
    end: int
    kind: str
    placeholder: str


Search = Callable[[str], Iterable[Span]]
"""What to replace in a text, in order."""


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


def follows_escape(text: str, position: int) -> bool:
    """Whether what ends at `position` only looks like part of a word."""
    return bool(_ENDS_IN_ESCAPE.search(text, max(0, position - 24), position))


def starts_word(text: str, position: int) -> bool:
    """Whether no letter or digit of the same word comes before `position`."""
    return not text[position - 1 : position].isalnum() or follows_escape(text, position)


def run_start(text: str, position: int, characters: str) -> int:
    """Where the run of `characters` that ends at `position` begins, within the window."""
    window = before(text, position)
    start = position - len(window) + len(window.rstrip(characters))
    escapes = _ESCAPE.finditer(text, max(0, start - 24), position)
    return next(
        (escape.end() for escape in escapes if escape.start() < start < escape.end()), start
    )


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
