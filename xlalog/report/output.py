"""Writes a file whole or not at all."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections.abc import Iterator
from typing import BinaryIO

from xlalog.model.errors import OutputError
from xlalog.model.wording import printable

_DESCRIPTOR = re.compile(r"/dev/std(out|err)|/(dev|proc/self)/fd/\d+")


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` when the block ends without an error.

    A symbolic link is followed, and an existing file keeps its permissions. A device or a pipe
    cannot be replaced, so it is written to directly.
    """
    name = os.fspath(path)
    try:
        mode = _existing_mode(name)
        # /dev/stdout can lead to a regular file that the shell holds open, perhaps for appending.
        if _DESCRIPTOR.fullmatch(name) or (mode is not None and not stat.S_ISREG(mode)):
            with open(name, "wb", opener=_open_without_truncating) as stream:
                if stream.seekable():
                    stream.seek(0, os.SEEK_END)
                yield stream
        else:
            with _draft_of(os.path.realpath(name), mode) as draft:
                yield draft
    except OSError as error:
        cause = error.strerror or str(error)
        message = f"Cannot write {name}: {cause}. Choose another path with -o."
        raise OutputError(printable(message)) from error


def _open_without_truncating(name: str, flags: int) -> int:
    # Append mode would not do: `zipfile` seeks back to fill in its headers.
    return os.open(name, flags & ~os.O_TRUNC)


def _existing_mode(name: str) -> int | None:
    try:
        return os.stat(name).st_mode
    except FileNotFoundError:
        if not os.path.basename(name):
            raise  # `reports/` names a folder, and must not become a file called `reports`.
        return None


@contextlib.contextmanager
def _draft_of(target: str, mode: int | None) -> Iterator[BinaryIO]:
    if mode is not None:
        # A rename would get past the protection of a read-only file.
        os.close(os.open(target, os.O_WRONLY))
    # Beside the target, since a rename is atomic only within one file system. Not from `tempfile`,
    # whose files only their owner can read.
    draft = os.path.join(os.path.dirname(target), f".xlalog-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            if mode is not None:
                # Mounted buckets and FAT disks have no permissions to set.
                with contextlib.suppress(OSError):
                    os.chmod(draft, stat.S_IMODE(mode))
            yield file
            if not file.closed:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, target)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise
