"""Regular expressions that compile on first use.

A small run needs few of ours, and compiling them all on import would be a tenth of its time.
"""

from __future__ import annotations

import re
from typing import Any, AnyStr, cast


class _Pattern:
    def __init__(self, source: str | bytes, flags: int) -> None:
        self._arguments: tuple[Any, int] = source, flags

    def __getattr__(self, name: str) -> Any:
        # Kept on the instance, so later calls go straight to the compiled pattern's method.
        value = self.__dict__[name] = getattr(re.compile(*self._arguments), name)
        return value


def lazy(source: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """As `re.compile`."""
    return cast("re.Pattern[AnyStr]", _Pattern(source, flags))
