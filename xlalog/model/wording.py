"""How numbers and lists are written, the same in findings and in every report format."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from xlalog.model.patterns import regex

CUT_MARK = ".........."
"""Stands for stack frames that are not shown, as in the runtime's own logs."""

# C0 and C1 controls but for tab and newline, text-direction overrides, and lone surrogates.
_UNPRINTABLE = regex(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_DTYPES = {"s": "int", "u": "uint", "f": "float", "bf": "bfloat", "c": "complex", "pred": "bool"}
_OPS = {
    **dict.fromkeys(("select", "slice", "generic_slice"), "a slice"),
    **dict.fromkeys(("unselect", "update_slice"), "an assignment to a slice"),
    "constant_pad_nd": "pad",
    "_unique2": "unique",
}
_SHAPE = regex(r"\b(pred|(?:[sufc]|bf)(?=\d))(\d{1,3})?\[([0-9N,?<=]*)\]")


def printable(text: str) -> str:
    """The text with control characters spelled out, so that a log cannot drive a terminal."""
    if text.isprintable():
        return text
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def plural(count: int, noun: str) -> str:
    """`1 step`, `1,200 steps`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    """`84 ms`, `2.4 s`, `138 s`, `29 min`, `2.1 h`."""
    if seconds < 0.9995:
        return f"{seconds * 1000:.{0 if seconds >= 0.001 else 2}f} ms"
    if seconds < 300:
        return f"{seconds:.{1 if seconds < 10 else 0}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def size(count: float) -> str:
    """`28 B`, `15.48 GiB`."""
    if count < 1024:
        return f"{count:.0f} B"
    count = min(count, 1e30)
    for unit in ("KiB", "MiB", "GiB"):
        count /= 1024
        if count < 1024:
            return f"{count:.2f} {unit}"
    return f"{count / 1024:.2f} TiB"


def listing(items: Sequence[object], most: int = 8) -> str:
    """Items with commas between them; a shortened list says how many it shows of how many."""
    shown = ", ".join(map(str, items[:most]))
    return shown if len(items) <= most else f"{shown}, ... ({most} of {len(items):,})"


def shorten(text: str, most: int) -> str:
    """At most `most` characters, ending in `...` if some were dropped."""
    return text if len(text) <= most else text[: most - 3] + "..."


def rank_list(ranks: Sequence[str]) -> str:
    """`0-16, 18-255`: runs of consecutive numbers are joined."""
    runs: list[list[str]] = []
    for rank in ranks:
        last = runs[-1][-1] if runs else ""
        if rank.isdecimal() and last.isdecimal() and int(rank) == int(last) + 1:
            runs[-1][1:] = [rank]
        else:
            runs.append([rank])
    return listing(["-".join(run) for run in runs])


def ranks_called(ranks: Collection[str]) -> str:
    """`rank 3`, `ranks 0-2, 10`."""
    ordered = sorted(set(ranks), key=lambda rank: (len(rank), rank))
    return f"rank{'s' * (len(ordered) > 1)} {rank_list(ordered)}"


def in_torch_terms(text: str) -> str:
    """Text with XLA's shapes as torch would name them: `s64[4,N]` becomes `int64[4, N]`."""

    def shape(found: re.Match[str]) -> str:
        return f"{_DTYPES[found[1]]}{found[2] or ''}[{found[3].replace(',', ', ')}]"

    return _SHAPE.sub(shape, text)


def op_called(op: str) -> str:
    """`tanh` for `aten::tanh`, and `a slice` for `slice in xla::select`."""
    name = op.rpartition(" in ")[2].rpartition(":")[2]
    return _OPS.get(name, name.lstrip("_"))
