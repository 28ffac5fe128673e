"""Takes out of the recorded facts all that the user cannot have read in the report.

The probe records options' values and libraries' source in case a finding needs them. Those that no
finding did need must not leave the machine in a file that nobody reads.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Container
from typing import Any

from xlalog.model.dynamo import Changed, GuardMiss
from xlalog.model.graph import Frame
from xlalog.model.report import Report
from xlalog.model.results import Printed
from xlalog.model.run import Recorded
from xlalog.report import json_report, markdown
from xlalog.report.copier import Copier, Survey, Text, fields
from xlalog.report.redact.spans import Numbering

# Switches, and the probe's own words such as `<object>`: analysis needs them and they tell nothing.
_TELLS_NOTHING = re.compile(r"|True|False|None|[01]|0\.0|''|<[a-z]+>")


class _Pruner(Copier):
    """A value becomes a placeholder, so that different ones still differ. Source becomes empty.

    A record keeps its own source if a finding cites its line, or the report quotes some of it.
    """

    def __init__(self, shown: str, cited: Container[Frame]) -> None:
        super().__init__()
        self._shown, self._cited = shown, cited
        self._placeholders = Numbering("VALUE")
        self._is_shown = functools.cache(self._find)
        self._keeps_source = False

    def _find(self, text: str) -> bool:
        bare = text.strip("'\"")
        return bare in self._shown and bool(
            re.search(rf"(?<![\w.]){re.escape(bare)}(?!\w|\.[0-9])", self._shown)
        )

    def text(self, text: str, kind: Text) -> str:
        if kind is Text.SOURCE:
            return text if self._keeps_source or self._is_shown(text) else ""
        if kind is Text.NAME or _TELLS_NOTHING.fullmatch(text) or self._is_shown(text):
            return text
        return repr(self._placeholders(text))

    def _is_in_report(self, record: Any) -> bool:
        for name, kind in fields(record).items():
            item = getattr(record, name)
            innermost = item[0] if type(item) is tuple and item else item
            if isinstance(innermost, Frame) and innermost in self._cited:
                return True
            if kind is Text.SOURCE and isinstance(item, str) and item and self._is_shown(item):
                return True
        return False

    def record(self, value: Any) -> Any:
        if isinstance(value, Printed):
            return Printed()  # Its checksums of whole lines would confirm a guess at a secret.
        outside, self._keeps_source = self._keeps_source, self._is_in_report(value)
        copied = super().record(value)
        self._keeps_source = outside
        if isinstance(value, GuardMiss) and value.changed not in (Changed.VALUE, Changed.OTHER):
            # These are sizes, dtypes and the like, which the graphs give away in any case.
            return copied._replace(expected=value.expected, actual=value.actual)
        return copied


def only_shown(recorded: tuple[Recorded, ...], report: Report) -> tuple[Recorded, ...]:
    texts = Survey(json_report.to_dict(report)).texts
    shown = "\n".join([*texts, markdown.render(report)])
    cited = {one for one in Survey(report.findings).records if isinstance(one, Frame)}
    pruner = _Pruner(shown, cited)
    return tuple(one._replace(fact=pruner.copy(one.fact)) for one in recorded)
