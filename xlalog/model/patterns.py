"""Regular expressions that are compiled on first use.

A short run needs few of the hundreds that the readers define, and compiling them all would be a
sixth of its time.
"""

from __future__ import annotations

import re
from typing import Any, AnyStr, cast


class _Uncompiled:
    def __init__(self, pattern: str | bytes, flags: int) -> None:
        self.pattern = pattern
        self._flags = flags

    def __getattr__(self, name: str) -> Any:
        """Each method is kept, so only its first use comes here."""
        method = vars(self)[name] = getattr(re.compile(self.pattern, self._flags), name)
        return method


def regex(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """In place of `re.compile`, at the top of a module."""
    return cast("re.Pattern[AnyStr]", _Uncompiled(pattern, flags))
