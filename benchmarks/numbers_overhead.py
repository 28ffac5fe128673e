"""What `--numbers` adds to a step of the default capture, and whether its memory stays flat."""

import argparse
import re
import sys
import tempfile
from pathlib import Path

from capture_overhead import IMPORTS, LOOP, TRANSFORMER, captured, ratio, take_turns

TARGET = 3
GROWTH_TARGET = 1.1
STEPS_PER_TURN = 2

PEAK = """
import atexit, resource
peaks, plain_step = [], step
atexit.register(lambda: print("peaks", peaks[len(peaks) // 2], peaks[-1], file=sys.stderr))


def step():
    plain_step()
    peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=9, help="timed turns (default: 9)")
    turns = parser.parse_args().turns
    with tempfile.TemporaryDirectory() as scratch:
        script = Path(scratch, "train.py")
        script.write_text(IMPORTS + TRANSFORMER + PEAK + LOOP)
        flags = {"default": [], "checked": ["--numbers"]}
        arms = {name: captured(script, name, flags[name], STEPS_PER_TURN) for name in flags}
        take_turns(arms, turns)
        peaks = re.search(r"peaks (\d+) (\d+)", Path(scratch, "checked.stderr").read_text())
    assert peaks
    targets = [
        ("a step under --numbers against default", ratio(arms["checked"], arms["default"]), TARGET),
        (
            "its peak memory at the end against half way",
            int(peaks[2]) / int(peaks[1]),
            GROWTH_TARGET,
        ),
    ]
    for name, value, most in targets:
        print(f"{name}: {value:.2f} (at most {most}: {'met' if value <= most else 'MISSED'})")
    return int(any(value > most for _, value, most in targets))


if __name__ == "__main__":
    sys.exit(main())
