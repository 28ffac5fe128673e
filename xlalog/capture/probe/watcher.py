"""What a module in `watchers` is. Adding one touches no list."""

from __future__ import annotations

import importlib
import json
import os
import pkgutil
from types import FrameType
from typing import Any, NamedTuple

from . import watchers
from .files import write_bytes
from .runtime import Runtime
from .switches import Settings


class Process(NamedTuple):
    """The process being recorded. `folder` is its own, inside the capture.

    `upload_lines` grows: the (file, line) of each frame of the user's under which data was seen to
    go to the device. `uploaders` has only the frames that made the call, a library's too.
    """

    folder: str
    settings: Settings
    runtime: Runtime
    torch_xla: Any
    upload_lines: set[tuple[str, int]]
    uploaders: set[tuple[str, str, int]]


class Watcher:
    """Records one subject, from just after `import torch_xla`.

    The session never calls two of these methods at once, and each call is `shielded`. So must be
    any hook that a watcher installs. A forked child that may use the device gets new watchers.
    """

    name = ""
    """Its facts go to `NAME.json`, whose format `xlalog-NAME` is spelled out in `store/keys`."""

    needs_every_sync = False
    """Otherwise, once a job under `--light` has settled, `at_sync` is called only at a sync that
    follows a compilation, and ten times a second at most. The last sync may then be told late, with
    no caller."""

    def __init__(self, process: Process) -> None:
        self.process = process
        self._text_saved = ""

    def at_sync(self, count: int, caller: FrameType | None) -> None:
        """On the thread that synced, after the graph was started. The job waits for this."""

    def each_second(self) -> None:
        """On the probe's own thread."""

    def after_cell(self) -> None:
        """When a notebook's cell has run. The job may now stand idle for any time."""

    def in_forked_child(self) -> None:
        """In the child, just after a fork. No other method is called on this object there."""

    def at_exit(self) -> None:
        """After the device has finished."""

    def after_counts(self) -> None:
        """After the closing metrics are written, so work done here is in no count."""

    def facts(self) -> dict[str, object] | None:
        """JSON for the file, or None to leave it. Asked each second and at the end."""
        return None

    def save(self) -> None:
        if (facts := self.facts()) is not None:
            text = json.dumps({"format": f"xlalog-{self.name}", **facts}, separators=(",", ":"))
            if text != self._text_saved:
                write_bytes(os.path.join(self.process.folder, f"{self.name}.json"), text.encode())
                self._text_saved = text


def watcher_classes() -> list[type[Watcher]]:
    names = (f"{watchers.__name__}.{one.name}" for one in pkgutil.iter_modules(watchers.__path__))
    return [importlib.import_module(name).WATCHER for name in names]
