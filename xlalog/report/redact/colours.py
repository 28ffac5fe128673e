"""Lets a finder see a text as a terminal shows it. IPython colours each token of a traceback."""

from __future__ import annotations

import bisect
import re
from collections.abc import Iterator

from xlalog.report.redact.spans import Search, Span

_CODE = re.compile(r"\[(?:[0-9;]{1,40}m|(?<=\x1b\[)[mK])")
# The escape character: raw, spelled out, or as a paste leaves it. A paste may also drop it.
_ESCAPES = ("\x1b", "\\x1b", "\\u001b", "\\033", "^[", "\ufffd", "\u241b", "")


def has_any(text: str) -> bool:
    return bool(_CODE.search(text))


def removed(text: str) -> str:
    return "".join(text[start:end] for start, end in _between_codes(text))


def ignoring(find: Search) -> Search:
    """The same finder, blind to colour codes. Those inside what it finds are replaced with it."""

    def find_without_colours(text: str) -> Iterator[Span]:
        parts = list(_between_codes(text))
        starts = [0]
        for start, end in parts:
            starts.append(starts[-1] + end - start)

        def original(position: int) -> int:
            part = bisect.bisect_right(starts, position) - 1
            return parts[part][0] + position - starts[part]

        for span in find("".join(text[start:end] for start, end in parts)):
            yield span._replace(start=original(span.start), end=original(span.end - 1) + 1)

    return find_without_colours


def _between_codes(text: str) -> Iterator[tuple[int, int]]:
    start = 0
    for code in _CODE.finditer(text):
        escape = next(one for one in _ESCAPES if text.endswith(one, start, code.start()))
        yield start, code.start() - len(escape)
        start = code.end()
    yield start, len(text)
