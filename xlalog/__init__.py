"""Find the line that makes a PyTorch/XLA job slow, wrong, hang or crash, and cure it.

    report = xlalog.analyze("xlalog-capture")
    for finding in report.problems:
        print(finding.file, finding.line, finding.message)

The names here are the whole public API. They load on first use, and none imports torch for that.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from xlalog.model.errors import XlalogError
from xlalog.model.version import VERSION

if TYPE_CHECKING:
    from xlalog.api.blocks import Block as Block
    from xlalog.api.blocks import watch as watch
    from xlalog.api.bundles import Bundle as Bundle
    from xlalog.api.bundles import bundle as bundle
    from xlalog.api.comparisons import Comparison as Comparison
    from xlalog.api.comparisons import compare as compare
    from xlalog.api.expectations import expect as expect
    from xlalog.api.fixes import Fix as Fix
    from xlalog.api.fixes import fix as fix
    from xlalog.api.graphs import Diff as Diff
    from xlalog.api.graphs import diff as diff
    from xlalog.api.graphs import graph as graph
    from xlalog.api.reports import Report as Report
    from xlalog.api.reports import analyze as analyze
    from xlalog.api.repro import Reproducer as Reproducer
    from xlalog.api.repro import repro as repro
    from xlalog.api.runs import Run as Run
    from xlalog.api.runs import load as load
    from xlalog.api.runs import parse_ir as parse_ir
    from xlalog.capture.inprocess import start_capture as start_capture

_NAMES = {
    "api.blocks": "Block watch",
    "api.bundles": "Bundle bundle",
    "api.comparisons": "Comparison compare",
    "api.expectations": "expect",
    "api.fixes": "Fix fix",
    "api.graphs": "Diff diff graph",
    "api.reports": "Report analyze",
    "api.repro": "Reproducer repro",
    "api.runs": "Run load parse_ir",
    "capture.inprocess": "start_capture",
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}

__all__ = ["XlalogError"]
__all__ += _MODULES
__version__ = VERSION


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'xlalog' has no attribute {name!r}")
    return getattr(importlib.import_module(f"xlalog.{_MODULES[name]}"), name)


def load_ipython_extension(shell: object) -> None:
    """`%load_ext xlalog` adds the cell magic `%%xlalog`, which reports on its cell."""
    from xlalog.api.blocks import add_cell_magic

    add_cell_magic(shell)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
