"""How far apart the numbers are that two runs printed. A job also prints how long it took."""

import decimal
import math
from collections.abc import Iterator
from typing import NamedTuple

from xlalog.analysis.results.gaps import SMALLEST_SCALE, Gap
from xlalog.model.patterns import regex
from xlalog.model.results import Form, Printed

LIST_OF_RESULTS = 4
"""This many whole numbers on a printed line are taken for results, such as tokens, not counters."""
_COST = regex(
    r"elapsed|took|durat|latenc|throughput|speed|flop|mfu|compil|execut|graphs"
    r"|(?<![a-z])(?:time|sec|mem)|(?:times?|secs?|mem|memory)(?![a-z])"
    r"|(?<![a-z])(?:dt|eta|pid|port|[fs]ps|per_s)(?![a-z])"
)
_UNIT = regex(
    r"# (?:[mnuµ]?s|secs?|seconds?|min\w*|h|hours?"
    r"|[kmgt]i?b|bytes|it|(?:tok|sampl|imag|img|exampl)\w*)$"
)
_NUMBER = regex(r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?|nan|NaN|inf)")
_RESULT = regex(
    r"loss|acc|err|norm|score|reward|return|metric|perplex|entropy|precision|recall|dice|logp|mean"
    r"|(?<![a-z])(?:kl|nll|ppl|lr|f1|auc|m?iou|r?mse|mae|bleu|psnr|ssim|top_?\d)(?![a-z])"
)


class PrintedGaps(NamedTuple):
    """`unsure` are those of numbers that may be a time or the like, for all that their words say.

    `has_results` says that what was compared is more than counters. `same_words` says that the
    runs printed the same lines but for their numbers.
    """

    sure: list[Gap]
    unsure: list[Gap]
    has_results: bool
    same_words: bool


def printed_gaps(
    before: Printed, after: Printed, again: Printed | None, rounding: float, in_order: bool
) -> PrintedGaps:
    """`again` repeats `before`, and so tells which numbers vary anyway. Lines are not `in_order`
    when several processes print."""
    ours, theirs = ({form.key: form for form in one.forms} for one in (before, after))
    repeated = {form.key: form for form in (again or before).forms}
    sure: list[Gap] = []
    unsure: list[Gap] = []
    has_results = False
    for key, form in ours.items():
        for at, label in enumerate(form.labels if key in theirs else ()):
            column = _column(form, at, in_order)
            own_words = label.lower().partition("#")[0] or label.lower()
            is_result = _RESULT.search(own_words) is not None
            is_cost = _COST.search(own_words) or _UNIT.search(label.lower())
            repeats = _column(repeated.get(key, form), at, in_order)
            varies = any(gap.is_real for gap in _gaps(label, column, repeats, rounding))
            if varies or is_cost:
                continue
            gaps = list(_gaps(label, column, _column(theirs[key], at, in_order), rounding))
            (sure if is_result or again else unsure).extend(gaps)
            is_list = len(form.labels) >= LIST_OF_RESULTS
            has_results |= bool(gaps) and (is_result or is_list or "." in column[0])
    return PrintedGaps(sure, unsure, has_results, ours.keys() == theirs.keys())


def lacks_results(before: Printed, after: Printed) -> bool:
    times = {form.key: len(form.lines) for form in after.forms}
    return any(
        times.get(form.key, 0) < len(form.lines) and _RESULT.search(" ".join(form.labels).lower())
        for form in before.forms
    )


def _column(form: Form, at: int, in_order: bool) -> list[str]:
    """Empty if a bundle has left any of them out."""
    column = ["".join(line.split()[at : at + 1]) for line in form.lines]
    if not all(map(_NUMBER.fullmatch, column)):
        return []
    return column if in_order else sorted(column, key=float)


def _gaps(label: str, ours: list[str], theirs: list[str], rounding: float) -> Iterator[Gap]:
    for count, pair in enumerate(zip(ours, theirs, strict=False), 1):
        one, other = map(float, pair)
        scale = max(abs(one), abs(other), SMALLEST_SCALE)
        if not math.isfinite(one + other):
            yield Gap(None, label, None, 0 if repr(one) == repr(other) else math.inf, 0, pair)
        elif all(text.lstrip("+-").isdecimal() for text in pair):
            yield Gap(None, label, None, abs(one - other) / scale, 0, pair)
        else:
            # The last printed digit may round either way.
            digit = float(f"1.5e{min(decimal.Decimal(text).as_tuple().exponent for text in pair)}")
            difference = max(abs(one - other) - digit, 0) / scale
            yield Gap(None, label, None, difference, rounding * math.sqrt(count), pair)
