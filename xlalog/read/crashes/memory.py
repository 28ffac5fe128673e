"""The figures in an out-of-memory message, in each device's wording."""

from __future__ import annotations

import re

from xlalog.model.memory import Allocation, Memory
from xlalog.model.patterns import regex
from xlalog.read.graphs.grammar import source_frames

_SIZE = r"\d{1,18}(?:\.\d{1,9})? ?(?:[KMGT]i?B?|B)?"
_NUMBER_AND_UNIT = regex(r"([\d.]+) ?([KMGT]?)")

# Each wording with its phase and its memory space. `{needed}` and the like stand for a size, and
# a group called `space` overrides the space. The first that matches decides.
_WORDINGS = [
    (re.sub(r"\{([a-z]+)\}", lambda name: f"(?P<{name[1]}>{_SIZE})", pattern), phase, space)
    for pattern, phase, space in (
        (
            r"memory in memory space (?P<space>\w+).{0,2000}?allocation with size {needed} and "
            r"limit {available}",
            "compile",
            "",
        ),
        (
            r"Ran out of memory in memory space (?P<space>\w+)"
            r"(?:\. Used {needed} of {available})?",
            "compile",
            "",
        ),
        (
            r"required for HLO temporaries \((?={temporaries}){needed}\) exceeds available \w+ "
            r"\({available}\)",
            "compile",
            "hbm",
        ),
        (r"enough memory\. Requires {needed}, has {available} available", "compile", "hbm"),
        (
            r"TensorCore Hbm usage: {tensorcore}, SparseCore Hbm usage:? {sparsecore}, exceeding "
            r"available bytes: {available}",
            "compile",
            "hbm",
        ),
        (
            r"Allocation \(size={needed}\) would exceed memory \(size={available}\)"
            r"(?:.{0,80}?shape = '(?P<shape>[^']{1,200})'(?:, space=(?P<space>\w+))?)?",
            "compile",
            "hbm",
        ),
        (r"user allocatable offset upper bound|No viable logical replica", "compile", "sparsecore"),
        (
            r"Attempting to reserve {needed}(?:.{0,200}?There are {available} free"
            r"(?:.{0,40}? and {block} reservable)?)?",
            "load",
            "hbm",
        ),
        (
            r"Attempting to allocate {needed}(?:.{0,200}?There are {available} free)?"
            r"(?:.{0,200}?largest contiguous region of free memory is {block})?",
            "run",
            "hbm",
        ),
        (r"Failed to allocate request for [\d.]+\w+ \({needed}\)", "run", "hbm"),
        (r"Out of memory while trying to allocate {needed}", "run", "hbm"),
        (r"Out of memory allocating {needed} ?bytes", "run", "host"),
        # Neuron.
        (r"HBM usage of {needed} exceeds (?:the )?HBM limit of {available}", "compile", "hbm"),
        (r"Needed {needed} ?bytes.{0,30}? vs\.? available {available}", "compile", "hbm"),
        (r"NCC_(?:EOOM\d+|EVRF009|EXSP001)", "compile", "hbm"),
        (r"Failed to alloc(?:ate)? DEVICE memory(?:: | \(){needed}", "run", "hbm"),
        # Tenstorrent. Its free bytes are those of one bank, so they are left out.
        (r"Not enough space to allocate {needed} (?P<space>DRAM|L1)\w* buffer", "run", ""),
        (r"grow to {needed} which is beyond max L1 size of {available}", "run", "l1"),
    )
]
_PARTS_IN_MESSAGE = ("temporaries", "tensorcore", "sparsecore")
_EXHAUSTED = regex(
    r"RESOURCE_EXHAUSTED|Resource exhausted|[Oo]ut of [Mm]emory|Not enough Neuron memory"
    r"|\bNRT_RESOURCE\b|Allocation ?Failure|(?:Hbm|Vmem)Oom\b"
    r"|Failed to allocate (?:device |HBM )?(?:memory|tensor)"
)
_PART = regex(rf"(reserved|program|arguments) +({_SIZE})")
_ENTRY = regex(rf"\d{{1,6}}\. Size: ({_SIZE})")
_UNPADDED = regex(rf"Unpadded size: ({_SIZE})")
_SOURCE = regex(r'source_file="([^"]{1,2000})" source_line=(\d{1,9})')
_LONGEST_TEXT = 200

CLUES = (
    *("Ran out of memory", "Attempting to reserve", "Attempting to allocate", "Largest program"),
    "Aborting compilation early",
)
ANNOUNCES = regex(
    r"Ran out of memory (?:in memory space|on HBM)|Attempting to (?:reserve|allocate) \d"
    r"|^Largest program allocations in |Aborting compilation early because"
)
"""The sentence that opens a report, or a paste of its second half. Each holds one of CLUES."""

CONTINUES = regex(
    r"Total \w+ usage|Output size|Program \w+ requirement|Largest program allocations|=====|"
    r"(?:reserved|program|arguments|global|scoped|overlays|HLO temp) +(?:\d|unknown)|\d+\. Size: |"
    r"(?:Operator|Shape|Unpadded size|Extra memory due to padding|XLA label|Allocation type|Tag):"
)
"""The lines that follow it, with blank ones between them."""


def _bytes(size: str) -> int:
    ((number, unit),) = _NUMBER_AND_UNIT.findall(size)
    return int(float(number) * 1024 ** " KMGT".index(unit or " "))


def parse_memory(message: str, details: list[str]) -> Memory | None:
    """The report in an error's message and the lines after it, if it is one."""
    for pattern, phase, space in _WORDINGS:
        if found := re.search(pattern, message, re.DOTALL):
            fields = {name: value for name, value in found.groupdict().items() if value}
            return _memory(phase, fields.pop("space", space).lower(), fields, details)
    if message.startswith("Largest program allocations"):
        return Memory("compile", allocations=_allocations(details))
    return None


def _memory(phase: str, space: str, fields: dict[str, str], details: list[str]) -> Memory:
    shape = fields.pop("shape", None)
    sizes = {name: _bytes(text) for name, text in fields.items()}
    parts = {name: sizes[name] for name in _PARTS_IN_MESSAGE if name in sizes}
    needed = sizes.get("needed", sum(parts.values()) or None)
    for part in filter(None, map(_PART.match, details)):
        parts.setdefault(part[1], _bytes(part[2]))
    return Memory(
        phase,
        space,
        needed,
        sizes.get("available"),
        tuple(parts.items()),
        (Allocation(needed, shape),) if needed and shape else _allocations(details),
        largest_free=sizes.get("block"),
    )


def _allocations(lines: list[str]) -> tuple[Allocation, ...]:
    found: list[Allocation] = []
    for line in lines:
        if entry := _ENTRY.match(line):
            if found and line.startswith("1. "):
                break  # XRT prints the same report again.
            found.append(Allocation(_bytes(entry[1])))
            continue
        if not found:
            continue
        key, _, value = line.partition(": ")
        if key == "Shape":
            found[-1] = found[-1]._replace(shape=value[:_LONGEST_TEXT])
        elif key == "XLA label":
            found[-1] = found[-1]._replace(label=value[:_LONGEST_TEXT])
        elif unpadded := _UNPADDED.match(line):
            found[-1] = found[-1]._replace(unpadded=_bytes(unpadded[1]))
        if source := _SOURCE.search(line):
            found[-1] = found[-1]._replace(frames=source_frames(source[1], int(source[2])))
    return tuple(found)


def is_exhausted(error: str, message: str) -> bool:
    """Whether an error is for lack of device memory, though it may give no figures."""
    return "OutOfMemory" in error or bool(_EXHAUSTED.search(message))
