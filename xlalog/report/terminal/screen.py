"""Writes wrapped, styled text. Nothing given to it is read as markup or reaches a terminal raw."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, TextIO

from rich.cells import cell_len, chop_cells

from xlalog.model.wording import printable

if TYPE_CHECKING:
    from rich.console import Console

_PIPE_WIDTH, _WIDEST, _NARROWEST = 80, 100, 40
_WORD = re.compile(r" *[^ ]+")


def _plain(text: str) -> str:
    return printable(text).replace("\t", " ").replace("\n", " ")


def _columns(terminal: TextIO) -> int:
    try:
        return os.get_terminal_size(terminal.fileno()).columns or _PIPE_WIDTH
    except (OSError, ValueError):
        return _PIPE_WIDTH


def _wrapped(text: str, first: int, rest: int) -> Iterator[str]:
    line, room = "", first
    for word in _WORD.findall(text):
        if line and cell_len(line + word) > room:
            yield line
            line, room = "", rest
        line += word if line else word.lstrip()
        if cell_len(line) > room:
            *full, line = chop_cells(line, rest)
            yield from full
            room = rest
    yield line


class Screen:
    """80 columns in a pipe. Colour only on a terminal, and not if NO_COLOR is set."""

    def __init__(self, file: TextIO) -> None:
        self._console: Console | None = None
        if (file.isatty() or os.environ.get("FORCE_COLOR")) and not os.environ.get("NO_COLOR"):
            from rich.console import Console  # Slow to import, and a pipe has no use for it.

            self._console = Console(file=file, soft_wrap=True, force_jupyter=False)
        wanted = _columns(file) if file.isatty() else _PIPE_WIDTH
        self.width = max(_NARROWEST, min(wanted, _WIDEST))
        self._file = file

    def _put(self, indent: int, parts: Sequence[tuple[str, str]]) -> None:
        encoding = getattr(self._file, "encoding", None) or "utf-8"
        parts = [
            (text.encode(encoding, "replace").decode(encoding), style) for text, style in parts
        ]
        if self._console:
            from rich.text import Text

            self._console.print(Text.assemble(" " * indent, *parts))
        else:
            self._file.write(" " * indent + "".join(text for text, _ in parts) + "\n")

    def blank(self) -> None:
        self._put(0, [])

    def heading(self, text: str) -> None:
        self.blank()
        self.paragraph(text, style="bold")

    def paragraph(self, text: str, indent: int = 0, hang: int = 0, style: str = "") -> None:
        room = self.width - indent
        for at, line in enumerate(_wrapped(_plain(text), room, room - hang)):
            self._put(indent + hang * bool(at), [(line, style)])

    def line(self, text: str, indent: int = 0, style: str = "") -> None:
        """One line. If it is too long it loses its middle, as a path best can."""
        text, room = _plain(text), self.width - indent
        if cell_len(text) > room:
            head = chop_cells(text[:room], room // 3)[0]
            tail = chop_cells(text[::-1][:room], room - room // 3 - 3)[0][::-1]
            text = f"{head}...{tail}"
        self._put(indent, [(text, style)])

    def columns(
        self, parts: Sequence[tuple[str, str]], indent: int = 0, clip: bool = False
    ) -> None:
        """Styled texts two spaces apart. Those that do not fit go on lines of their own.

        With `clip` each of those gets one line only.
        """
        parts = [(_plain(text), style) for text, style in parts if text]
        fitting: list[tuple[str, str]] = []
        room = self.width - indent + 2
        while parts and (room := room - cell_len(parts[0][0]) - 2) >= 0:
            fitting += [("  ", ""), parts.pop(0)]
        if fitting:
            self._put(indent, fitting[1:])
        for text, style in parts:
            if clip:
                self.line(text, indent + 4, style)
            else:
                self.paragraph(text, indent + 4, style=style)

    def table(self, columns: Sequence[str], rows: Sequence[Sequence[str]], numeric: int) -> None:
        """The first `numeric` columns align right. The last wraps, or moves to the next line."""
        cells = [[_plain(cell) for cell in row] for row in (columns, *rows)]
        widths = [max(cell_len(row[at]) for row in cells) for at in range(len(columns) - 1)]
        for number, (*fixed, last) in enumerate(cells):
            start = "".join(
                f"{pad}{cell}  " if at < numeric else f"{cell}{pad}  "
                for at, cell in enumerate(fixed)
                for pad in [" " * (widths[at] - cell_len(cell))]
            )
            style, room = "" if number else "dim", self.width - 2 - cell_len(start)
            if room < 20 or max(map(cell_len, last.split() or [""])) > room:
                head, _, rest = last.partition(" > ")
                fits = cell_len(head) <= room
                self.line((start + head * fits).rstrip(), 2, style)
                for text in filter(None, [f"> {rest}" * bool(rest) if fits else last]):
                    self.line(text, max(4, self.width - cell_len(text)), style)
                continue
            for at, line in enumerate(_wrapped(last, room, room)):
                self._put(2, [(((" " * cell_len(start) if at else start) + line).rstrip(), style)])

    def shown(self, count: int, total: int, noun: str, indent: int = 0) -> None:
        """Own up to a shortened list."""
        if count < total:
            self.paragraph(f"Showing {count:,} of {total:,} {noun}.", indent, style="dim")
