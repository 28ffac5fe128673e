"""The compiler's buffer assignment: what it reserves on a device, and what lies there when."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from xlalog.model.graph import Assignment, Buffer

_FREE, _SHARE = 1, 2
_MAIN_MEMORY = 0

_NodeAt = Callable[[Any], int | None]


def _in_main_memory(proto: Any) -> list[Any]:
    """Constants count as part of the program, as they do in the runtime's own totals."""
    return [
        one
        for one in proto.allocations
        if one.space == _MAIN_MEMORY and not one.is_thread_local and not one.is_constant
    ]


def planned_bytes(proto: Any) -> int | None:
    allocations = _in_main_memory(proto)
    return sum(max(0, one.size) for one in allocations) if allocations else None


def assignment(proto: Any, node_at: _NodeAt, arguments: Mapping[int, int]) -> Assignment | None:
    """Temporaries come and go within one large allocation. All else is held for the whole run."""
    allocations = _in_main_memory(proto)
    if not allocations:
        return None
    values = {value.id: value for value in proto.values}
    scratch = (one for one in allocations if not one.is_input and not one.is_output)
    heap = max(scratch, key=lambda one: one.size, default=None)
    # A trace does not always say which allocation it is about, but its values do.
    inside = {held.value for held in heap.held} if heap else set()
    events = [event for trace in proto.traces for event in trace.events if event.value in inside]
    buffers = list(_temporaries(events, values, node_at))
    for one in allocations:
        if one is heap and events:
            continue
        if one.is_input:
            node = arguments.get(one.member[0] if one.member else one.parameter)
        else:
            # Temporaries may borrow an output's memory before it is written.
            held = [values[held.value] for held in one.held if held.value in values]
            made = [(value.size, node_at(value.defined_at)) for value in held]
            _, node = max(made, key=lambda pair: (pair[0], pair[1] or 0), default=(0, None))
        whole_run = 0, len(events) + 1
        buffers.append(Buffer(node, max(0, one.size), *whole_run, one.is_input, one.is_output))
    return Assignment(planned_bytes(proto) or 0, tuple(buffers))


def _temporaries(events: Any, values: Mapping[int, Any], node_at: _NodeAt) -> Iterator[Buffer]:
    """Replay the compiler's trace. Values that share a block hold it in turn, and count once."""
    block_of: dict[int, int] = {}
    sharers: Counter[int] = Counter()
    held: dict[int, Buffer] = {}
    for time, event in enumerate(events):
        if event.kind == _FREE:
            block = block_of.get(event.value, event.value)
            sharers[block] -= 1
            if sharers[block] <= 0 and block in held:
                yield held.pop(block)._replace(end=time)
        elif value := values.get(event.value):
            shared = event.shares_with if event.kind == _SHARE else event.value
            block = block_of[event.value] = block_of.get(shared, shared)
            sharers[block] += 1
            if block in held:
                yield held[block]._replace(end=time)
            held[block] = Buffer(node_at(value.defined_at), max(0, value.size), time, len(events))
    yield from held.values()
