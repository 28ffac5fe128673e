"""A measured subject of a report, such as step time or memory. Every format shows it alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xlalog.report.view.tables import Table


class Section(NamedTuple):
    """`id` is its anchor in the HTML, and `label` its short name in the menu there.

    `lead` is a sentence for the first screen, and `detail` one for under the title. A table's
    first column names the row. A section that is `minor` is left out of the terminal.
    """

    id: str
    label: str
    title: str
    lead: str = ""
    detail: str = ""
    tables: Sequence[Table] = ()
    minor: bool = False

    @property
    def has_body(self) -> bool:
        return bool(self.detail) or any(self.tables)
