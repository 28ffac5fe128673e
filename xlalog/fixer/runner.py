"""Captures one trial. It is a process of its own, since a capture takes over signals and output.

python -m xlalog.fixer.runner FOLDER STEPS COMMAND...
"""

from __future__ import annotations

import ctypes
import os
import signal
import sys
from pathlib import Path

from xlalog.capture.supervisor import capture
from xlalog.model.errors import XlalogError

_SET_PARENT_DEATH_SIGNAL = 1


def main(folder: str, steps: str, *command: str) -> None:
    # If xlalog is killed, so are we, and the capture's guard then ends the job.
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    os.chdir(os.environ["PWD"])
    paths = (str(Path(__file__).with_name("boot")), os.environ.pop("XLALOG_PYTHONPATH"))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    try:
        capture(command, Path(folder), say=lambda _: None, steps=int(steps) or None, results=True)
    except XlalogError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
