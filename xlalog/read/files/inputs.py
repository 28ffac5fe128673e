"""Finds the files that the user's inputs name."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple

from xlalog.model.errors import InputError
from xlalog.model.patterns import regex
from xlalog.read.files import remote

STDIN = "-"
_URL = regex(r"[a-z][a-z0-9+.\-]+(?:::[a-z0-9]+)*://")
_NUMBER = regex(r"([0-9]{1,30})")

# Met in folders and archives but never worth reading: source code, what torch_xla's debug_run.py
# derives from its dump, the profiler's copy of a profile for viewers, and most of the compiler's
# dumps.
_PASSED_OVER = regex(
    r"(?:^|/)(?:\.[^/.][^/]*|__pycache__|__MACOSX|site-packages|graphdir|metrics_imgdir)(?:/|$)"
    r"|(?:^|/)(?:graph_report|metrics_report)$|\.py$|\.trace\.json\.gz$"
    r"|(?:^|[/.])module_[0-9]+\.(?!(?:[^/]*\.)?(?:before_optimizations\.(?:txt|hlo\.pb)"
    r"|\w*after_optimizations(?:(?:_after_buffer_assignment)?\.hlo\.pb"
    r"|(?:-buffer-assignment|-memory-usage-report)?\.txt))(?:\.\w+)?$)[^/]*$"
)


class InputFile(NamedTuple):
    """One file to read. `named` is false for those found inside a folder."""

    name: str
    size: int | None
    named: bool = True
    relative_to: str = ""

    def open(self) -> IO[bytes]:
        if self.name == STDIN:
            return open(0, "rb", closefd=False)
        if _URL.match(self.name):
            return remote.opened(self.name, self.size)
        return open(os.path.join(self.relative_to, self.name), "rb")


def natural(text: str) -> list[tuple[int, str]]:
    """A sort key that puts `rank2` before `rank10`."""
    parts = _NUMBER.split(text)
    return [(int(part), "") if at % 2 else (-1, part) for at, part in enumerate(parts)]


def is_passed_over(relative_path: str) -> bool:
    """Whether a file inside a folder or an archive is left unread."""
    return bool(_PASSED_OVER.search(relative_path))


def find(inputs: Sequence[str]) -> tuple[list[InputFile], list[str]]:
    """The files to read, in an order that the order of `inputs` does not change, and problems."""
    found: dict[str, InputFile] = {}
    problems = []
    for name in inputs:
        try:
            for source in _remote(name) if _URL.match(name) else _local(name):
                plain = source.name == STDIN or _URL.match(source.name)
                found.setdefault(source.name if plain else os.path.realpath(source.name), source)
        except InputError as error:
            problems.append(str(error))
        except (OSError, ValueError) as error:
            problems.append(f"{name}: {getattr(error, 'strerror', None) or error}.")
    return sorted(found.values(), key=lambda source: natural(source.name)), problems


def _file(path: str, named: bool = True) -> InputFile:
    return InputFile(path, os.path.getsize(path) if os.path.isfile(path) else None, named)


def _local(name: str) -> list[InputFile]:
    if name == STDIN:
        return [InputFile(STDIN, None)]
    if os.path.isdir(name):
        if not (inside := list(_walk(name))):
            raise InputError(f"{name} holds no logs. Make some with `xlalog capture train.py`.")
        return inside
    # The runtime adds each device's number to the name that it was given.
    folder, base = os.path.split(name)
    siblings = os.listdir(folder or ".") if os.path.isdir(folder or ".") else []
    numbered = re.compile(re.escape(base) + r"\.[0-9]+")
    paths = [os.path.join(folder, other) for other in siblings if numbered.fullmatch(other)]
    if os.path.exists(name) and (os.path.getsize(name) or not paths):
        return [_file(name)]
    if not paths and any(mark in name for mark in "*?["):
        import glob

        return [source for path in glob.glob(name) for source in _local(path)] or _missing(name)
    return [_file(path) for path in paths] or _missing(name)


def _missing(name: str) -> list[InputFile]:
    if "\n" in name:
        raise InputError("an input is a path, not a log's text. Save the text to a file first.")
    raise InputError(
        f"{name} does not exist. Check the path, or record a run with `xlalog capture train.py`."
    )


def _walk(top: str) -> Iterator[InputFile]:
    for folder, subfolders, files in os.walk(top):
        subfolders[:] = [name for name in subfolders if not is_passed_over(name + "/")]
        for name in files:
            path = os.path.join(folder, name)
            if not is_passed_over(name) and os.path.isfile(path):
                yield _file(path, named=False)


def _remote(url: str) -> list[InputFile]:
    found = remote.files(url)
    sources = [
        InputFile(name, size, not path) for name, size, path in found if not is_passed_over(path)
    ]
    return sources or _missing(url)
