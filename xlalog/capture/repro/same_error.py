"""Whether a replay failed as the job did."""

from __future__ import annotations

import re
from typing import NamedTuple

# What differs between two printings of one error: the op's location, paths, addresses, what passed
# the error on, the names of instructions, and numbers, which include sizes and times.
_INCIDENTAL = re.compile(
    r', metadata=\{(?:"[^"]*"|[^}"])*\}?'
    r"|, (?:scope|location)=[^,\n]*|(?<!\S)\S*/\S*|0x[0-9a-f]+"
    r"|Error dispatching computation:|Bad StatusOr access:|\b[A-Z][A-Z_]{6,}:(?!:)"
    r"|%[\w.-]+|(?<![\w-])[A-Za-z_][\w-]*(?:\.\d+)+|(?<![A-Za-z\d])\d[\d.,]*[KMGT]?i?B?"
)
_ERROR_LINE = re.compile(r"^(?:[\w.]*(?:Error|Exception)\b|F\d{4} ).*", re.MULTILINE)
_ENOUGH_CHARACTERS = 80
"""A first line shorter than this may only introduce the reason, which the next lines give."""
_MOST_CHARACTERS = 300


class Failure(NamedTuple):
    """What a process printed as it failed, and the signal that ended it, if one did."""

    text: str
    signal: str | None = None

    @property
    def summary(self) -> str:
        """The one line that best says what went wrong."""
        lines = _ERROR_LINE.findall(self.text) or self.text.strip().splitlines()
        return str(lines[-1]) if lines else self.signal or "it exited without a word"


def is_same(job: Failure, replay: Failure) -> bool:
    """An error is known by the start of its message; a silent death, by its signal."""
    if wanted := _opening(job.text):
        return wanted in "".join(_lasting_lines(replay.text))
    return job.signal is not None and job.signal == replay.signal


def _lasting_lines(text: str) -> list[str]:
    """Without what is incidental, and without spaces."""
    lines = ("".join(_INCIDENTAL.sub(" ", line[:2000]).split()) for line in text.splitlines())
    return [line for line in lines if line]


def _opening(text: str) -> str:
    opening = ""
    for line in _lasting_lines(text.strip().partition("\n\n")[0]):
        opening += line
        if len(opening) >= _ENOUGH_CHARACTERS:
            break
    return opening[:_MOST_CHARACTERS]
