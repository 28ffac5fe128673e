"""Reads a stack: which frame is the user's, which library it called, and where to cut."""

import functools
import itertools
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from xlalog.analysis.code import paths
from xlalog.model.diagnosis import Place
from xlalog.model.graph import Frame, Stack
from xlalog.model.paths import LIBRARY, USER, Owner, is_ours, job_frames, normal, owner_of


class StackOptions(NamedTuple):
    """The command line's overrides. `user_code` and `library` are globs over paths."""

    full_stacks: bool = False
    entry_point: str | None = None
    user_code: tuple[str, ...] = ()
    library: tuple[str, ...] = ()


def _matches(path: str, globs: tuple[str, ...]) -> bool:
    return any(
        fnmatchcase(path, form)
        for glob in map(normal, globs)
        for form in (glob, f"*/{glob}", f"{glob.rstrip('/')}/*", f"*/{glob.rstrip('/')}/*")
    )


def _in_closure(frames: Stack) -> bool:
    return any(
        frame.function == "_run_step_closures" or frame.file.endswith("torch_xla/utils/closures.py")
        for frame in frames
    )


class Stacks:
    """`known` holds whole stacks, which give paths to the bare file names in text IR."""

    def __init__(
        self, options: StackOptions, library_paths: tuple[str, ...], known: Iterable[Stack]
    ) -> None:
        self._options = options
        self._library_paths = library_paths
        self._owner = functools.cache(self._find_owner)
        self.place = functools.cache(self._place)
        self.node_place = functools.cache(self._node_place)
        self._paths: dict[tuple[str, str | None], str] = {}
        self._known = list(dict.fromkeys(known))
        self.caller_of = functools.cache(self._caller_of)
        frames = dict.fromkeys(frame for stack in self._known for frame in stack)
        self.functions = {frame.function for frame in frames}
        for frame in sorted(frames, key=self.is_user):
            self._paths[frame.basename, frame.function] = frame.file
            self._paths[frame.basename, None] = frame.file

    def _find_owner(self, file: str) -> Owner:
        path = normal(file)
        if _matches(path, self._options.user_code) and not is_ours(path):
            return Owner(USER)
        owner = owner_of(path, self._library_paths)
        if owner.kind == USER and _matches(path, self._options.library):
            return Owner(LIBRARY, "/".join(path.split("/")[-2:]))
        return owner

    def is_user(self, frame: Frame) -> bool:
        return self._owner(frame.file).kind == USER

    def is_third_party(self, frame: Frame) -> bool:
        """Whether it is a library's other than torch or torch_xla."""
        return self._owner(frame.file).kind == LIBRARY

    def library_frames(self, frames: Stack) -> Stack:
        """Those beneath the user's innermost line that do work of their own, torch's included."""
        beneath = itertools.takewhile(lambda frame: not self.is_user(frame), frames)
        return tuple(
            frame
            for frame in beneath
            if self.is_third_party(frame)
            or paths.is_torch_code(self._owner(frame.file).short, frame.function)
        )

    def has_seen(self, frame: Frame) -> bool:
        """Whether a file's whole path is known. Text IR gives only names."""
        return frame.file != frame.basename or (frame.file, None) in self._paths

    def short(self, frame: Frame) -> Frame:
        """A frame whose path starts at its package, or is just its name."""
        return frame._replace(file=self._owner(frame.file).short or frame.basename)

    def _place(self, frames: Stack) -> Place:
        frames = job_frames(frames)
        owners = [self._owner(frame.file) for frame in frames]
        first = next((at for at, owner in enumerate(owners) if owner.kind == USER), None)
        launchers = [
            at
            for at, frame in enumerate(frames)
            if at > (first or 0)
            and owners[at].kind != USER
            and paths.is_launcher(normal(frame.file))
        ]
        end = launchers[0] if launchers else len(frames)
        above = range(end if first is None else first)
        library = next((self.short(frames[at]) for at in above if owners[at].kind == LIBRARY), None)
        if first is not None:
            end = max(at for at in range(end) if owners[at].kind == USER) + 1
        entry = [at for at, f in enumerate(frames) if f.function == self._options.entry_point]
        if self._options.full_stacks:
            end = len(frames)
        elif entry:
            end = entry[-1] + 1
        user = None if first is None else frames[first]
        inner = frames[0] if frames else None
        return Place(user, library, frames[:end], end < len(frames), inner, _in_closure(frames))

    def _caller_of(self, library: Frame) -> Place | None:
        """The line of the user's that calls into a library's file, if all known stacks agree."""
        callers: dict[Frame, Place] = {}
        for stack in self._known:
            place = self.place(stack)
            above = stack[: stack.index(place.user)] if place.user else ()
            if place.user and any(self.short(frame).file == library.file for frame in above):
                callers.setdefault(place.user, place)
        if len(callers) != 1:
            return None
        ((user, place),) = callers.items()
        frames = place.frames[place.frames.index(user) :] if user in place.frames else ()
        return place._replace(library=library, frames=frames, inner=library)

    def _node_place(self, frames: Stack) -> Place:
        """As `place`, for a node, whose one frame may have only a file's name."""
        if len(frames) != 1 or frames[0].file != frames[0].basename:
            return self.place(frames)
        frame = frames[0]
        path = self._paths.get((frame.file, frame.function))
        by_name = self._paths.get((frame.file, None))
        owner = paths.owner_by_name(frame.file, frame.function)
        # Many packages have an `__init__.py`, so for such a name the function must agree too.
        if path is None and by_name and not frame.file.startswith("_"):
            path = (
                by_name if owner != "torch" or self.is_user(frame._replace(file=by_name)) else None
            )
        if path or owner is None or _matches(frame.file, self._options.user_code):
            return self.place((frame._replace(file=path or frame.file),))
        return Place(None, frame if owner == "library" else None, frames, False, frame)
