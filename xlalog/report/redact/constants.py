"""Large constants in the text of a graph, which can be a model's weights."""

from __future__ import annotations

import re
import zlib

from xlalog.model.graph import LARGE_CONSTANT
from xlalog.report.redact.spans import CONSTANT, Span

_BYTES_PER_VALUE = 2
"""Assumed of a constant that is printed as bytes: bf16 is the narrowest common type of weights."""

# Each pattern takes the whole run of what can be values: numbers, `inf`, `true`, complex pairs,
# brackets, and comments such as `/*i0=1*/`. A log may have cut the constant short.
_VALUES = (
    r"(?:[-+0-9.,;{}() \[\]]+|(?<=\d)[eE]"
    r"|(?<=0)x[0-9A-F]+|inf|nan|true|false|/\*[i0-9=]+\*/)+"
)
_LISTS = (
    (re.compile(rf"constant\((\{{{_VALUES})"), "}", "{{...{}}}"),  # HLO
    (re.compile(rf"value=(\{{{_VALUES})"), "}", "{{...{}}}"),  # The lazy IR, as text or dot
    (re.compile(rf"dense<(\[{_VALUES})"), "]", '"...{}"'),  # StableHLO
)
_BYTES = re.compile(r'dense<\\?"(0x[0-9A-Fa-f]{64,})')


def large(text: str) -> list[Span]:
    """Each gives way to a digest of its values, so that two graphs which differed still do."""
    spans = []
    for pattern, bracket, form in _LISTS:
        for found in pattern.finditer(text):
            values = found[1]
            if values.count(",") >= LARGE_CONSTANT:
                if values.count(values[0]) == values.count(bracket):
                    values = values[: values.rindex(bracket) + 1]
                start = found.start(1)
                spans.append(
                    Span(start, start + len(values), CONSTANT, form.format(_digest(values)))
                )
    spans += [
        Span(*found.span(1), CONSTANT, f"...{_digest(found[1])}")
        for found in _BYTES.finditer(text)
        if len(found[1]) - len("0x") > 2 * _BYTES_PER_VALUE * LARGE_CONSTANT
    ]
    return sorted(spans)


def _digest(values: str) -> str:
    return f"#{zlib.crc32(values.encode(errors='replace')):08x}"
