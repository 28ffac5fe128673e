"""Reads each op's own time out of a profile.

A profile has a plane for each device and one for the host, and a plane has lines of events. A
TPU's ops are the line "XLA Ops" of its plane. On the CPU backend they are events of the host's
threads. The plane "/host:metadata" holds the compiled graphs.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from xlalog.model.device_time import Chip, Profile, ProfiledOp
from xlalog.model.errors import InputError
from xlalog.model.graph import Frame, Stack
from xlalog.model.patterns import regex
from xlalog.read.records import ProfileFile
from xlalog.store.hlo_schema import text_of
from xlalog.store.xplane_schema import message_class

_PROGRAM_ID = regex(r"\((\d{1,20})\)$")
_SOURCE_LINE = regex(r"^(.+?):(\d{1,9})(?::-?\d+)?$", re.MULTILINE)
_MAIN_MEMORY = 1
_PICOSECOND = 1e-12


def read(data: bytes) -> ProfileFile:
    from google.protobuf.message import DecodeError

    try:
        return _read(data)
    except (DecodeError, OverflowError):
        raise InputError("it is a cut-off or damaged profile, or not a profile") from None


def _read(data: bytes) -> ProfileFile:
    ops: list[ProfiledOp] = []
    protos: dict[str, bytes] = {}
    devices, chip, hosts = 0, None, []
    for raw in message_class("Space").FromString(data).planes:
        plane = _Plane(raw)
        if plane.name == b"/host:metadata":
            protos.update(_protos(plane))
        elif plane.name.startswith(b"/host:"):
            hosts.append(plane)
        elif found := list(_device_ops(plane)):
            ops += found
            devices, chip = devices + 1, chip or _chip(plane)
    ops = ops or [op for plane in hosts for op in _host_ops(plane)]
    if not ops:
        raise InputError(
            "the profile holds no op of a device. Call xm.wait_device_ops() before stopping it, "
            "since the host runs ahead, or use `xlalog capture --profile`"
        )
    used = {op.program for op in ops}
    kept = {program: proto for program, proto in protos.items() if program in used}
    return ProfileFile(Profile(tuple(ops), devices or None, chip), kept)


class _Plane:
    def __init__(self, raw: bytes) -> None:
        self.message = message_class("Plane").FromString(raw)
        self.name: bytes = self.message.name
        self.words = {one.id: one.named.name for one in self.message.stat_names}

    def stats(self, owner: Any) -> dict[bytes, Any]:
        """The stats of a plane, an event or a kind of event, by name."""
        return {self.words.get(stat.name, b""): stat for stat in owner.stats}

    def text(self, stat: Any) -> str:
        return text_of(stat.text or self.words.get(stat.shared_text, b"")) if stat else ""


def _number(stat: Any) -> float:
    value = (stat.real or stat.unsigned or stat.signed) if stat else 0
    return value if 0 < value < 1e20 else 0


def _program(stat: Any) -> str | None:
    return str((stat.unsigned or stat.signed) % 2**64) if stat else None


def _protos(plane: _Plane) -> Iterator[tuple[str, bytes]]:
    """By the id of the program, which follows its name: `SyncTensorsGraph.47(3)`."""
    for entry in plane.message.kinds:
        proto = plane.stats(entry.kind).get(b"Hlo Proto")
        if proto and (id := _PROGRAM_ID.search(text_of(entry.kind.name))):
            yield id[1], proto.data


def _chip(plane: _Plane) -> Chip | None:
    stats = plane.stats(plane.message)
    flops = _number(stats.get(b"peak_teraflops_per_second")) * 1e12
    bandwidth = _number(stats.get(b"peak_hbm_bw_gigabytes_per_second")) * 1e9
    name = plane.text(stats.get(b"device_type_string"))
    return Chip(name, flops, bandwidth) if flops and bandwidth else None


def _device_ops(plane: _Plane) -> Iterator[ProfiledOp]:
    from xlalog.read.profile.spans import device_spans, totals  # numpy is slow to import.

    kinds = {entry.id: entry.kind for entry in plane.message.kinds}
    ids = {word: id for id, word in plane.words.items()}
    clock = ids.get(b"device_offset_ps"), ids.get(b"device_duration_ps")
    for raw in plane.message.lines:
        if message_class("LineName").FromString(raw).name != b"XLA Ops":
            continue
        for total in totals(device_spans(raw, clock)):
            kind = kinds.get(total.kind) or message_class("Kind")(name=b"unnamed")
            stats = plane.stats(kind)
            # A loop's FLOPs and bytes are those of its body, whose ops are there themselves.
            times = 0 if total.calls else total.runs
            # The long name is the instruction's text: `%fusion.3 = bf16[8] fusion(...)`.
            name = kind.name.partition(b" = ")[0].lstrip(b"%") or kind.short_name
            yield ProfiledOp(
                text_of(name),
                plane.text(stats.get(b"hlo_category")),
                _program(stats.get(b"program_id")),
                total.picoseconds * _PICOSECOND,
                times * _number(stats.get(b"flops")),
                times * _main_memory_bytes(stats),
                _frames(plane.text(stats.get(b"source")), plane.text(stats.get(b"source_stack"))),
            )


def _main_memory_bytes(stats: dict[bytes, Any]) -> float:
    if not (breakdown := stats.get(b"memory_access_breakdown")):
        return _number(stats.get(b"bytes_accessed"))
    accesses = message_class("Accesses").FromString(breakdown.data).each
    return float(sum(one.bytes for one in accesses if one.space == _MAIN_MEMORY))


def _frames(innermost: str, stack: str) -> Stack:
    """Each line is `file:line:column`. Releases differ in which end of the stack comes first."""
    first, frames = (
        tuple(Frame("", file, int(line)) for file, line in _SOURCE_LINE.findall(text[:100_000]))
        for text in (innermost, stack)
    )
    return frames[::-1] if first and frames[-1:] == first else frames or first


def _host_ops(plane: _Plane) -> Iterator[ProfiledOp]:
    from xlalog.read.profile.spans import Spans, totals

    ids: dict[tuple[str, str | None], int] = {}
    seconds: dict[int, float] = defaultdict(float)
    for raw in plane.message.lines:
        rows = []
        for event in message_class("Line").FromString(raw).events:
            if b"hlo_op" in (stats := plane.stats(event)):
                op = plane.text(stats[b"hlo_op"]), _program(stats.get(b"program_id"))
                rows.append((ids.setdefault(op, len(ids)), event.start, event.picoseconds))
        for total in totals(Spans.of(rows)):
            seconds[total.kind] += total.picoseconds * _PICOSECOND
    for (name, program), id in ids.items():
        yield ProfiledOp(name, "", program, seconds[id])
