"""Find the line that makes a PyTorch/XLA job recompile, stall or crash.

    report = xlalog.analyze("xlalog-capture")
    for finding in report.problems:
        print(finding.file, finding.line, finding.message)

The names here are the whole public API. They load on first use, and never import torch.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from xlalog.model.errors import XlalogError
from xlalog.model.version import VERSION

if TYPE_CHECKING:
    from xlalog.api import Report, Run, analyze, load, parse_ir
    from xlalog.capture.inprocess import start_capture

__all__ = ["Report", "Run", "XlalogError", "analyze", "load", "parse_ir", "start_capture"]
__version__ = VERSION


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'xlalog' has no attribute {name!r}")
    module = "xlalog.capture.inprocess" if name == "start_capture" else "xlalog.api"
    return getattr(importlib.import_module(module), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
