"""Capturing the current process, for notebooks."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from xlalog.capture.folder import Manifest, create_folder
from xlalog.capture.probe import hook
from xlalog.capture.probe.marks import FOLDER_VARIABLE
from xlalog.capture.probe.switches import Settings
from xlalog.model.errors import CaptureError

_IR_FORMATS = ("text", "hlo", "stablehlo", "dot")


def start_capture(
    dir: str | os.PathLike[str] | None = None,
    *,
    ir: str = "text",
    light: bool = False,
    numbers: bool = False,
    profile: bool = False,
) -> Path:
    """Record this process, and the Python processes it starts, until it exits.

    Call it before anything imports torch_xla. It returns the folder, which `xlalog.analyze` can
    read at any time. `dir` must be new or empty; the default is `xlalog-capture`, then
    `xlalog-capture-2`, and so on. The other arguments are as for `xlalog capture`.
    """
    if ir not in _IR_FORMATS:
        raise CaptureError(f"ir={ir!r} is not a graph format. Use one of {', '.join(_IR_FORMATS)}.")
    if numbers and profile:
        raise CaptureError("profile=True would time the checks of numbers=True. Use one at a time.")
    if running := os.environ.get(FOLDER_VARIABLE):
        if dir is None or Path(dir).resolve() == Path(running):
            return Path(running)  # The same cell, run again.
        raise CaptureError(
            f"this process is already being captured, into {running}. "
            "Analyze that folder, or restart the kernel to begin another."
        )
    if "torch_xla" in sys.modules or "_XLAC" in sys.modules:
        raise CaptureError(
            "torch_xla is already imported, and it reads its debug switches as it loads. Restart "
            "the kernel and call xlalog.start_capture() first, before importing torch_xla or a "
            "library that does, such as transformers or accelerate."
        )
    folder = create_folder(None if dir is None else Path(dir)).resolve()
    settings = Settings(str(folder), ir, light, results=numbers, numbers=numbers, profile=profile)
    Manifest(settings, sys.orig_argv, os.environ, in_process=True)
    settings.export(os.environ)
    hook.install()
    return folder
