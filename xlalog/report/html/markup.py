"""Marks up text for reading. All of the text itself is escaped."""

from __future__ import annotations

import keyword
import re

from markupsafe import Markup

_QUOTED = re.compile(r"`([^`\n]+)`")
_PYTHON = re.compile(
    r"""(?P<comment>\#.*) | (?P<string>"[^"]*"|'[^']*') | (?P<number>\b\d[\w.]*)"""
    rf"""| (?P<keyword>\b(?:{"|".join(keyword.kwlist)})\b) | \w+""",
    re.VERBOSE,
)


def prose(text: str) -> Markup:
    """Running text, with what it has between backticks set as code."""
    parts = enumerate(_QUOTED.split(text))
    return Markup().join(Markup("<code>%s</code>") % part if at % 2 else part for at, part in parts)


def python(line: str) -> Markup:
    """A line of Python, coloured. An excerpt starts anywhere, so `tokenize` cannot read it."""
    pieces: list[str] = []
    done = 0
    for token in _PYTHON.finditer(line):
        if token.lastgroup:
            coloured = Markup('<span class="py-%s">%s</span>') % (token.lastgroup, token[0])
            pieces += (line[done : token.start()], coloured)
            done = token.end()
    return Markup().join([*pieces, line[done:]])
