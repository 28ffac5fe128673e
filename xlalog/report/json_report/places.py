"""Source lines and stacks as JSON."""

from __future__ import annotations

from typing import Any

from xlalog.model.finding import Finding
from xlalog.model.graph import Frame, Stack
from xlalog.model.report import Site

Object = dict[str, Any]


def located(frame: Frame) -> Object:
    return {"function": frame.function, "file": frame.file, "line": frame.line}


def frame_json(frame: Frame | None) -> Object | None:
    return located(frame) if frame else None


def frames_json(frames: Stack) -> list[Object | None]:
    return [frame_json(frame) for frame in frames]


def place_json(item: Finding | Site) -> Object:
    return {
        "file": item.file,
        "line": item.line,
        "function": item.function,
        "source": item.source,
        "library_frame": frame_json(item.library_frame),
    }
