"""Large inputs with known answers, grown from the recorded runs in tests/fixtures."""

from __future__ import annotations

import hashlib
import itertools
import lzma
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

RUNS = Path(__file__).resolve().parent.parent / "tests/fixtures/runs"
TAG = b"[ScheduleSyncTensorsGraph]\n"


def _largest_section(dump: bytes) -> bytes:
    return TAG + max(dump.split(TAG), key=len)


def _bert_step() -> bytes:
    packed = (RUNS / "bert-padding-2.9/logs/graphs.txt.0.xz").read_bytes()
    return _largest_section(lzma.decompress(packed))


def steady() -> Iterator[bytes]:
    """One step again and again, with its scope counters drifting."""
    pieces = _bert_step().split(b"scope=aten::mul.")
    return ((b"scope=aten::mul.%d" % step).join(pieces) for step in itertools.count(1))


def steady_hlo() -> Iterator[bytes]:
    """The same in HLO, with a small graph's instructions repeated up to a real step's size."""
    section = _largest_section((RUNS / "batch-shape-2.9-hlo/logs/graphs.txt.0").read_bytes())
    head, entry, rest = re.split(rb"(\nENTRY .*\n)", section)
    body = rest[: rest.index(b"  ROOT ")]
    copies = [re.sub(rb"(%[\w-]+\.)", rb"\g<1>%d0" % copy, body) for copy in range(1, 20)]
    return itertools.repeat(head + entry + b"".join(copies) + rest)


def storm() -> Iterator[bytes]:
    """A new sequence length, and so a new graph, in every step. The recorded one was 47."""
    sizes = re.compile(rb"(?<=[\[,])(47|188)(?=[,\]])|\b([0-9a-f]{28,32})\b")
    pieces = sizes.split(_bert_step())
    for length in itertools.count(1001):
        new = {b"47": b"%d" % length, b"188": b"%d" % (4 * length), None: b""}
        parts = pieces.copy()
        parts[1::3] = [new[size] for size in pieces[1::3]]
        parts[2::3] = [
            hashlib.md5(b"%d" % length + old).hexdigest().encode() if old else b""
            for old in pieces[2::3]
        ]
        yield b"".join(parts)


def log() -> Iterator[bytes]:
    """Execution Analysis blocks and nothing else."""
    lines = (RUNS / "bert-padding-2.9/logs/analysis.log").read_bytes().splitlines(keepends=True)
    runs = itertools.groupby(lines, lambda line: line.startswith(b"Execution Analysis"))
    return itertools.cycle([b"\n" + b"".join(block) for wanted, block in runs if wanted])


def prefixed(records: Iterable[bytes]) -> Iterator[bytes]:
    """Each record from four ranks in turn, with a timestamp and a rank on every line."""
    for number, record in enumerate(record for record in records for _ in range(4)):
        clock = number // 6000 % 60, number // 100 % 60, number * 7919 % 10**6
        prefix = b"2025-01-09T05:%02d:%02d.%06dZ [rank%d]: " % (*clock, number % 4)
        yield prefix + record[:-1].replace(b"\n", b"\n" + prefix) + b"\n"


def two_huge_graphs(nodes: int) -> Iterator[bytes]:
    """Hashes `a` and `b`. The second has another input shape, and one more op halfway."""
    for name, rows in ((b"a", 4), (b"b", 5)):
        shape = b"f32[%d,8]{1,0}" % rows
        lines = [b"  %%0 = %b xla::device_data(), location=main@train.py:1" % shape]
        for index in range(1, nodes + rows - 4):
            step = index - (rows == 5 and index > nodes // 2)
            call = b"%b(%%%d, %%%d)" % (
                (b"add", b"mul", b"sub")[step % 3],
                index - 1,
                max(0, index - 2),
            )
            if rows == 5 and index == nodes // 2:
                call = b"tanh(%%%d)" % (index - 1)
            place = b"location=main@train.py:%d, xla_shape=%b" % (step % 200 + 2, shape)
            lines.append(b"  %%%d = %b aten::%b, %b" % (index, shape, call, place))
        yield (
            b"%bTensorsGraphInfo:\n  main (train.py:9)\n\nRoot Hashes: (%b)\n\n## BEGIN_GRAPH\n"
            b"IR {\n%b, ROOT=0\n}\n\nGraph Hash: %b\n\n## END_GRAPH\n\n"
        ) % (TAG, name, b"\n".join(lines), name)


def write(path: Path, records: Iterable[bytes], megabytes: float = float("inf")) -> int:
    """Write whole records up to about that size. Returns how many."""
    count = 0
    with path.open("wb") as file:
        for count, record in enumerate(records, 1):  # noqa: B007
            file.write(record)
            if file.tell() >= megabytes * 1e6:
                break
    return count
