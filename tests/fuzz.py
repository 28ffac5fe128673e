"""Mutates fixtures and feeds them to the grammars and the whole pipeline, looking for a traceback.

    python tests/fuzz.py [SECONDS] [SEED]

An input that fails is shrunk and saved in tests/fixtures/regressions, where the tests pick it up.
"""

import hashlib
import random
import sys
import tempfile
import time
import traceback
from pathlib import Path

from support import FIXTURES, PASTES, analyze_text, files_of, paste, section

import xlalog

SAMPLES = [
    *(paste(name).read_bytes() for name in PASTES),
    *(
        data[:30_000]
        for name in (
            "slice-index-2.9-hlo",
            "pad-width-2.9-stablehlo",
            "batch-shape-2.9-dot",
            "dynamo-2.2",
        )
        for data in files_of(name).values()
    ),
    files_of("detection-loss-2.9")["fallbacks.txt"][:5000],
    files_of("loop-count-2.9")["graphs.txt.0"],
]
GRAPHS = [path.read_bytes()[:12_000] for path in sorted((FIXTURES / "forms").iterdir())]
PROTOS = [path.read_bytes() for path in sorted(FIXTURES.glob("formats/capture-1/**/*.pb"))[:2]]
DOCUMENTS = [path.read_bytes() for path in sorted(FIXTURES.glob("formats/capture-1/**/*.json"))]
PIECES = [
    *(bytes([byte]) for byte in b'()[]{}<>",=:%@#?\\ \n\r\0\xff'),
    *(
        b"9" * 30,
        b"9" * 5000,
        b"-1",
        b"1e999",
        b"nan",
        b"\xc2\xb2",
        b"\xd9\xa3",
        b", ROOT=",
        b" at ",
    ),
    *(b", location=", b", scope=", b", metadata={", b"tuple<>", b"()", b"null", b"[]", b"<="),
]


def mutated(data, chance):
    for _ in range(chance.randint(1, 6)):
        at = chance.randrange(len(data) + 1)
        span = chance.choice([0, 1, 1, 2, 10, 200])
        other = chance.randrange(len(data) + 1)
        data = (
            data[:at]
            + chance.choice([b"", chance.choice(PIECES), data[other : other + span]])
            + data[at + span :]
        )
    return data


def candidate(chance):
    kind = chance.random()
    if kind < 0.5:
        # Several near copies of one graph, so that the diff runs on them too.
        graph = chance.choice(GRAPHS)
        bodies = [mutated(graph, chance).decode(errors="replace") for _ in range(4)]
        return "".join(section(body + "\n") for body in bodies).encode()
    return mutated(chance.choice(SAMPLES if kind < 0.85 else PROTOS + DOCUMENTS), chance)


def failure(folder, data):
    """Where an input raises something that is not one of our errors."""
    try:
        report = analyze_text(folder, data)
        report.render(), report.render("json")
    except xlalog.XlalogError:
        pass
    except Exception as error:
        return f"{type(error).__name__} at {traceback.extract_tb(error.__traceback__)[-1][:2]}"
    return None


def shrunk(folder, data, fault):
    lines = data.split(b"\n")
    for size in (64, 16, 4, 1):
        for at in reversed(range(0, len(lines), size)):
            shorter = lines[:at] + lines[at + size :]
            lines = shorter if failure(folder, b"\n".join(shorter)) == fault else lines
    return b"\n".join(lines)


def main(seconds="180", seed="0"):
    chance, end, faults, runs = random.Random(seed), time.monotonic() + float(seconds), set(), 0
    with tempfile.TemporaryDirectory() as name:
        while time.monotonic() < end:
            data, runs = candidate(chance), runs + 1
            if (fault := failure(Path(name), data)) and fault not in faults:
                faults.add(fault)
                data = shrunk(Path(name), data, fault)
                saved = FIXTURES / "regressions" / hashlib.md5(data).hexdigest()[:8]
                saved.write_bytes(data)
                print(f"{saved.name}: {fault}", flush=True)
    print(f"{runs:,} inputs, {len(faults)} faults")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
