"""Packs the two logs to which the runtime adds a record at every execution or read.

The runtime opens them by name for each record, so a log can be renamed and a new one begins.
`analysis.log` becomes `analysis-000001.part`, whose text is then replaced, in one step, by the same
text compressed. A kill at any moment thus leaves every record in exactly one file.
"""

from __future__ import annotations

import contextlib
import glob
import os

from .files import write_bytes

NAMES = ("analysis.log", "fallbacks.txt")

_MOST_READ = 4 * 1024 * 1024
_SMALLEST_PART = 64 * 1024
_SMALLEST_LAST_PART = 4 * 1024
_LARGEST_PART = 32 * 1024 * 1024
_UNPACKED_SHARE = 1 / 32  # Parts grow with the log, so that a long run has few of them.

_renames: dict[str, int] = {}


class Tail:
    """Follows one of the logs. It skips what was packed unread, which holds no compilation."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._renames = self._offset = 0

    def read(self) -> str:
        """The text added since the last call, or the last few megabytes of it."""
        if self._renames != _renames.get(self._path, 0):
            self._renames, self._offset = _renames[self._path], 0
        try:
            with open(self._path, "rb") as file:
                file.seek(max(self._offset, os.fstat(file.fileno()).st_size - _MOST_READ))
                data = file.read()
                self._offset = file.tell()
        except FileNotFoundError:
            return ""
        return data.decode(errors="replace")


class Packer:
    """One log of one process."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._bytes_renamed = 0
        self._unpacked: list[str] = []

    def start_new_part(self, is_last: bool = False) -> None:
        """Rename the log, if it has grown enough."""
        try:
            size = os.path.getsize(self._path)
        except FileNotFoundError:
            return
        enough = min(max(_SMALLEST_PART, self._bytes_renamed * _UNPACKED_SHARE), _LARGEST_PART)
        if size >= (_SMALLEST_LAST_PART if is_last else enough):
            number = _renames.get(self._path, 0) + 1
            part = f"{os.path.splitext(self._path)[0]}-{number:06}.part"
            os.rename(self._path, part)
            _renames[self._path] = number
            self._bytes_renamed += size
            self._unpacked.append(part)

    def take_finished_parts(self) -> list[str]:
        """The parts to `pack`: all but one to which a thread is still adding a record."""
        if not self._unpacked:
            return []
        still_open = _open_files()
        finished = [part for part in self._unpacked if os.path.realpath(part) not in still_open]
        self._unpacked = [part for part in self._unpacked if part not in finished]
        return finished


def pack(part: str) -> None:
    """Replace a part's text by the same text in xz format."""
    import lzma

    with open(part, "rb") as file:
        text = file.read()
    write_bytes(part, lzma.compress(text, preset=0))


def _open_files() -> set[str]:
    paths = set()
    for descriptor in glob.glob("/proc/self/fd/*"):
        with contextlib.suppress(OSError):
            paths.add(os.readlink(descriptor))
    return paths
