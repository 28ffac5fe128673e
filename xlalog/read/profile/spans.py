"""When each event of a line ran, and how much of that time is its own.

A line may hold millions of events, so they are handled as columns.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xlalog.model.errors import LimitError
from xlalog.read import limits
from xlalog.store.xplane_schema import message_class

Column = NDArray[np.int64]


class Spans(NamedTuple):
    """In picoseconds."""

    kinds: Column
    starts: Column
    lengths: Column

    @classmethod
    def of(cls, rows: Iterable[tuple[int, int, int]]) -> Spans:
        return cls(*np.array(list(rows), dtype=np.int64).reshape(-1, 3).T)


class Total(NamedTuple):
    """Of one kind of event. `picoseconds` leaves out the events that it encloses, if it `calls`."""

    kind: int
    runs: int
    picoseconds: float
    calls: bool


def device_spans(line: bytes, clock: tuple[int | None, int | None]) -> Spans:
    """`clock` names the stats with the start and length by the device's own clock.

    They win over the event's own times, which are stretched to fit the host's clock.
    """
    # Protobuf merges the repeats of a field that is declared single. That gives columns, which are
    # in step if each event has the same stats.
    merged = message_class("MergedLine").FromString(line).events
    kinds, names, values = map(_column, (merged.kind, merged.stats.name, merged.stats.unsigned))
    if len(kinds) and len(values) == 2 * len(kinds) and len(names) % len(kinds) == 0:
        names = names.reshape(len(kinds), -1)
        if tuple(names[0, :2]) == clock and (names == names[0]).all():
            return Spans(kinds, values[::2], values[1::2])
    events = message_class("Line").FromString(line).events
    return Spans.of(_span(event, clock) for event in events)


def _column(values: Any) -> Column:
    return np.fromiter(values, np.int64, len(values))


def _span(event: Any, clock: tuple[int | None, int | None]) -> tuple[int, int, int]:
    stats = {stat.name: stat.unsigned or stat.signed for stat in event.stats}
    return event.kind, stats.get(clock[0], event.start), stats.get(clock[1], event.picoseconds)


def totals(spans: Spans) -> list[Total]:
    order = np.lexsort((-spans.lengths, spans.starts))
    kinds, at = np.unique(spans.kinds[order], return_inverse=True)
    lengths = spans.lengths[order].clip(0)
    ends = spans.starts[order] + lengths
    enclosed = np.zeros(len(kinds))
    # Each turn peels off the events that nothing encloses, and charges them to the layer before.
    left, outer = np.flatnonzero(lengths), None
    for _ in range(limits.BRACKET_DEPTH):
        if not len(left):
            break
        is_top = np.append(True, ends[left[1:]] > np.maximum.accumulate(ends[left[:-1]]))
        layer, left = left[is_top], left[~is_top]
        if outer is not None:
            callers = outer[np.searchsorted(outer, layer) - 1]
            enclosed += np.bincount(at[callers], lengths[layer], len(kinds))
        outer = layer
    if len(left):
        raise LimitError(f"its ops nest deeper than the limit of {limits.BRACKET_DEPTH}")
    own = (np.bincount(at, lengths, len(kinds)) - enclosed).clip(0)
    columns = kinds, np.bincount(at, minlength=len(kinds)), own, enclosed > 0
    return list(map(Total._make, zip(*(column.tolist() for column in columns), strict=True)))
