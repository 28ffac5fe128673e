"""Keeps the text of the user's own files, so that a report can quote lines as they ran."""

from __future__ import annotations

import linecache
import os
import re
import site
import sys
import sysconfig
import tokenize
from collections.abc import Iterator
from types import FrameType, ModuleType

MOST_PER_FILE = 512 * 1024
MOST_IN_ALL = 8 * 1024 * 1024

_CELL = re.compile(r"<ipython-input-|.*[/\\]ipykernel_\d+[/\\]")
_INSTALLED = re.compile(r"[/\\](?:site|dist)-packages[/\\]")
_GENERATED = "_remote_module_non_scriptable.py"  # torch writes this to a temporary folder.
_XLALOG = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


def library_paths() -> list[str]:
    """Where this interpreter keeps the standard library and installed packages."""
    paths = sysconfig.get_paths()
    found = [paths[key] for key in ("stdlib", "platstdlib", "purelib", "platlib")]
    found += site.getsitepackages() if hasattr(site, "getsitepackages") else []
    found += [entry for entry in sys.path if _INSTALLED.search(f"{entry}/")]
    for package in ("torch", "torch_xla"):  # These may be source checkouts.
        file = _file_of(sys.modules.get(package))
        if file and not _INSTALLED.search(file):
            found.append(os.path.dirname(file))
    return list(dict.fromkeys(map(str, found)))


class Sources:
    """Each file is read once, when first seen: it may be edited while the job runs."""

    def __init__(self) -> None:
        self.files: dict[str, str] = {}
        self._seen: set[str] = set()
        self._size = 0
        self._module_count = 0
        self._libraries = tuple(os.path.join(path, "") for path in [*library_paths(), _XLALOG])
        self._project = os.path.join(os.getcwd(), "")

    def gather(self, frame: FrameType | None = None) -> bool:
        """Read what is new among modules, notebook cells and this stack. Was anything added?"""
        before = len(self.files)
        for path in self._candidates(frame):
            if path not in self._seen:
                self._seen.add(path)
                self._add(path)
        return len(self.files) > before

    def _candidates(self, frame: FrameType | None) -> Iterator[str]:
        while frame is not None:
            yield frame.f_code.co_filename
            frame = frame.f_back
        yield from filter(_CELL.match, map(str, list(linecache.cache)))
        if len(sys.modules) != self._module_count:
            self._module_count = len(sys.modules)
            yield from filter(None, map(_file_of, list(sys.modules.values())))

    def _is_library(self, path: str) -> bool:
        return (
            path.startswith(("<", *self._libraries))
            or path.endswith(_GENERATED)
            or _INSTALLED.search(path) is not None
        )

    def _add(self, path: str) -> None:
        text = ""
        if _CELL.match(path):
            text = "".join(linecache.getlines(path))
        elif not self._is_library(path):
            text = _read(path)
        # A large library checkout must not use up the room before the project's files load.
        is_near = path.startswith(self._project) or not os.path.isabs(path) or _CELL.match(path)
        room = (MOST_IN_ALL if is_near else MOST_IN_ALL // 2) - self._size
        if 0 < len(text) <= min(room, MOST_PER_FILE):
            self.files[path] = text
            self._size += len(text)


def _file_of(module: object) -> str | None:
    # Ordinary attribute access would make a lazy module load.
    if not issubclass(type(module), ModuleType):
        return None
    file = object.__getattribute__(module, "__dict__").get("__file__")
    return file if isinstance(file, str) and file.endswith(".py") else None


def _read(path: str) -> str:
    if not os.path.isfile(path):  # Opening a named pipe would block.
        return ""
    try:
        with tokenize.open(path) as file:
            return file.read(MOST_PER_FILE + 1)
    except (OSError, SyntaxError, ValueError):
        return ""
