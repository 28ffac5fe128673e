"""Finds the slow line of a dataset that runs in a DataLoader's worker processes.

Each worker samples itself for a while and leaves a small file in its parent's folder. A worker of
the next epoch takes the same name.
"""

from __future__ import annotations

import _thread
import contextlib
import glob
import json
import os
import sys
import time

from ...files import write_json
from ...stacks import stack_of
from .ledger import Key
from .places import WORKERS, shown

_PERIOD = 0.02
_SAMPLES = 1000
_SAMPLES_PER_SAVE = 10
_SECONDS_TO_START = 60


def watch_if_worker(capture: str, main_thread: int) -> None:
    """Call this in a new child process. It does nothing unless that becomes a worker."""
    if "torch.utils.data" in sys.modules:
        _thread.start_new_thread(_watch, (capture, main_thread))


def _watch(capture: str, main_thread: int) -> None:
    with contextlib.suppress(Exception):
        for _ in range(int(_SECONDS_TO_START / (5 * _PERIOD))):
            time.sleep(5 * _PERIOD)
            if worker := sys.modules["torch.utils.data"].get_worker_info():
                parents = os.path.join(glob.escape(capture), "processes", f"*-{os.getppid()}")
                for folder in glob.glob(parents)[:1]:
                    _sample(os.path.join(folder, f".worker-{worker.id}"), main_thread)
                return


def _sample(path: str, main_thread: int) -> None:
    seconds: dict[object, float] = {}
    before = time.monotonic()
    for count in range(1, _SAMPLES + 1):
        time.sleep(_PERIOD)
        stack, now = stack_of(main_thread), time.monotonic()
        # A forked worker's stack goes on into the frames that its parent had.
        inside = next((at for at, call in enumerate(stack) if call[0].co_name == "_worker_loop"), 0)
        if frames := shown(stack[:inside]):
            seconds[frames] = seconds.get(frames, 0) + now - before
        before = now
        if seconds and count % _SAMPLES_PER_SAVE == 0:
            write_json(path, list(seconds.items()), indent=None)


def seconds_in_workers(folder: str) -> dict[Key, float]:
    """What the workers of the process with this folder have sampled."""
    seconds: dict[Key, float] = {}
    for path in glob.glob(os.path.join(glob.escape(folder), ".worker-*")):
        with contextlib.suppress(OSError, ValueError), open(path, encoding="ascii") as file:
            for frames, took in json.load(file):
                key = tuple(map(tuple, frames)), WORKERS
                seconds[key] = seconds.get(key, 0) + took
    return seconds
