"""Runs in the job's interpreter, which need not have xlalog: tries one repro.py after another.

It reads a folder's path from each line of stdin, and answers with an exit status on a line of
stdout. Whatever a try prints goes to stderr. It imports torch_xla once, which costs more than most
compiles, but never starts the runtime: each try is a fork of its own, so none affects the next.
"""

from __future__ import annotations

import contextlib
import faulthandler
import os
import resource
import runpy
import sys
import traceback
from typing import Any

PASSED, FAILED, NOT_RUN = 0, 1, 97
"""Exit statuses of a try. NOT_RUN says that it failed before it came to the graph."""

GRAPH_TEXT = "graph.hlo.txt"
STARTED = "started"
"""A file that a try leaves in its folder once it has the device."""


def _try(script: dict[str, Any], folder: str) -> int:
    status = NOT_RUN
    try:
        script["start_device"]()
        with open(os.path.join(folder, STARTED), "wb"):
            pass
        inputs = script["make_inputs"]()
        if "load_graph" in script:
            text = script["xla_builder"].get_computation_hlo(script["load_graph"]())
            with open(os.path.join(folder, GRAPH_TEXT), "w", encoding="utf-8") as file:
                file.write(text)
        status = FAILED
        script["run"](inputs)
    except Exception:
        traceback.print_exc()
        return status
    return PASSED


def _try_in_a_fork(folder: str) -> int:
    """Its exit status, or minus the signal that ended it."""
    script = runpy.run_path(os.path.join(folder, "repro.py"))
    if child := os.fork():
        status = os.waitpid(child, 0)[1]
        return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    # If a try exhausts the host's memory, the kernel should end it rather than anything else.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")
    status = _try(script, folder)
    sys.stderr.flush()
    os._exit(status)


def main() -> None:
    del sys.path[0]  # This folder's modules must not hide the job's packages.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for line in sys.stdin:
        print(_try_in_a_fork(line.rstrip("\n")), file=answers, flush=True)


if __name__ == "__main__":
    main()
