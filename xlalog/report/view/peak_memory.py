"""A graph's memory at its peak, in words and tables."""

from __future__ import annotations

from xlalog.model.memory import MemoryLine, PeakMemory
from xlalog.report.view import phrases
from xlalog.report.view.limits import Limits
from xlalog.report.view.phrases import quantity
from xlalog.report.view.tables import Cell, Section, number_cell, table_of


def peak_text(peak: PeakMemory | None) -> str:
    """`1.20 GiB`, or `about 1.20 GiB` for an estimate."""
    return f"{'about ' * peak.estimated}{quantity(peak.bytes, 'B')}" if peak else phrases.UNKNOWN


def section(peak: PeakMemory | None, limits: Limits) -> Section | None:
    if peak is None:
        return None
    parts, lines, total = peak.parts, peak.lines, peak.bytes

    def part_row(part: tuple[str, int]) -> list[Cell]:
        return [Cell(limits.line(part[0])), number_cell(part[1], "B", total)]

    def line_row(line: MemoryLine) -> list[Cell]:
        places = (phrases.place(frame, limits) for frame in (line.location, line.library_frame))
        where = " > ".join(filter(None, places)) + " (backward)" * line.backward
        return [
            Cell(where, "code", source=limits.line((line.source or "").strip())),
            number_cell(line.bytes, "B", total),
        ]

    return Section(
        "memory",
        "Memory",
        "Peak memory",
        detail=f"Graph {limits.line(peak.graph[:8])} needs {peak_text(peak)}, {peak.provenance}.",
        tables=(
            table_of(("Part", "Size"), parts, limits.items, "parts", part_row),
            table_of(("Held at the peak by", "Size"), lines, limits.items, "lines", line_row),
        ),
        minor=total < 1 << 20,
    )
