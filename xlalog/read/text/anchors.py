"""Finds the lines that hold an anchor: a piece of text that some reader is waiting for.

All anchors are sought in one pass. Digits are left out of both the text and the anchors, so that
`:0)` finds `:127)`.
"""

from __future__ import annotations

from collections.abc import Iterable

from ahocorasick_rs import BytesAhoCorasick, Implementation

_DIGITS = b"0123456789"
# What can follow the end of a line's text before the clean-up has removed its decorations.
_LINE_ENDS = [character.encode() for character in "\n\r\t `<*\\'\""]


def _spellings(anchor: bytes) -> list[bytes]:
    return [anchor[:-1] + end for end in _LINE_ENDS] if anchor.endswith(b"\n") else [anchor]


class Anchors:
    """It may take a line without an anchor for one with, but never the other way round."""

    def __init__(self, anchors: Iterable[str]) -> None:
        texts = {anchor.encode().translate(None, _DIGITS) for anchor in anchors}
        spellings = [spelling for text in sorted(texts) for spelling in _spellings(text)]
        automaton = BytesAhoCorasick(spellings, implementation=Implementation.DFA)
        self._find = automaton.find_matches_as_indexes

    def lines(self, text: bytes) -> list[int]:
        """The indexes of the lines that hold one, in order. `text` ends in a newline."""
        text = text.translate(None, _DIGITS)
        found: list[int] = []
        line = counted = 0
        for _, start, _ in self._find(text):
            passed = text.count(b"\n", counted, start)
            line, counted = line + passed, start
            if passed or not found:
                found.append(line)
        return found
