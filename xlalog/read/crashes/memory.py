"""The figures in a TPU out-of-memory message."""

from __future__ import annotations

import re
from typing import Any

from xlalog.model.memory import Allocation, Memory
from xlalog.read.graphs.grammar import source_frames

_SIZE = r"(\d{1,15}(?:\.\d{1,9})?)([BKMGT])"
_COMPILE = re.compile(rf"Ran out of memory in memory space (\w+)(?:\. Used {_SIZE} of {_SIZE})?")
_SCOPED = re.compile(rf"allocation with size {_SIZE} and limit {_SIZE}")
_ATTEMPT = re.compile(rf"Attempting to (reserve|allocate) {_SIZE}")
_TOO_LARGE = re.compile(
    r"Allocation \(size=(\d{1,18})\) would exceed memory \(size=(\d{1,18})\)"
    r"(?:.{0,80}?shape = '([^']{1,200})')?"
)
_EXHAUSTED = re.compile(r"RESOURCE_EXHAUSTED|Resource exhausted|[Oo]ut of memory")
_FREE = re.compile(rf"There are {_SIZE} free")
_PART = re.compile(rf"(reserved|program|arguments) +{_SIZE}")
_ENTRY = re.compile(rf"\d{{1,6}}\. Size: {_SIZE}")
_UNPADDED = re.compile(rf"Unpadded size: {_SIZE}")
_SOURCE = re.compile(r'source_file="([^"]{1,2000})" source_line=(\d{1,9})')

CLUES = ("out of memory", "Attempting to", "Largest program")
ANNOUNCES = re.compile(
    r"Ran out of memory in memory space|Attempting to (?:reserve|allocate) \d"
    r"|^Largest program allocations in "
)
"""The sentence that opens a report, or a paste of its second half. Each holds one of CLUES."""

CONTINUES = re.compile(
    r"Total \w+ usage|Output size|Program \w+ requirement|Largest program allocations|=====|"
    r"(?:reserved|program|arguments|global|scoped|overlays|HLO temp) +(?:\d|unknown)|\d+\. Size: |"
    r"(?:Operator|Shape|Unpadded size|Extra memory due to padding|XLA label|Allocation type|Tag):"
)
"""The lines that follow it, with blank ones between them."""


def _bytes(number: str | None, unit: str) -> int | None:
    return None if number is None else int(float(number) * 1024 ** "BKMGT".index(unit))


def parse_memory(message: str, details: list[str]) -> Memory | None:
    """The report in an error's message and the lines after it, if it is one."""
    if found := _COMPILE.search(message):
        scoped = _SCOPED.search(message)
        sizes: Any = scoped.groups() if scoped else found.groups()[1:]
        parts = [_PART.match(line) for line in details]
        breakdown = {part[1]: _bytes(part[2], part[3]) or 0 for part in reversed(parts) if part}
        return Memory(
            "compile",
            found[1],
            _bytes(*sizes[:2]),
            _bytes(*sizes[2:]),
            tuple(reversed(breakdown.items())),
            _allocations(details),
        )
    if found := _ATTEMPT.search(message):
        free = _FREE.search(message)
        phase = "load" if found[1] == "reserve" else "run"
        available = _bytes(free[1], free[2]) if free else None
        return Memory(phase, "hbm", _bytes(found[2], found[3]), available)
    if found := _TOO_LARGE.search(message):
        needed = int(found[1])
        return Memory("compile", "hbm", needed, int(found[2]), (), (Allocation(needed, found[3]),))
    if message.startswith("Largest program allocations"):
        return Memory("compile", allocations=_allocations(details))
    return None


def _allocations(lines: list[str]) -> tuple[Allocation, ...]:
    found: list[Allocation] = []
    for line in lines:
        if entry := _ENTRY.match(line):
            if found and line.startswith("1. "):
                break  # XRT prints the same report again.
            found.append(Allocation(_bytes(entry[1], entry[2]) or 0))
            continue
        if not found:
            continue
        key, _, value = line.partition(": ")
        if key == "Shape":
            found[-1] = found[-1]._replace(shape=value[:200])
        elif key == "XLA label":
            found[-1] = found[-1]._replace(label=value[:200])
        elif unpadded := _UNPADDED.match(line):
            found[-1] = found[-1]._replace(unpadded=_bytes(unpadded[1], unpadded[2]))
        if source := _SOURCE.search(line):
            found[-1] = found[-1]._replace(frames=source_frames(source[1], int(source[2])))
    return tuple(found)


def is_exhausted(error: str, message: str) -> bool:
    """Whether an error is for lack of device memory, though it may give no figures."""
    return "OutOfMemory" in error or bool(_EXHAUSTED.search(message))
