"""The one way to take a stack. It keeps no variable of the job's alive.

Python code that holds a frame of another thread can be interrupted while that frame's function
returns. Its tensors then outlive it, the next sync computes them too, and the job compiles a graph
that it would not have. So the whole walk is one chain of built-in iterators, which no thread can
interrupt. The collector is off meanwhile: it runs Python code, and before Python 3.11.9 it can
deadlock inside `sys._current_frames`.
"""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Callable, Iterable
from itertools import accumulate, chain, compress, repeat, starmap, takewhile, tee
from operator import attrgetter, methodcaller
from types import CodeType
from typing import Any, Tuple  # noqa: UP035 - an alias is evaluated, also on Python 3.8.

from ...model.paths import is_ours

Call = Tuple[CodeType, int, int]  # noqa: UP006
"""A frame's code, its line, and the offset of the instruction that it is running."""

_DESCRIBE = attrgetter("f_code", "f_lineno", "f_lasti")
_ONCE: list[tuple[()]] = [()]


def stack_of(thread: int) -> tuple[Call, ...]:
    """The frames of the thread with this `threading.get_ident()`, innermost first."""

    def walk(every_thread: Iterable[Any]) -> Iterable[Call]:
        top = map(methodcaller("get", thread), every_thread)
        return map(_DESCRIBE, takewhile(bool, accumulate(chain(top, repeat("f_back")), _get)))

    return _uninterrupted(walk)


def own_stack() -> tuple[Call, ...]:
    """This thread's frames, but for xlalog's own, innermost first."""
    return tuple(one for one in stack_of(threading.get_ident()) if not is_ours(one[0].co_filename))


def as_json(calls: Iterable[Call]) -> list[dict[str, object]]:
    """As the model's `Stack`, without xlalog's own frames."""
    frames = ((code.co_name, code.co_filename, line) for code, line, _ in calls)
    return [frame_json(*frame) for frame in frames if not is_ours(frame[1])]


def frame_json(function: str, file: str, line: int | None) -> dict[str, object]:
    return {"function": function, "file": file, "line": line or 0}


def python_threads() -> tuple[int, ...]:
    """The identifiers of the threads that are running Python code."""
    return _uninterrupted(chain.from_iterable)


_get: Callable[[Any, Any], Any] = getattr


def _uninterrupted(read: Callable[[Iterable[Any]], Iterable[Any]]) -> tuple[Any, ...]:
    """What `read`, which must be lazy and built in, makes of `sys._current_frames()`."""
    check, was_enabled = tee(starmap(gc.isenabled, _ONCE))
    disable = starmap(gc.disable, compress(_ONCE, check))
    enable = starmap(gc.enable, compress(_ONCE, was_enabled))
    found = read(starmap(sys._current_frames, _ONCE))
    return tuple(filter(None, chain(disable, found, enable)))
