"""Keeps the text of the user's own files, so that a report can quote lines as they ran."""

from __future__ import annotations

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

MOST_PER_FILE = 512 * 1024
MOST_IN_ALL = 8 * 1024 * 1024

_CELL = re.compile(r"<ipython-input-|.*[/\\]ipykernel_\d+[/\\]")
_INSTALLED = re.compile(r"[/\\](?:site|dist)-packages[/\\]")
_CHECKOUT = re.compile(
    r"/src/(?:transformers|diffusers|accelerate|peft|lightning|torchmetrics)/"
    r"|/(?:timm|torchvision)/(?:models|layers|data|ops|optim|transforms)/|/transformers_modules/"
)
_GENERATED = "_remote_module_non_scriptable.py"  # torch writes this to a temporary folder.
_XLALOG = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


def library_paths() -> list[str]:
    """Where this interpreter keeps the standard library and installed packages."""
    paths = sysconfig.get_paths()
    found = [paths[key] for key in ("stdlib", "platstdlib", "purelib", "platlib")]
    found += site.getsitepackages() if hasattr(site, "getsitepackages") else []
    found += [entry for entry in sys.path if _INSTALLED.search(f"{entry}/")]
    for package in ("torch", "torch_xla"):  # These may be source checkouts.
        file = file_of(sys.modules.get(package))
        if file and not _INSTALLED.search(file):
            found.append(os.path.dirname(file))
    return list(dict.fromkeys(map(str, found)))


@functools.lru_cache(maxsize=1)
def _library_folders() -> tuple[str, ...]:
    return tuple(os.path.join(path, "") for path in [*library_paths(), _XLALOG])


def _is_installed(path: str) -> bool:
    return (
        path.startswith(("<", *_library_folders()))
        or path.endswith(_GENERATED)
        or _INSTALLED.search(path) is not None
    )


def is_library(path: str) -> bool:
    """Anything but the user's own code. A checkout of a well-known library is not theirs."""
    return not _CELL.match(path) and (_is_installed(path) or _CHECKOUT.search(path) is not None)


def is_machinery(path: str) -> bool:
    """The standard library, generated code and the probe itself."""
    if _CELL.match(path) or (_INSTALLED.search(path) and not path.startswith(_XLALOG + os.sep)):
        return False
    return path.startswith(("<", _XLALOG + os.sep, os.path.dirname(os.__file__) + os.sep))


class Sources:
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
        text = read_source(path) if _CELL.match(path) or not _is_installed(path) else ""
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
