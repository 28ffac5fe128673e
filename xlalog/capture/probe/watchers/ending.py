"""Records how the process ends, which neither its console nor its shell's status may show.

No hook is installed. Python leaves an exception that nothing caught in `sys.last_value`. It
keeps no trace of `sys.exit(1)`, so the C library writes the status down as the process leaves.
"""

from __future__ import annotations

import ctypes
import linecache
import os
import re
import sys
import traceback
from collections.abc import Iterator
from types import FrameType, TracebackType
from typing import Any

from ..files import FAULT_FILE, STATUS_FILE
from ..objects import attribute, is_tensor
from ..stacks import frame_json
from ..watcher import Process, Watcher

_ENTRY_POINTS = ("<module>", "_run_module_as_main")
_NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*")
_MOST_FRAMES = 30
_MOST_ITEMS = 8


class EndingWatcher(Watcher):
    name = "ending"

    def __init__(self, process: Process) -> None:
        super().__init__(process)
        self._ending: dict[str, object] = {"finished": False, "raised": False, "tensors": []}
        self.save()  # The process may be killed before the probe's thread first asks.
        self._status_file = _write_status_at_exit(os.path.join(process.folder, STATUS_FILE))

    def in_forked_child(self) -> None:
        """A child inherits the exit handler, and must not speak for its parent."""
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), self._status_file, inheritable=False)

    def each_second(self) -> None:
        """A process may hang on its way out, and never reach `at_exit`."""
        if not self._ending["raised"] and (error := _uncaught_error()) is not None:
            self._ending["raised"] = True
            lines = traceback.format_exception(type(error), error, error.__traceback__)
            path = os.path.join(self.process.folder, FAULT_FILE)
            with open(path, "a", encoding="utf-8", errors="replace") as file:
                file.writelines(lines)
            self._ending["tensors"] = list(_named_tensors(error.__traceback__))

    def at_exit(self) -> None:
        self._ending["finished"] = True
        self.each_second()

    def facts(self) -> dict[str, object] | None:
        return self._ending


def _write_status_at_exit(path: str) -> int:
    """Returns the file's descriptor.

    Python is gone by then, so the handler has to be C. `on_exit(f, x)` calls `f(status, x)`, which
    are just the arguments of `fputc`.
    """
    descriptor = os.open(path, os.O_CREAT | os.O_WRONLY, 0o666)
    libc = ctypes.CDLL(None)
    libc.fdopen.restype = ctypes.c_void_p
    if stream := libc.fdopen(descriptor, b"w"):
        libc.on_exit(libc.fputc, ctypes.c_void_p(stream))
    return descriptor


def _uncaught_error() -> Exception | None:
    """A prompt, a notebook and pytest set `sys.last_value` too, for errors that they survive."""
    error = getattr(sys, "last_value", None)
    if not isinstance(error, Exception) or hasattr(sys, "ps1") or not error.__traceback__:
        return None
    return error if error.__traceback__.tb_frame.f_code.co_name in _ENTRY_POINTS else None


def _named_tensors(tail: TracebackType | None) -> Iterator[dict[str, object]]:
    """The dtype, shape and device of those that a traceback's lines name. No value is read."""
    for frame, line in list(traceback.walk_tb(tail))[-_MOST_FRAMES:]:
        place = frame_json(frame.f_code.co_name, frame.f_code.co_filename, line)
        for name, tensor in dict(_tensors_in(frame, line)).items():
            if all(isinstance(size, int) for size in tensor.shape):
                dtype, device = str(tensor.dtype).replace("torch.", ""), str(tensor.device)
                found = {"dtype": dtype, "shape": list(tensor.shape), "device": device}
                yield {"frame": place, "name": name, **found}


def _tensors_in(frame: FrameType, line: int) -> Iterator[tuple[str, Any]]:
    text = linecache.getline(frame.f_code.co_filename, line or 0).partition("#")[0]
    target, assigns, expression = text.partition(" = ")
    for dotted in _NAME.findall(expression if assigns else target):
        name, *attributes = dotted.split(".")
        value = frame.f_locals.get(name)
        for inner in attributes:
            if not is_tensor(value):
                name, value = f"{name}.{inner}", attribute(value, inner)
        items = list(value.items())[:_MOST_ITEMS] if type(value) is dict else []
        named: list[tuple[str, Any]] = [(name, value)]
        named += [(f"{name}[{key!r}]", item) for key, item in items if type(key) is str]
        yield from (pair for pair in named if is_tensor(pair[1]) and not pair[1].is_nested)


WATCHER = EndingWatcher
