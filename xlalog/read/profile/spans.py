"""When each event of a line ran, and how much of that time is its own.

A line may hold millions of events, so they are handled as columns.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xlalog.model.errors import LimitError
from xlalog.read import limits
from xlalog.store.xplane_schema import message_class

Column = NDArray[np.int64]
Clock = tuple[int | None, int | None]
"""The ids of the stats that give an event's start and length by the device's own clock."""

_BATCH = 50_000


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


def device_spans(line: bytes, clock: Clock) -> Spans:
    """The device's clock wins over an event's own times, which are stretched to the host's."""
    events = message_class("RawLine").FromString(line).events
    batches = (events[at : at + _BATCH] for at in range(0, len(events), _BATCH))
    return Spans(*np.hstack([Spans.of(()), *(_batch_spans(batch, clock) for batch in batches)]))


def _batch_spans(events: list[bytes], clock: Clock) -> Spans:
    """Protobuf merges messages that are joined, which gives a column for each field.

    A divider of -1 in each field marks where an event's values end. The few events that are not
    laid out as most are, with the clock first, are decoded one by one.
    """
    columns = message_class("Columns")
    divider = columns(kind=[-1], stats={"name": [-1], "unsigned": [-1]}).SerializeToString()
    merged = columns.FromString(divider.join([*events, b"", b""]))
    is_usual = np.ones(len(events), bool)
    leading = []
    for field, wanted in ((merged.kind, 1), (merged.stats.name, 2), (merged.stats.unsigned, 2)):
        column = np.array(field, np.int64)
        ends = np.flatnonzero(column == -1)[:-1]
        if len(ends) != len(events):
            return Spans.of(_span(event, clock) for event in events)
        starts = np.append(0, ends[:-1] + 1)
        is_usual &= ends - starts == max(wanted, np.median(ends - starts))
        leading += [column[starts + at] for at in range(wanted)]
    kinds, first_name, second_name, starts, lengths = leading
    is_usual &= (first_name == clock[0]) & (second_name == clock[1])
    for at in np.flatnonzero(~is_usual).tolist():
        kinds[at], starts[at], lengths[at] = _span(events[at], clock)
    return Spans(kinds, starts, lengths)


def _span(raw: bytes, clock: Clock) -> tuple[int, int, int]:
    event = message_class("Event").FromString(raw)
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
