"""`make demo`: captures train.py on the CPU, or reads its recording if torch_xla is missing."""

import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
XLALOG = [sys.executable, "-m", "xlalog"]


def main() -> int:
    if importlib.util.find_spec("torch_xla") is None:
        print(
            "torch_xla is not available here, so this is a recording of examples/train.py.\n",
            flush=True,
        )
        return subprocess.run([*XLALOG, "analyze", HERE / "recording"]).returncode
    print("Capturing examples/train.py with torch_xla on the CPU...\n", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        job = subprocess.run(
            [*XLALOG, "capture", "-o", folder, HERE / "train.py"],
            env=os.environ | {"PJRT_DEVICE": "CPU"},
            capture_output=True,
            text=True,
        )
        if job.returncode:
            print(job.stdout + job.stderr, file=sys.stderr)
            return job.returncode
        return subprocess.run([*XLALOG, "analyze", folder]).returncode


if __name__ == "__main__":
    sys.exit(main())
