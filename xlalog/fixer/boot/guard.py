"""Inside a trial: keeps the job from writing to the user's files through the scratch copy's links.

It runs in the job's interpreter, on the standard library of Python 3.8.
"""

from __future__ import annotations

import errno
import os
import shutil
import sys
import threading
from typing import Any

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# Audit events, with the positions of each path that they change and of its `dir_fd`.
_CHANGES_A_NAME = {
    "os.mkdir": [(0, 2)],
    "os.remove": [(0, 1)],
    "os.rmdir": [(0, 1)],
    "os.rename": [(0, 2), (1, 3)],
    "os.link": [(1, 3)],
    "os.symlink": [(1, 2)],
}
_CHANGES_A_FILE = {"os.truncate", "os.chmod", "os.chown", "os.utime", "sqlite3.connect"}


class Guard:
    """`root` holds the scratch copy, and `project` is the real folder that it stands in for."""

    def __init__(self, root: str, project: str) -> None:
        self._root = root
        self._project = project
        self._busy = threading.local()

    def install(self) -> None:
        sys.addaudithook(self._audit)

    def watch_torch_save(self, torch: Any) -> None:
        """`torch.save` opens its file in C++, where no audit event is raised."""
        before_writing = self._before

        class PyTorchFileWriter(torch._C.PyTorchFileWriter):  # type: ignore[misc]
            def __init__(self, file: Any, *options: Any) -> None:
                before_writing(file, keeps_content=False)
                super().__init__(file, *options)

        torch._C.PyTorchFileWriter = PyTorchFileWriter

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "os.mkdir" and arguments[2] < 0 and os.path.isdir(arguments[0]):
            return  # It will fail, as `makedirs(exist_ok=True)` expects.
        if event == "open":
            if arguments[2] & _WRITING:
                self._before(arguments[0], keeps_content=not arguments[2] & os.O_TRUNC)
        elif event in _CHANGES_A_NAME:
            for path, folder in _CHANGES_A_NAME[event]:
                self._before(arguments[path], arguments[folder], only_the_name=True)
        elif event in _CHANGES_A_FILE:
            self._before(arguments[0])
        elif event == "shutil.rmtree":  # It refuses a link.
            self._before(arguments[0], keeps_content=False)

    def _before(
        self, path: Any, dir_fd: int = -1, only_the_name: bool = False, keeps_content: bool = True
    ) -> None:
        if not isinstance(path, (str, bytes, os.PathLike)) or getattr(self._busy, "now", False):
            return
        self._busy.now = True
        try:
            start = os.readlink(f"/proc/self/fd/{dir_fd}") if dir_fd >= 0 else os.getcwd()
            whole = os.path.abspath(os.path.join(start, os.fsdecode(path)))
            changed = os.path.dirname(whole) if only_the_name else whole
            # Python's cache of compiled modules is not the job's doing, and harms nothing.
            if "__pycache__" in whole.split(os.sep):
                return
            if _is_in(changed, self._root):
                self._make_our_own(changed, keeps_content)
            elif self._is_the_users(changed):
                message = "xlalog fix keeps the job from changing the real working directory"
                raise PermissionError(errno.EACCES, message, whole)
        finally:
            self._busy.now = False

    def _is_the_users(self, path: str) -> bool:
        real = os.path.realpath(path)
        return _is_in(real, self._project) and not _is_in(real, os.path.dirname(self._root))

    def _make_our_own(self, path: str, keeps_content: bool) -> None:
        """Replace each link out of the copy, on the way to `path`, by a folder or file of ours."""
        at = self._root
        for part in os.path.relpath(path, self._root).split(os.sep):
            at = os.path.join(at, part)
            real = os.path.realpath(at)
            if not os.path.islink(at) or _is_in(real, self._root):
                continue
            os.unlink(at)
            if os.path.isdir(real):
                os.makedirs(at, exist_ok=True)
                for name in os.listdir(real):
                    os.symlink(os.path.join(real, name), os.path.join(at, name))
            elif keeps_content and os.path.isfile(real):
                shutil.copy2(real, at)


def _is_in(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder.rstrip(os.sep) + os.sep)
