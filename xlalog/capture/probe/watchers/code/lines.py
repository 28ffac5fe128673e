"""What is known of each line that the runtime has cited: its source, and what it was seen to do."""

from __future__ import annotations

import contextlib
import sys
from collections import Counter
from collections.abc import Iterable
from types import FrameType
from typing import Any

from .....model.paths import MACHINERY
from ...built import built_at
from ...objects import config_of, constructor_options, stored_attributes, value_of
from ...sources import file_of, is_user, kind_of, read_source
from ...stacks import as_json
from .logged import LoggedFrame
from .outline import Outline, ParsedFile

MOST_LINES = 3000
MOST_VALUES = 4

_CALLS_ONLY = "torch/nn/modules/module.py"


class FollowedLine:
    """`shares` holds, for each condition, how often it went this line's way in each traced step."""

    def __init__(self, frame: LoggedFrame, outline: Outline) -> None:
        self.frame = frame
        self.outline = outline
        self.is_library = not is_user(frame.file)
        self.owner = outline.owner
        self.config: str | None = None
        self.built_at: dict[str, object] | None = None
        self.values: dict[str, list[str]] = {}
        self.shares: list[set[float]] = [set() for _ in outline.conditions]

    def fact(self) -> dict[str, Any] | None:
        """Of the user's own lines only the branches that vary are noted."""
        outline = self.outline
        conditions = [
            {
                "line": one.line,
                "source": one.source,
                "test": one.test,
                "holds": one.holds,
                "is_loop": one.is_loop,
                "is_shared": one.is_shared,
                "is_random": outline.is_random(one),
                "varies": len(shares) > 1 or outline.is_random(one),
            }
            for one, shares in zip(outline.conditions, self.shares)
        ]
        if not self.is_library:
            conditions = [one for one in conditions if one["varies"]]
            if not conditions:
                return None
        return {
            "frame": self.frame._asdict(),
            "source": outline.source if self.is_library else "",
            "is_check": outline.is_check,
            "owner": self.owner,
            "config": self.config,
            "built_at": self.built_at,
            "parameters": outline.parameters,
            "conditions": conditions,
            "definitions": outline.definitions if self.is_library else {},
            "values": {name: list(seen) for name, seen in list(self.values.items())},
        }


class Lines:
    """`functions` holds the lines by the file and the first line of their function.

    `options` holds what the constructor of each class takes, and `versions` each package's version.
    """

    def __init__(self) -> None:
        self.all: list[FollowedLine] = []
        self.functions: dict[tuple[str, int], list[FollowedLine]] = {}
        self.options: dict[str, dict[str, str]] = {}
        self.versions: dict[str, str] = {}

    def add(self, frames: Iterable[LoggedFrame]) -> bool:
        """Was any of them worth recording? Syntax trees are large, so none is kept."""
        by_file: dict[str, list[LoggedFrame]] = {}
        for frame in frames:
            if kind_of(frame.file) != MACHINERY and not frame.file.endswith(_CALLS_ONLY):
                by_file.setdefault(frame.file, []).append(frame)
        before = len(self.all)
        modules = {file_of(one): one for one in list(sys.modules.values())} if by_file else {}
        for file, cited in by_file.items():
            if len(self.all) < MOST_LINES:
                with contextlib.suppress(SyntaxError, ValueError, RecursionError):
                    self._add_file(ParsedFile(read_source(file)), cited, modules.get(file))
        return len(self.all) > before

    def _add_file(self, parsed: ParsedFile, frames: list[LoggedFrame], module: object) -> None:
        names = stored_attributes(module)
        if not is_user(frames[0].file):
            self._add_version(str(names.get("__name__")).partition(".")[0])
        for frame in frames:
            if outline := parsed.outline(frame.line):
                line = FollowedLine(frame, outline)
                self.all.append(line)
                self.functions.setdefault((frame.file, outline.start), []).append(line)
                owner: Any = names.get(outline.owner or "")
                if line.is_library and issubclass(type(owner), type):
                    self.options.setdefault(owner.__name__, constructor_options(owner))

    def _add_version(self, package: str) -> None:
        if package in self.versions:
            return
        version = stored_attributes(sys.modules.get(package)).get("__version__")
        if issubclass(type(version), str):
            self.versions[package] = str.__str__(version)
        else:
            from importlib import metadata

            with contextlib.suppress(metadata.PackageNotFoundError):
                self.versions[package] = metadata.version(package)

    def look_at(self, frame: FrameType, ran: set[int]) -> None:
        """Take the values from a call that has ended, for those of its lines that it ran."""
        lines = self.functions.get((frame.f_code.co_filename, frame.f_code.co_firstlineno), [])
        for line in [one for one in lines if one.is_library and one.frame.line in ran]:
            variables = frame.f_locals
            for name in line.outline.names:
                if (value := value_of(name, variables)) is not None:
                    seen = line.values.setdefault(name, [])
                    if value not in seen and len(seen) < MOST_VALUES:
                        seen.append(value)
            if "self" in variables:
                self._take_owner(line, variables["self"])

    def _take_owner(self, line: FollowedLine, owner: object) -> None:
        """The class of the object, which is often a subclass of the one that holds the line."""
        line.owner = type(owner).__name__
        users = as_json(call for call in built_at(owner) if is_user(call[0].co_filename))
        line.built_at = next(iter(users), line.built_at)
        if line.owner not in self.options:
            self.options[line.owner] = constructor_options(type(owner))
        if line.config is None and (config := config_of(owner)):
            line.config, self.options[config[0]] = config

    def count_step(self, runs: Counter[tuple[str, int]]) -> None:
        for line in self.all:
            file = line.frame.file
            for one, shares in zip(line.outline.conditions, line.shares):
                if tested := runs[file, one.line]:
                    shares.add(runs[file, one.marker] / tested)
