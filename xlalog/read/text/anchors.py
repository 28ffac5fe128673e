"""Finds the lines that hold an anchor: a piece of text that some reader is waiting for.

All anchors are sought in one pass. Digits are left out of both the text and the anchors, so that
`:0)` finds `:127)`. So is all that is not ASCII, which shortens the search through progress bars.
"""

from __future__ import annotations

from collections.abc import Iterable

from ahocorasick_rs import BytesAhoCorasick, Implementation

_IGNORED = b"0123456789" + bytes(range(128, 256))
# What can follow the end of a line's text before the clean-up has removed its decorations.
_LINE_ENDS = [character.encode() for character in "\r\t `<*\\'\""]
_MOST_SEEN = 10_000
_WIDEST_SEEN = 2000


def _spellings(anchors: Iterable[str]) -> list[bytes]:
    texts = sorted({anchor.encode().translate(None, _IGNORED) for anchor in anchors})
    at_the_end = [text[:-1] + end for text in texts if text.endswith(b"\n") for end in _LINE_ENDS]
    return texts + at_the_end


class Anchors:
    """It may take a line without an anchor for one with, but never the other way round.

    The anchors in `common` can stand on every line of an ordinary log, as `best=inf` does.
    """

    def __init__(self, anchors: Iterable[str], common: Iterable[str]) -> None:
        spellings = _spellings(anchors)
        self._first_common = len(spellings)
        automaton = BytesAhoCorasick(
            spellings + _spellings(common), implementation=Implementation.DFA
        )
        self._find = automaton.find_matches_as_indexes

    def lines(self, text: bytes, seen: set[bytes] | None = None) -> list[int]:
        """The indexes of the lines that hold one, in order. `text` ends in a newline.

        With `seen`, a common anchor counts only in a line that differs in more than its numbers
        from those before it.
        """
        text = text.translate(None, _IGNORED)
        found: list[int] = []
        line = counted = line_end = 0
        for anchor, start, _ in self._find(text):
            if anchor >= self._first_common and seen is not None:
                if start < line_end:
                    continue
                line_end = text.find(b"\n", start)
                words = text[text.rfind(b"\n", 0, start) + 1 : line_end]
                if words in seen:
                    continue
                if len(seen) < _MOST_SEEN and len(words) < _WIDEST_SEEN:
                    seen.add(words)
            passed = text.count(b"\n", counted, start)
            line, counted = line + passed, start
            if passed or not found:
                found.append(line)
        return found
