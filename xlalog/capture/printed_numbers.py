"""Picks the numbers out of what the job printed, so that two runs' can be compared.

Lines that differ only in their numbers are one form. Its words are kept only as a checksum.
"""

import re
import zlib
from pathlib import Path
from typing import Any

from xlalog.capture.probe.files import write_json

_MOST_BYTES = 8 * 2**20
_MOST_FORMS = 200
_MOST_LINES = 200
_MOST_NUMBERS = 64
_LONGEST_LINE = 4096

_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?:nan|NaN|inf)\b)"
_TOKEN = re.compile(rf"(?<![\w.])({_NUMBER})([^\W\d]*)|([^\W\d]\w*)")
# What changes when a tensor moves to the CPU, and what says when or where, not what.
_DRESSING = re.compile(
    r"\x1b\[[\d;]*\w|tensor\(|(?:device|dtype|grad_fn|requires_grad)=[^,)]*"
    r"|\d+:\d\d(?::\d\d(?:[.,]\d+)?)?|\d{2,4}[-/]\d\d[-/]\d{2,4}|0x[\da-f]+|(?<!\w)/[^\s/]+/\S*"
)
# Progress bars, warnings, the runtime's own logs and its metrics.
_NOT_RESULTS = re.compile(
    r"%\||\d(?:it/s|s/it)|Warning\b|WARNING|^[IWEF]\d{4} |: [IWEF] \S+:\d+\]|^pt-xla-profiler"
    r"|^(?:Metric|Counter|Compilation Analysis|Execution Analysis|Post Compilation Analysis):"
    r"|^ +(?:TotalSamples|Accumulator|ValueRate|Rate|Percentiles|Value):"
)


def record(folder: Path) -> None:
    """Write printed.json beside the capture's console.log."""
    with open(folder / "console.log", "rb") as console:
        text = console.read(_MOST_BYTES).decode(errors="replace")
    document = {"format": "xlalog-printed", "forms": forms_of(text)}
    write_json(str(folder / "printed.json"), document, indent=None)


def forms_of(text: str) -> list[dict[str, Any]]:
    forms: dict[int, dict[str, Any]] = {}
    for line in text.splitlines():
        if _NOT_RESULTS.search(line := line[:_LONGEST_LINE]):
            continue
        tokens = _TOKEN.findall(_DRESSING.sub(" ", line))
        places = [at for at, token in enumerate(tokens) if token[0]][:_MOST_NUMBERS]
        key = zlib.crc32(" ".join(word or f"#{unit}" for _, unit, word in tokens).encode())
        if tokens and (key in forms or len(forms) < _MOST_FORMS):
            labels = [_label(tokens, at) for at in places]
            lines = forms.setdefault(key, {"key": key, "labels": labels, "lines": []})["lines"]
            if len(lines) < _MOST_LINES:
                lines.append(" ".join(tokens[at][0] for at in places))
    return list(forms.values())


def _label(tokens: list[tuple[str, str, str]], at: int) -> str:
    """The words around a number: `train loss #`, `took # ms`."""
    first = at
    while first and tokens[first - 1][0]:
        first -= 1
    before: list[str] = []
    for _, _, word in reversed(tokens[max(0, first - 2) : first]):
        if not word:
            break
        before.insert(0, word)
    # A word between two numbers is the name of the second, and not the unit of the first.
    following = [word for _, _, word in tokens[at + 1 : at + 3]]
    after = tokens[at][1] or (following[0] if following and all(following) else "")
    return " ".join([*before, "#", after]).strip()
