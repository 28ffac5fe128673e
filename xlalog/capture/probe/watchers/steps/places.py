"""What a sampled stack says: whose code it is in, and whether that code is fetching data."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Sequence
from typing import NamedTuple, Tuple  # noqa: UP035 - an alias is evaluated, also on Python 3.8.

from ...sources import library_paths
from ...stacks import Call
from . import bytecode

Frames = Tuple[Tuple[str, str, int], ...]  # noqa: UP006
"""The function, file and line of each frame, innermost first."""

LOADER, WORKERS, STARTING, OWN_CODE = "loader", "workers", "starting", "code"
"""How data comes: from a DataLoader, its workers, their start and end, or any other code."""

_PROBE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_LOADERS = re.compile(
    r"/(?:torch/utils/data|torchdata)/|/(?:distributed/parallel_loader|accelerate/data_loader)\.py$"
)
_FRAMEWORK = re.compile(r"/(?:torch|torch_xla|tqdm)/|^<(?!ipython|stdin)")
_INSTALLED = re.compile(r"/(?:site|dist)-packages/")
_WAITS_FOR_DEVICE = re.compile(r"/torch_xla/(?:torch_xla|core/xla_model|\w+/dynamo_bridge)\.py$")
_LAUNCHES = frozenset({"sync", "mark_step", "optimized_mod", "_maybe_convert_to_cpu"})
_FETCHES = re.compile(
    r"__next__|__getitem__|\w*collate\w*"
    r"|_?(?:get|next|load|fetch|read|make|sample)\w*_(?:\w*batch|data|example|sample|image)\w*"
)
_STARTS_OR_ENDS = frozenset({"_get_iterator", "_shutdown_workers", "_reset", "close"})
_REMEMBERED = 4096


class Place(NamedTuple):
    """`frames` leaves out torch's own, and all but the innermost of other libraries'.

    `fetch` is how data is being fetched, if it is; `frames` then ends outside the fetching code,
    and `fetch_frames` has the rest. With OWN_CODE that holds only while no op is being traced.
    """

    frames: Frames
    line: tuple[str, int]
    depth: int
    is_ours: bool = False
    waits_for_device: bool = False
    launches: bool = False
    fetch: str | None = None
    fetch_frames: Frames = ()


class Places:
    """Reads each distinct stack once."""

    def __init__(self) -> None:
        self._libraries = tuple(os.path.join(path, "") for path in library_paths())
        self._known: dict[tuple[tuple[int, int], ...], tuple[Place, Sequence[Call]]] = {}
        self._loop_functions: set[tuple[str, str]] = set()

    def note_sync(self, stack: Sequence[Call]) -> None:
        """A function that syncs is part of the loop, even if it looks like a source of data."""
        functions = {(code.co_filename, code.co_name) for code, _, _ in stack}
        if not functions <= self._loop_functions:
            self._loop_functions |= functions
            self._known.clear()

    def of(self, stack: Sequence[Call]) -> Place:
        key = tuple([(id(code), offset) for code, _, offset in stack])
        if key not in self._known:
            if len(self._known) >= _REMEMBERED:
                self._known.clear()
            # The stack is kept so that no other code object can take one of these ids.
            self._known[key] = self._read(stack), stack
        return self._known[key][0]

    def shown(self, stack: Sequence[Call]) -> Frames:
        """The user's frames, and the library frame that the innermost of them called."""
        frames: list[tuple[str, str, int]] = []
        for code, line, _ in stack:
            file = code.co_filename
            is_library = _INSTALLED.search(file) and not _FRAMEWORK.search(file)
            if self._is_users(file) or (is_library and not frames):
                frames.append((code.co_name, file, line or 0))
        return tuple(frames)

    def _is_users(self, file: str) -> bool:
        if file.startswith("<"):
            return not _FRAMEWORK.match(file)
        return not (file.startswith((*self._libraries, _PROBE)) or _INSTALLED.search(file))

    def _read(self, stack: Sequence[Call]) -> Place:
        top, line, _ = stack[0]
        place = Place((), (top.co_filename, line), len(stack))
        if any(code.co_filename.startswith(_PROBE) for code, _, _ in stack):
            return place._replace(is_ours=True)
        is_syncing = any(
            code.co_name in _LAUNCHES and _WAITS_FOR_DEVICE.search(code.co_filename)
            for code, _, _ in stack
        )
        fetch, inside = (None, 0) if is_syncing else self._fetch(stack)
        in_torch_xla = bool(_WAITS_FOR_DEVICE.search(top.co_filename))
        return place._replace(
            frames=self.shown(stack[inside:]),
            waits_for_device=in_torch_xla,
            launches=in_torch_xla and top.co_name in _LAUNCHES,
            fetch=fetch,
            fetch_frames=self.shown(stack[:inside]),
        )

    def _fetch(self, stack: Sequence[Call]) -> tuple[str | None, int]:
        """How data is being fetched, and how many of the innermost frames are doing that."""
        loaders = [at for at, call in enumerate(stack) if _LOADERS.search(call[0].co_filename)]
        if loaders:
            functions = {stack[at][0].co_name for at in loaders}
            if functions & _STARTS_OR_ENDS:
                return STARTING, loaders[-1] + 1
            return WORKERS if "_get_data" in functions else LOADER, loaders[-1] + 1
        top, _, offset = stack[0]
        if self._is_users(top.co_filename) and bytecode.makes_up_data(top, offset):
            return None, 0
        for at in reversed(range(len(stack))):
            if self._is_fetching(stack[at], stack[at - 1] if at else None):
                return OWN_CODE, at
        return None, 0

    def _is_fetching(self, caller: Call, called: Call | None) -> bool:
        code, _, offset = caller
        is_users = self._is_users(code.co_filename)
        is_loop = (code.co_filename, code.co_name) in self._loop_functions
        if called is None:
            is_next = is_loop and bytecode.is_advancing_a_loop(code, offset)
            return is_next or (is_users and bytecode.feeds_an_upload(code, offset))
        inner = called[0]
        if (inner.co_filename, inner.co_name) in self._loop_functions:
            return False
        if _FRAMEWORK.search(inner.co_filename) and "/tqdm/" not in inner.co_filename:
            return False
        yields = inner.co_flags & inspect.CO_GENERATOR and inner.co_name != "<genexpr>"
        if (is_loop or (is_users and not self._loop_functions)) and (
            yields or _FETCHES.fullmatch(inner.co_name)
        ):
            return True
        return is_users and bytecode.feeds_an_upload(code, offset)
