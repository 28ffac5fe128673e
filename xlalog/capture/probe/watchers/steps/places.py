"""What a sampled stack says: whose code it is in, and whether that code is fetching data."""

from __future__ import annotations

import inspect
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple, Tuple  # noqa: UP035 - an alias is evaluated, also on Python 3.8.

from .....model.paths import FRAMEWORK, LIBRARY, USER, is_ours
from ...sources import is_user, kind_of
from ...stacks import Call
from . import syntax

Frames = Tuple[Tuple[str, str, int], ...]  # noqa: UP006
"""The function, file and line of each frame, innermost first."""

LOADER, WORKERS, STARTING, OWN_CODE = "loader", "workers", "starting", "code"
"""How data comes: from a DataLoader, its workers, their start and end, or any other code."""

_LOADERS = re.compile(
    r"/(?:torch/utils/data|torchdata)/|/(?:distributed/parallel_loader|accelerate/data_loader)\.py$"
)
_WAITS_FOR_DEVICE = re.compile(r"/torch_xla/(?:torch_xla|core/xla_model|\w+/dynamo_bridge)\.py$")
_LAUNCHES = frozenset({"sync", "mark_step", "optimized_mod", "_maybe_convert_to_cpu"})
_STARTS_OR_ENDS = frozenset({"_get_iterator", "_shutdown_workers", "_reset", "close"})
_REMEMBERED = 4096
_LONGEST_TRAIL = 40


class Whereabouts(NamedTuple):
    """`frames` is as `shown` has it, and `trail` as `trail_of`.

    `fetch` is how data is being fetched, if it is; `frames` then ends outside the fetching code,
    and `fetch_frames` has the rest. With OWN_CODE that holds only while no op is being traced.
    """

    frames: Frames
    line: tuple[str, int]
    depth: int
    trail: Frames = ()
    is_ours: bool = False
    waits_for_device: bool = False
    launches: bool = False
    fetch: str | None = None
    fetch_frames: Frames = ()


def shown(stack: Sequence[Call]) -> Frames:
    """The user's frames, and the library frame that the innermost of them called."""
    frames: list[tuple[str, str, int]] = []
    for code, line, _ in stack:
        kind = kind_of(code.co_filename)
        if kind == USER or (kind == LIBRARY and not frames):
            frames.append((code.co_name, code.co_filename, line or 0))
    return tuple(frames)


def trail_of(stack: Sequence[Call]) -> Frames:
    """The frames of the user's and of libraries, and the function of torch's that they called."""
    frames: list[tuple[str, str, int]] = []
    entry: Frames = ()
    for code, line, _ in stack:
        kind = kind_of(code.co_filename)
        if kind in (USER, LIBRARY):
            frames.append((code.co_name, code.co_filename, line or 0))
        elif kind == FRAMEWORK and (not frames or code.co_name == "save"):
            frames.clear()  # What `torch.save` calls back, such as a `__reduce__`, is saving too.
            entry = ((code.co_name, code.co_filename, code.co_firstlineno),)
    return (*entry, *frames)[-_LONGEST_TRAIL:] if frames else ()


class Places:
    """Reads each distinct stack once. `upload_lines` grows as the job is seen to upload."""

    def __init__(self, upload_lines: Collection[tuple[str, int]] = ()) -> None:
        self._upload_lines = upload_lines
        self._uploads: tuple[tuple[str, int], ...] = ()
        self._known: dict[tuple[tuple[int, int], ...], tuple[Whereabouts, Sequence[Call]]] = {}
        self._loop_functions: set[tuple[str, str]] = set()

    def note_sync(self, stack: Sequence[Call]) -> None:
        """A function that syncs is part of the loop, even if it looks like a source of data."""
        functions = {(code.co_filename, code.co_name) for code, _, _ in stack}
        if not functions <= self._loop_functions:
            self._loop_functions |= functions
            self._known.clear()

    def of(self, stack: Sequence[Call]) -> Whereabouts:
        if len(self._known) >= _REMEMBERED or len(self._uploads) != len(self._upload_lines):
            self._uploads = tuple(self._upload_lines)
            self._known.clear()
        key = tuple([(id(code), offset) for code, _, offset in stack])
        if key not in self._known:
            # The stack is kept so that no other code object can take one of these ids.
            self._known[key] = self._read(stack), stack
        return self._known[key][0]

    def _read(self, stack: Sequence[Call]) -> Whereabouts:
        top, line, _ = stack[0]
        place = Whereabouts((), (top.co_filename, line), len(stack), trail_of(stack))
        if any(is_ours(code.co_filename) for code, _, _ in stack):
            return place._replace(is_ours=True)
        is_syncing = any(
            code.co_name in _LAUNCHES and _WAITS_FOR_DEVICE.search(code.co_filename)
            for code, _, _ in stack
        )
        fetch, inside = (None, 0) if is_syncing else self._fetch(stack)
        in_torch_xla = bool(_WAITS_FOR_DEVICE.search(top.co_filename))
        return place._replace(
            frames=shown(stack[inside:]),
            waits_for_device=in_torch_xla,
            launches=in_torch_xla and top.co_name in _LAUNCHES,
            fetch=fetch,
            fetch_frames=shown(stack[:inside]),
        )

    def _fetch(self, stack: Sequence[Call]) -> tuple[str | None, int]:
        """How data is being fetched, and how many of the innermost frames are doing that."""
        loaders = [at for at, call in enumerate(stack) if _LOADERS.search(call[0].co_filename)]
        if loaders:
            functions = {stack[at][0].co_name for at in loaders}
            if functions & _STARTS_OR_ENDS:
                return STARTING, loaders[-1] + 1
            return WORKERS if "_get_data" in functions else LOADER, loaders[-1] + 1
        top, line, _ = stack[0]
        if is_user(top.co_filename) and syntax.makes_up_data(top.co_filename, line or 0):
            return None, 0
        for at in reversed(range(len(stack))):
            if self._is_fetching(stack[at], stack[at - 1] if at else None):
                return OWN_CODE, at
        return None, 0

    def _is_fetching(self, caller: Call, called: Call | None) -> bool:
        code, line, _ = caller
        file, inner = code.co_filename, called[0] if called else None
        if inner:
            is_loop = (inner.co_filename, inner.co_name) in self._loop_functions
            if is_loop or kind_of(inner.co_filename) == FRAMEWORK:
                return False
            yields = inner.co_flags & inspect.CO_GENERATOR and inner.co_name != "<genexpr>"
            is_next = yields or inner.co_name == "__next__"
            in_loop = (file, code.co_name) in self._loop_functions
            if is_next and (in_loop or (is_user(file) and not self._loop_functions)):
                return True
        uploads = [at for other, at in self._uploads if other == file]
        return syntax.feeds_an_upload(file, line or 0, inner.co_name if inner else None, uploads)
