"""Source text for a log that carries none, from Python files under the working directory.

A log can name any path, so no path is opened as given: only its tail, below that directory.
"""

from __future__ import annotations

import functools
import os
import re

from xlalog.model.graph import Frame
from xlalog.read.files import decode

_LARGEST = 2 << 20


class Worktree:
    """Each file is read once."""

    def __init__(self, folder: str) -> None:
        self._folder = os.path.realpath(folder)
        self._read = functools.cache(self._contents)

    def text(self, frame: Frame) -> str | None:
        """The file that a frame is in, if there is one here that fits it."""
        if not frame.file.endswith(".py"):
            return None
        parts = [part for part in frame.file.replace("\\", "/").split("/") if part][-12:]
        texts = (self._read(os.path.join(self._folder, *parts[at:])) for at in range(len(parts)))
        return next((text for text in texts if text is not None and _fits(text, frame)), None)

    def _contents(self, path: str) -> str | None:
        try:
            path = os.path.realpath(path)
            inside = path.startswith(self._folder.rstrip(os.sep) + os.sep) and path.endswith(".py")
            if not inside or not os.path.isfile(path) or os.path.getsize(path) > _LARGEST:
                return None
            with open(path, "rb") as file:
                return re.sub(r"\r\n?", "\n", "".join(decode.text([file.read()])))
        except (OSError, ValueError):
            return None


def _fits(text: str, frame: Frame) -> bool:
    """Another project's train.py must not be quoted as if it were the one that ran."""
    lines = text.split("\n")[: max(0, frame.line)]
    if len(lines) < max(1, frame.line) or lines[-1].strip()[:1] in ("", "#"):
        return False
    if not frame.function.isidentifier():
        return True
    definition = re.compile(rf"\s*(?:async )?def {frame.function}\b")
    return any(map(definition.match, lines))
