"""Large inputs with known answers, grown from the recorded runs in tests/fixtures."""

from __future__ import annotations

import hashlib
import itertools
import lzma
import random
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RUNS = ROOT / "tests/fixtures/runs"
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


def storm(step: bytes | None = None) -> Iterator[bytes]:
    """A new sequence length, and so a new graph, in every step. The recorded one was 47."""
    sizes = re.compile(rb"(?<=[\[,])(47|188)(?=[,\]])|\b([0-9a-f]{28,32})\b")
    pieces = sizes.split(step or _bert_step())
    for length in itertools.count(1001):
        new = {b"47": b"%d" % length, b"188": b"%d" % (4 * length), None: b""}
        parts = pieces.copy()
        parts[1::3] = [new[size] for size in pieces[1::3]]
        parts[2::3] = [
            hashlib.md5(b"%d" % length + old).hexdigest().encode() if old else b""
            for old in pieces[2::3]
        ]
        yield b"".join(parts)


def storm_with_a_second_cause() -> Iterator[bytes]:
    """The storm, but for twelve steps in its middle a loop grows instead. No sample finds them."""
    steps = storm()
    yield from itertools.islice(steps, 200)
    step = next(steps)
    first = step.count(b"\n  %")
    for rounds in range(13):
        added = b"".join(
            b"  %%%d = f32[] aten::neg(%%%d), location=main@train.py:99\n" % (node, node - 1)
            for node in range(first, first + rounds)
        )
        grown = step.replace(b"\n}\n", b"\n%b}\n" % added)
        yield re.sub(rb"(?<=Graph Hash: )\w\w", b"%02d" % (rounds + 10), grown)
    yield from steps


def deep_step(nodes: int) -> bytes:
    """The recorded step with its nodes repeated, as more layers would, up to about `nodes`."""
    head, body, tail = re.split(rb"(?<=IR \{\n)|(?<=\n)(?=\}\n)", _bert_step())
    each = body.count(b"\n")
    pieces = re.split(rb"(?<=%)(\d+)", re.sub(rb", ROOT=\d+", b"", body))
    copies = [body]
    for first in range(each, nodes, each):
        parts = pieces.copy()
        parts[1::2] = [b"%d" % (int(number) + first) for number in pieces[1::2]]
        copies.append(re.sub(rb"(scope=[\w:]+\.)", rb"\g<1>%d" % (first // each), b"".join(parts)))
    return head + b"".join(copies) + tail


def log() -> Iterator[bytes]:
    """Execution Analysis blocks and nothing else."""
    lines = (RUNS / "bert-padding-2.9/logs/analysis.log").read_bytes().splitlines(keepends=True)
    runs = itertools.groupby(lines, lambda line: line.startswith(b"Execution Analysis"))
    return itertools.cycle([b"\n" + b"".join(block) for wanted, block in runs if wanted])


def _own_lines(step: int, draw: random.Random) -> Iterator[str]:
    for n in range(25):
        done = draw.randrange(80)
        bar = ("█" * (done // 8) + " ▏▎▍▌▋▊▉"[done % 8]).ljust(10)
        clock = f"2026-03-01 12:{step % 60:02}:{n:02},{draw.randrange(1000):03}"
        yield (
            f"\rEpoch {step // 999}: {done * 100 // 80:3}%|{bar}| {step}/9999999 "
            f"[{step // 60 % 60:02}:{n:02}<10:11, {draw.uniform(1, 20):5.2f}it/s]"
        )
        yield f"{{'loss': {draw.random()}, 'lr': {draw.random() / 1e4}, 'epoch': {step / 999:.2f}}}"
        yield f"{clock} - trainer - INFO - step {step}: grad_norm = {draw.gauss(0, 3):.4f}"
        yield f"{clock} - data - INFO - read gs://corpus/en/part-{draw.randrange(9999):05}.parquet"


def chatter() -> Iterator[bytes]:
    """One block for each hundred lines of progress bars and logging, whose numbers all vary."""
    draw = random.Random(0)
    for step, block in enumerate(log()):
        yield block + "".join(f"{line}\n" for line in _own_lines(step, draw)).encode()


def prose() -> Iterator[bytes]:
    """The same with a hundred lines of generated text, of which no two are alike."""
    draw = random.Random(0)
    words = re.findall(r"\b[a-z]+\b[,.]?", (ROOT / "README.md").read_text(encoding="utf-8"))
    for block in log():
        lines = (f"Sample: {' '.join(draw.choices(words, k=15))}\n" for _ in range(100))
        yield block + "".join(lines).encode()


def metrics() -> Iterator[bytes]:
    """A full report for each step. Counts rise, and every rate and percentile moves."""
    text = (RUNS / "bert-padding-2.9/logs/metrics.txt").read_text()
    report = text[text.rindex("[MetricsData") :].replace("{", "{{").replace("}", "}}")
    steps = r"(step=|Metric: ExecuteTime\n  TotalSamples: |Counter: MarkStep\n  Value: )\d+"
    template = re.sub(steps, r"\1{0}", report)
    template = re.sub(r"(xla::\w+\n  Value: )\d+", r"\1{1}", template)
    template = re.sub(r"(?<=  Rate: )[\d.]+", "{2:g}", template)
    template = re.sub(r"\d{3}(?=us)", "{3:03}", template)
    draw = random.Random(0)
    for step in itertools.count(1):
        yield template.format(step, 73 * step, draw.uniform(0.1, 99), draw.randrange(1000)).encode()


def stamped(records: Iterable[bytes], ranks: int = 4) -> Iterator[bytes]:
    """With a timestamp and a rank on every line. The ranks take turns, a record each."""
    for number, record in enumerate(records):
        clock = number // 6000 % 60, number // 100 % 60
        yield b"".join(
            b"2025-01-09T05:%02d:%02d.%06dZ [rank%d]: %b\n"
            % (*clock, at * 7919, number % ranks, line)
            for at, line in enumerate(record[:-1].split(b"\n"))
        )


def on_four_ranks(records: Iterable[bytes]) -> Iterator[bytes]:
    return stamped(record for record in records for _ in range(4))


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
