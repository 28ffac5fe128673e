"""Times, sizes and plain numbers, as the runtime's metrics print them."""

import math

from xlalog.model.patterns import regex

_TIME = regex(
    r"(?:(\d{1,6})d)?(?:(\d{1,6})h)?(?:(\d{1,6})m(?!s))?(?:(\d{1,6})s)?(?:(\d{1,6})ms)?"
    r"(?:(\d{1,6}(?:\.\d{1,9})?)us)?"
)
_UNITS = (86400.0, 3600.0, 60.0, 1.0, 0.001)
_AMOUNT = regex(r"(-?\d{1,30}(?:\.\d{1,30})?(?:e[+-]?\d{1,2})?|-?nan|inf)([KMGTP]?B)?")


def parse_time(text: str) -> float | None:
    """Seconds, from the runtime's `03s793ms090.838us`, which means 2.793090838.

    Each field but the last is rounded to nearest although the next ones hold the whole remainder,
    so a field is one too high whenever what follows it is over half of its unit.
    """
    found = _TIME.fullmatch(text)
    if not found or not text:
        return None
    *fields, micros = found.groups()
    seconds = float(micros or 0) / 1e6
    for field, unit in zip(reversed(fields), reversed(_UNITS), strict=True):
        if field:
            seconds += max(0, int(field) - (seconds > unit / 2)) * unit
    return seconds


def parse_value(text: str) -> tuple[float | None, str] | None:
    """A number and its unit: seconds, bytes or none. `nan` gives no number."""
    if (seconds := parse_time(text)) is not None:
        return seconds, "s"
    found = _AMOUNT.fullmatch(text)
    if not found:
        return None
    value = float(found[1]) * 1024 ** "BKMGTP".index((found[2] or "B")[0])
    return value if math.isfinite(value) else None, "B" if found[2] else ""
