"""Records how the process ends, which neither its console nor its shell's status may show.

No hook is installed. Python leaves an exception that nothing caught in `sys.last_value`. It
keeps no trace of `sys.exit(1)`, so the C library writes the status down as the process leaves.
"""

from __future__ import annotations

import ctypes
import os
import sys
import traceback

from ..files import FAULT_FILE, STATUS_FILE, write_json
from ..traceback_tensors import named_tensors
from ..watcher import Process, Watcher

_ENTRY_POINTS = ("<module>", "_run_module_as_main")


class EndingWatcher(Watcher):
    name = "ending"

    def __init__(self, process: Process) -> None:
        super().__init__(process)
        self._ending: dict[str, object] = {
            "finished": False,
            "raised": False,
            "tensors": [],
            "status": None,
        }
        self._saved = dict(self._ending)
        # At once, since the process may be killed before the probe's thread first asks for facts.
        path = os.path.join(process.folder, f"{self.name}.json")
        write_json(path, {"format": f"xlalog-{self.name}", **self._ending})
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
            self._ending["tensors"] = named_tensors(error.__traceback__)

    def at_exit(self) -> None:
        self._ending["finished"] = True
        self.each_second()

    def facts(self) -> dict[str, object] | None:
        if self._ending == self._saved:
            return None
        self._saved = dict(self._ending)
        return dict(self._ending)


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


WATCHER = EndingWatcher
