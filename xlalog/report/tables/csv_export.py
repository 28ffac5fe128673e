"""Tables as CSV that a spreadsheet can open without running anything from a log."""

from __future__ import annotations

import csv
import math
import numbers
import re
from collections.abc import Iterable, Sequence
from typing import TextIO

from xlalog.model.wording import printable

# Some locales split cells at semicolons, and some read the full-width signs as formulas too.
_FORMULA_START = re.compile(r'(^|;)([\s"]*[-=+@\uff1d\uff0b\uff0d\uff20])')


def write_rows(columns: Sequence[str], rows: Iterable[Iterable[object]], text_file: TextIO) -> None:
    """Write a header and the rows, one line each. None and NaN become empty cells."""
    writer = csv.writer(text_file, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, numbers.Real):
        return value if math.isfinite(value) else None
    text = printable(str(value)).replace("\n", "\\n").replace("\t", "\\t")
    return _FORMULA_START.sub(r"\1'\2", text)
