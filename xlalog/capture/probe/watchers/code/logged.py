"""The frames that the runtime has written so far: any of them may end up in a finding."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from ...logs import Tail
from ...wire import integers, messages

MOST_PROTOS = 8
"""Of the graphs compiled since the last look, only the latest are opened."""

_FRAME = re.compile(r"(?:\w+ Analysis:)? +(\S+) \((.+):(\d+)\)")
_EARLY_EXECUTION = "trying to access tensor value"

# Field numbers in XLA's hlo.proto.
_MODULE, _FRAME_INDEX = 1, 17
_FILES, _FUNCTIONS, _PLACES = 1, 2, 3


class LoggedFrame(NamedTuple):
    function: str
    file: str
    line: int


class LoggedFrames:
    """`has_reads` says that the job has read a value or fallen back to the CPU."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._blocks = Tail(os.path.join(folder, "analysis.log"))
        self._tracked = Tail(os.path.join(folder, "fallbacks.txt"))
        self._protos: set[str] = set()
        self._seen: set[LoggedFrame] = set()
        self.has_reads = False

    def new(self) -> list[LoggedFrame]:
        """Those not returned before."""
        blocks, tracked = self._blocks.read(), self._tracked.read()
        self.has_reads = bool(tracked) or _EARLY_EXECUTION in blocks
        matches = map(_FRAME.fullmatch, {*blocks.split("\n"), *tracked.split("\n")})
        frames = {LoggedFrame(m[1], m[2], int(m[3])) for m in matches if m}
        frames.update(self._from_protos())
        fresh = sorted(frames - self._seen)
        self._seen |= frames
        return fresh

    def _from_protos(self) -> Iterator[LoggedFrame]:
        folder = os.path.join(self._folder, "hlo")
        names = {
            name for name in os.listdir(folder) if name.endswith("before_optimizations.hlo.pb")
        }
        fresh, self._protos = sorted(names - self._protos), names
        for name in fresh[-MOST_PROTOS:]:
            try:
                with open(os.path.join(folder, name), "rb") as file:
                    yield from frames_in_proto(file.read())
            except (OSError, LookupError):
                self._protos.discard(name)  # The compiler is still writing it.


def frames_in_proto(data: bytes) -> list[LoggedFrame]:
    """The frames of all the ops of an HloProto, from its table of stack frames."""
    frames = []
    for module in messages(memoryview(data), _MODULE):
        for index in messages(module, _FRAME_INDEX):
            files = [os.fsdecode(bytes(name)) for name in messages(index, _FILES)]
            functions = [os.fsdecode(bytes(name)) for name in messages(index, _FUNCTIONS)]
            for place in messages(index, _PLACES):
                numbers = integers(place)
                file, function = files[numbers[1] - 1], functions[numbers[2] - 1]
                frames.append(LoggedFrame(function, file, numbers.get(3, 0)))
    return frames
