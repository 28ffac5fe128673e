"""Opens compressed files and archives as streams. Nothing is ever extracted."""

from __future__ import annotations

import functools
import io
from collections import deque
from collections.abc import Callable, Iterator
from typing import IO, Any, cast

from xlalog.model.errors import InputError, LimitError
from xlalog.model.patterns import regex
from xlalog.read import limits
from xlalog.read.files.decode import whole
from xlalog.read.zstd import zstd

# Small enough for a chunk and the lines made from it to stay in the processor's cache.
CHUNK = 256 * 1024
_HEAD = 64 * 1024
_BLOCK = 512
_TAR_SIZE = regex(rb" *[0-7]+")
_MANY_FILES = 2000
_MOST_AHEAD = 64 * limits.MIB

Opener = Callable[[], IO[bytes]]


class Peeked:
    """A stream whose first bytes were read to learn what it is. Its errors become ours.

    Damage ends the stream and is kept in `damage`, so that what came before it is still used.
    """

    def __init__(self, file: IO[bytes], on_read: Callable[[int], None] | None = None) -> None:
        self.file = file
        self.damage: str | None = None
        self.position = 0
        self._on_read = on_read
        self._unread = b""
        while len(self._unread) < _HEAD and (more := self._raw(_HEAD - len(self._unread))):
            self._unread += more
        self.head = self._unread

    def _raw(self, size: int) -> bytes:
        if self.damage:
            return b""
        try:
            # read1 hands over what a decompressor has, where read would lose it to a later error.
            data: bytes = getattr(self.file, "read1", self.file.read)(size)
        except LimitError:
            raise
        except Exception as error:  # Each decompressor and file system has errors of its own.
            self.damage = str(error) or type(error).__name__
            return b""
        self.position += len(data)
        if self.position > limits.EXPANDED_BYTES:
            raise LimitError(f"it is past the limit of {limits.EXPANDED_BYTES >> 30} GiB")
        if self._on_read:
            self._on_read(len(data))
        return data

    def read(self, size: int = CHUNK) -> bytes:
        """`size` bytes, or fewer at the end."""
        parts = [self._unread[:size]] if self._unread else []
        self._unread = self._unread[size:]
        missing = size - sum(map(len, parts))
        while missing > 0 and (data := self._raw(missing)):
            parts.append(data)
            missing -= len(data)
        return b"".join(parts)

    def chunks(self) -> Iterator[bytes]:
        return iter(self.read, b"")


def decompressed(source: Peeked) -> IO[bytes] | None:
    """The stream inside a gzip, xz, bzip2 or zstd one."""
    head, file = source.head, cast(Any, source)
    if head.startswith(b"\x1f\x8b"):
        import gzip

        return cast(IO[bytes], gzip.GzipFile(fileobj=file))
    if head.startswith(b"\xfd7zXZ\0"):
        import lzma

        return lzma.LZMAFile(file)
    if head.startswith(b"BZh") and head[4:10] == b"1AY&SY":
        import bz2

        return bz2.BZ2File(file)
    if head.startswith(b"\x28\xb5\x2f\xfd"):
        # The largest window is that of `zstd --long=31`.
        options: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}
        return cast(IO[bytes], zstd.ZstdFile(file, options=options))
    return None


def is_archive(head: bytes) -> bool:
    return head.startswith((b"PK\x03\x04", b"PK\x05\x06")) or head[257:262] == b"ustar"


def members(source: Peeked, seekable: bool) -> Iterator[tuple[str, Opener, int | None]]:
    """The files in a zip or tar: name, how to open it, and its compressed size if known."""
    listing = _zip_members(source, seekable) if source.head[:2] == b"PK" else _tar_members(source)
    for count, member in enumerate(listing, 1):
        _check_members(count)
        yield member


def _check_members(count: int) -> None:
    if count > limits.ARCHIVE_MEMBERS:
        raise LimitError(f"it holds more than the limit of {limits.ARCHIVE_MEMBERS:,} files")


def _zip_members(source: Peeked, seekable: bool) -> Iterator[tuple[str, Opener, int | None]]:
    import zipfile

    file = source.file if seekable else io.BytesIO(whole(source.chunks(), "a zip in a stream"))
    try:
        archive = zipfile.ZipFile(file)
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError) as error:
        raise InputError(f"the zip is damaged or cut off ({error})") from None
    _check_members(sum(not info.is_dir() for info in archive.infolist()))
    if sum(info.file_size for info in archive.infolist()) > limits.EXPANDED_BYTES:
        raise LimitError(f"it expands past the limit of {limits.EXPANDED_BYTES >> 30} GiB")
    for info in archive.infolist():
        if not info.is_dir():
            name = info.filename.replace("\\", "/")
            yield name, functools.partial(archive.open, info), info.compress_size


class _TarStream:
    """A tar's bytes, whose files are counted far faster than `tarfile` could list them.

    Once there are many, the count runs ahead of the reader, so that too many are refused before
    time is spent on them. What it has passed is kept compressed.
    """

    def __init__(self, source: Peeked) -> None:
        self._source = source
        self._ahead = deque[bytes]()
        self._ahead_bytes = self._position = self._files = 0
        self._header: int | None = 0

    def read(self, _: int) -> bytes:
        while self._files > _MANY_FILES and self._ahead_bytes < _MOST_AHEAD:
            if not (chunk := self._counted()):
                break
            self._ahead.append(zstd.compress(chunk, 1))
            self._ahead_bytes += len(self._ahead[-1])
        if not self._ahead:
            return self._counted()
        self._ahead_bytes -= len(self._ahead[0])
        return zstd.decompress(self._ahead.popleft())

    def _counted(self) -> bytes:
        """The next chunk. Chunks are whole blocks, so none splits a header."""
        chunk, start = self._source.read(_HEAD), self._position
        self._position += len(chunk)
        while self._header is not None and self._header < self._position:
            header = chunk[self._header - start : self._header - start + _BLOCK]
            size = _TAR_SIZE.match(header, 124, 136) if header[257:262] == b"ustar" else None
            self._files += bool(size) and header[156] in b"0\0"
            self._header = size and self._header + (1 - -int(size[0], 8) // _BLOCK) * _BLOCK
        _check_members(self._files)
        return chunk


def _tar_members(source: Peeked) -> Iterator[tuple[str, Opener, int | None]]:
    import tarfile

    try:
        with tarfile.open(
            fileobj=cast(Any, _TarStream(source)), mode="r|", bufsize=_HEAD
        ) as archive:
            for info in archive:
                if info.isfile() and not info.issparse():
                    yield (
                        info.name,
                        cast(Opener, functools.partial(archive.extractfile, info)),
                        None,
                    )
    except (tarfile.TarError, ValueError, RecursionError) as error:
        source.damage = source.damage or str(error)
