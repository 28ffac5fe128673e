"""Writes wrapped, styled text. Nothing given to it is read as markup or reaches a terminal raw."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Literal, TextIO

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.text import Text

from xlalog.model.wording import printable
from xlalog.report.view.limits import showing

_PIPE_WIDTH, _WIDEST, _NARROWEST = 80, 100, 40
_LAST_COLUMN = 16


def _columns(terminal: TextIO) -> int:
    try:
        return os.get_terminal_size(terminal.fileno()).columns or _PIPE_WIDTH
    except (OSError, ValueError):
        return _PIPE_WIDTH


class Screen:
    """80 columns in a pipe. Colour only on a terminal, and not if NO_COLOR is set.

    `lines` counts what has been written.
    """

    def __init__(self, file: TextIO, width: int | None = None) -> None:
        wanted = width or (_columns(file) if file.isatty() else _PIPE_WIDTH)
        self.width = max(_NARROWEST, min(wanted, _WIDEST))
        self.lines = 0
        self._file = file
        self._console = Console(file=file, width=self.width, force_jupyter=False)
        self._is_styled = self._console.is_terminal and not self._console.no_color

    def _plain(self, text: str) -> str:
        line = printable(text).replace("\t", " ").replace("\n", " ")
        return line.encode(self._console.encoding, "replace").decode(self._console.encoding)

    def _put(self, indent: int, text: Text) -> None:
        text = Text.assemble(" " * indent, text)
        text.rstrip()
        self.lines += 1
        if self._is_styled:
            self._console.print(text, soft_wrap=True)
        else:
            self._file.write(f"{text.plain}\n")

    def blank(self) -> None:
        self._put(0, Text())

    def heading(self, text: str) -> None:
        self.blank()
        self.paragraph(text, style="bold")

    def paragraph(self, text: str, indent: int = 0, hang: int = 0, style: str = "") -> None:
        """Lines after the first are indented by `hang` more."""
        whole = Text(self._plain(text).strip(), style)
        for at, line in enumerate(whole.wrap(self._console, self.width - indent - hang)):
            self._put(indent + hang * bool(at), line)

    def line(self, text: str, indent: int = 0, style: str = "") -> None:
        """One line. If it is too long it loses its middle, as a path best can."""
        text, room = self._plain(text), self.width - indent
        if cell_len(text) > room:
            head = chop_cells(text[:room], room // 3)[0]
            tail = chop_cells(text[::-1][:room], room - room // 3 - 3)[0][::-1]
            text = f"{head}...{tail}"
        self._put(indent, Text(text, style))

    def columns(
        self, parts: Sequence[tuple[str, str]], indent: int = 0, clip: bool = False
    ) -> None:
        """Styled texts two spaces apart. Those that do not fit go on lines of their own.

        With `clip` each of those gets one line only.
        """
        texts = [Text(self._plain(text), style) for text, style in parts if text]
        fitting: list[Text] = []
        room = self.width - indent + 2
        while texts and (room := room - texts[0].cell_len - 2) >= 0:
            fitting.append(texts.pop(0))
        if fitting:
            self._put(indent, Text("  ").join(fitting))
        for text in texts:
            if clip:
                self.line(text.plain, indent + 4, str(text.style))
            else:
                self.paragraph(text.plain, indent + 4, style=str(text.style))

    def table(self, columns: Sequence[str], rows: Sequence[Sequence[str]], numeric: int) -> None:
        """The first `numeric` columns align right. Cells wrap, and none is cut."""
        from rich.table import Table

        table = Table(box=None, pad_edge=False, header_style="dim")
        widths = [max(map(cell_len, cells)) for cells in zip(columns, *rows, strict=False)]
        # The last column wraps alone if that leaves it room. Otherwise the widest texts do.
        needed = sum(width + 2 for width in widths[:-1]) + min(widths[-1], _LAST_COLUMN)
        whole = len(columns) - 1 if needed <= self.width - 2 else numeric
        for at, name in enumerate(columns):
            side: Literal["left", "right"] = "right" if at < numeric else "left"
            table.add_column(name, justify=side, no_wrap=at < whole, overflow="fold")
        for row in rows:
            table.add_row(*(Text(self._plain(cell)) for cell in row))
        room = self._console.options.update_width(self.width - 2)
        for line in self._console.render_lines(table, room, pad=False):
            self._put(2, Text.assemble(*((part.text, part.style or "") for part in line)))

    def shown(self, count: int, total: int, noun: str, indent: int = 0) -> None:
        """Own up to a shortened list."""
        if note := showing(count, total, noun):
            self.paragraph(note, indent, style="dim")
