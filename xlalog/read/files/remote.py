"""Finds and opens URLs with fsspec, and tries again where a server or the network fails."""

from __future__ import annotations

import io
import time
from collections.abc import Callable, Iterator
from typing import IO, Any, TypeVar, cast

from xlalog.model.errors import InputError

T = TypeVar("T")

_PAUSES = (0.5, 2.0)
"""The seconds before each further try."""
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_CHUNK = 1 << 20


def _file_system(url: str) -> tuple[Any, str]:
    try:
        import fsspec
    except ImportError:
        raise InputError("URLs need fsspec: install xlalog with its `cluster` extra.") from None
    return fsspec.core.url_to_fs(url)  # type: ignore[no-any-return]


def _cause(error: BaseException) -> BaseException:
    """Over HTTP, fsspec calls every failure a missing file, and keeps the real one as its cause."""
    cause = error.__cause__ if isinstance(error, FileNotFoundError) else None
    return cause if cause and getattr(cause, "status", None) != 404 else error


def _may_pass(error: BaseException) -> bool:
    if hasattr(error, "status"):
        return error.status in _PASSING_STATUSES
    is_aiohttps = type(error).__module__.startswith("aiohttp")
    return is_aiohttps or isinstance(error, ConnectionError | TimeoutError)


def _retried(action: Callable[[], T]) -> T:
    """Raises FileNotFoundError only for a file that is not there, and otherwise OSError."""
    pauses = list(_PAUSES)
    while True:
        try:
            return action()
        except InputError:
            raise
        except Exception as raised:  # Each file system has errors of its own.
            error = _cause(raised)
            if isinstance(error, FileNotFoundError):
                raise
            if not (pauses and _may_pass(error)):
                status = getattr(error, "status", None)
                said = f"the server answered {status} {getattr(error, 'message', '')}".strip()
                raise OSError(said if status else str(error) or type(error).__name__) from None
        time.sleep(pauses.pop(0))


def files(url: str) -> list[tuple[str, int | None, str]]:
    """Each file's URL and size, and its path within the folder that `url` names, if it does."""
    system, path = _retried(lambda: _file_system(url))
    is_http = "http" in system.protocol

    def found_under(tops: list[str]) -> Iterator[tuple[str, int | None, str]]:
        for top in tops:
            for name, info in system.find(top, detail=True).items():
                yield system.unstrip_protocol(name), info.get("size"), name[len(top) :]

    # `?` starts the query of a web address, and a page that ends in `/` lists a folder.
    if any(mark in path for mark in ("*[" if is_http else "*?[")):
        return _retried(lambda: list(found_under(system.glob(path))))
    try:
        info = _retried(lambda: system.info(path))
    except FileNotFoundError:
        # The runtime adds each device's number to the name that it was given.
        return _retried(lambda: list(found_under(system.glob(path + ".[0-9]*"))))
    if info["type"] == "directory" or (is_http and path.endswith("/")):
        return _retried(lambda: list(found_under([path])))
    return [(url, info.get("size"), "")]


def opened(url: str, size: int | None) -> IO[bytes]:
    system, path = _file_system(url)
    if "http" not in system.protocol or path.partition("?")[0].endswith(".zip"):
        return cast(IO[bytes], _retried(lambda: system.open(path, "rb")))
    # One request for the whole file. Given a size, fsspec does not ask for it again.
    return io.BufferedReader(_Download(lambda: system.open(path, "rb", block_size=0, size=size)))


class _Download(io.RawIOBase):
    """A stream that is asked for again when it breaks, and carries on from where it was."""

    def __init__(self, start: Callable[[], IO[bytes]]) -> None:
        self._start = start
        self._file: IO[bytes] | None = _retried(start)
        self._position = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = _retried(lambda: self._read(len(buffer)))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _read(self, size: int) -> bytes:
        file, self._file = self._file, None
        if file is None:
            file, left = self._start(), self._position
            while left and (passed := file.read(min(left, _CHUNK))):
                left -= len(passed)
        data = file.read(size)
        self._file = file
        return data

    def close(self) -> None:
        if file := getattr(self, "_file", None):
            file.close()
        super().close()
