"""Profiles laid out as a TPU's are. benchmarks/profiles.py uses them too."""

from typing import NamedTuple

from xlalog.store.protobuf import message_classes

message = message_classes(
    {
        "Space": "planes 1 *Plane",
        "Plane": "id 1 int64, name 2 string, lines 3 *Line, kinds 4 *KindEntry, "
        "stat_names 5 *NameEntry, stats 6 *Stat",
        "Line": "id 1 int64, name 2 string, events 4 *Event",
        "Event": "kind 1 int64, start 2 int64, length 3 int64, stats 4 *Stat",
        "KindEntry": "key 1 int64, kind 2 Kind",
        "Kind": "id 1 int64, name 2 string, short_name 4 string, stats 5 *Stat",
        "NameEntry": "key 1 int64, named 2 Named",
        "Named": "id 1 int64, name 2 string",
        "Stat": "name 1 int64, real 2 double, number 3 uint64, text 5 string",
    }
)
MICROSECOND = 1_000_000
PEAK_FLOPS, PEAK_BYTES = 200e12, 800e9
_STATS = (
    "device_type_string peak_teraflops_per_second peak_hbm_bw_gigabytes_per_second hlo_category "
    "program_id symbol_id flops bytes_accessed source source_stack device_offset_ps "
    "device_duration_ps all_reduce_unique_id"
).split()


class Op(NamedTuple):
    """`body` holds the ops that run inside it, on top of its own `microseconds`."""

    name: str
    microseconds: int
    line: int = 0
    flops: int = 0
    bytes: int = 0
    body: tuple = ()
    program: int = 7


def _add_stats(owner, **values):
    for name, value in values.items():
        field = {float: "real", int: "number", str: "text"}[type(value)]
        owner.stats.add(name=_STATS.index(name) + 1, **{field: value})


def _add_kind(plane, op, id):
    opcode = op.name.partition(".")[0]
    kind = plane.kinds.add(key=id).kind
    kind.id, kind.short_name = id, op.name
    kind.name = f"%{op.name} = bf16[512,512]{{1,0:T(8,128)(2,1)}} {opcode}(bf16[512,512] %p)"
    _add_stats(kind, hlo_category=opcode, program_id=op.program, symbol_id=id)
    _add_stats(kind, flops=op.flops, bytes_accessed=op.bytes)
    if op.line:
        inner = "/opt/venv/lib/python3.11/site-packages/torch/nn/functional.py:40"
        stack = f"/home/dev/project/train.py:{op.line}:0\n{inner}:0"
        _add_stats(kind, source=inner, source_stack=stack)


def profile(*devices, steps=1, has_clock=True):
    """Each device is the list of ops that it runs in a step. Old profiles have no device clock."""
    space = message("Space")()
    for number, ops in enumerate(devices):
        plane = space.planes.add(id=number + 1, name=f"/device:TPU:{number}")
        for id, name in enumerate(_STATS, 1):
            plane.stat_names.add(key=id, named={"id": id, "name": name})
        _add_stats(
            plane,
            device_type_string="TPU v5 Lite",
            peak_teraflops_per_second=PEAK_FLOPS / 1e12,
            peak_hbm_bw_gigabytes_per_second=PEAK_BYTES / 1e9,
        )
        line, ids, now = plane.lines.add(id=3, name="XLA Ops"), {}, MICROSECOND
        for op in ops * steps:
            now = _run(plane, line, ids, op, now)
        odd_kinds = {id for (_, name), id in ids.items() if name.startswith("all-reduce")}
        for event in line.events:
            if has_clock:
                _add_stats(event, device_offset_ps=event.start, device_duration_ps=event.length)
                if event.kind in odd_kinds:
                    _add_stats(event, all_reduce_unique_id=9)
                event.start, event.length = 2 * event.start, 2 * event.length
        # Copies in flight overlap the ops, and are no part of the device's time.
        plane.lines.add(id=4, name="Async XLA Ops").events.add(kind=1, start=1, length=now)
    space.planes.add(name="/host:CPU")
    return space.SerializeToString()


def _run(plane, line, ids, op, start):
    key = op.program, op.name
    if key not in ids:
        ids[key] = len(ids) + 1
        _add_kind(plane, op, ids[key])
    event, now = line.events.add(kind=ids[key], start=start), start
    for inner in op.body:
        now = _run(plane, line, ids, inner, now)
    event.length = now - start + op.microseconds * MICROSECOND
    return start + event.length
