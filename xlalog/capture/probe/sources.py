"""Keeps the text of the user's own files, so that a report can quote lines as they ran."""

from __future__ import annotations

import ast
import functools
import linecache
import os
import re
import site
import sys
import sysconfig
import tokenize
from collections.abc import Iterator
from types import FrameType, ModuleType

from ...model import paths
from .objects import stored_attributes

MOST_PER_FILE = 512 * 1024
MOST_IN_ALL = 8 * 1024 * 1024

ESCAPE = re.compile(r"""\\[^\n'"]""")
_XLALOG = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(paths.__file__))), "")
_CELL = re.compile(r"<ipython-input-|.*[/\\]ipykernel_\d+[/\\]")


def library_paths() -> list[str]:
    """Where this interpreter keeps installed packages, and any well-known one that lies elsewhere.

    A package of the user's may have the same name, but it has no version.
    """
    modules = (sys.modules.get(package) for package in paths.KNOWN_PACKAGES)
    files = (file_of(one) for one in modules if "__version__" in stored_attributes(one))
    copies = [os.path.dirname(file) for file in files if file and not paths.is_installed(file)]
    return list(dict.fromkeys([*_installation(), *copies]))


@functools.lru_cache(maxsize=1)
def _installation() -> list[str]:
    folders = sysconfig.get_paths()
    found = [folders[key] for key in ("stdlib", "platstdlib", "purelib", "platlib")]
    found += site.getsitepackages() if hasattr(site, "getsitepackages") else []
    return found + [str(entry) for entry in sys.path if paths.is_installed(f"{entry}/")]


@functools.lru_cache(maxsize=None)  # noqa: UP033 - for Python 3.8.
def kind_of(path: str) -> str:
    """USER, LIBRARY, FRAMEWORK or MACHINERY, as analysis will see it."""
    return paths.owner_of(path, tuple(library_paths())).kind


def is_user(path: str) -> bool:
    return kind_of(path) == paths.USER


class UserFiles:
    """Each file is read once, when first seen: it may be edited while the job runs."""

    def __init__(self) -> None:
        self.files: dict[str, str] = {}
        self._seen: set[str] = set()
        self._size = 0
        self._module_count = 0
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
            yield from filter(None, map(file_of, list(sys.modules.values())))

    def _add(self, path: str) -> None:
        # `--user-code` may yet say that a copy of a library is the user's.
        is_wanted = not paths.is_installed(path) and kind_of(path) in (paths.USER, paths.LIBRARY)
        text = read_source(path) if is_wanted and not path.startswith(_XLALOG) else ""
        # A large library checkout must not use up the room before the project's files load.
        is_near = path.startswith(self._project) or not os.path.isabs(path) or _CELL.match(path)
        room = (MOST_IN_ALL if is_near else MOST_IN_ALL // 2) - self._size
        if 0 < len(text) <= min(room, MOST_PER_FILE):
            self.files[path] = text
            self._size += len(text)


def file_of(module: object) -> str | None:
    # Ordinary attribute access would make a lazy module load.
    if not issubclass(type(module), ModuleType):
        return None
    file = object.__getattribute__(module, "__dict__").get("__file__")
    return file if isinstance(file, str) and file.endswith(".py") else None


def read_source(path: str) -> str:
    """A file or a notebook cell, up to just past the size limit. Empty if it cannot be read."""
    if _CELL.match(path):
        return "".join(linecache.getlines(path))
    if not os.path.isfile(path):  # Opening a named pipe would block.
        return ""
    try:
        with tokenize.open(path) as file:
            return file.read(MOST_PER_FILE + 1)
    except (OSError, SyntaxError, ValueError):
        return ""


def parse(text: str) -> ast.Module:
    """With each escape blanked: an invalid one would print a warning into the job's output."""
    return ast.parse(ESCAPE.sub(lambda found: "_" * len(found[0].encode()), text))


def parsed(path: str) -> ast.Module:
    """Empty if the file cannot be read as Python."""
    try:
        return parse(read_source(path))
    except (SyntaxError, ValueError, RecursionError):
        return parse("")
