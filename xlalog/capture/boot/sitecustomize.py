"""Loads the probe into every Python process of a job: this folder is put on its PYTHONPATH.

A job may start any interpreter, however old, so this file uses no recent syntax.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
_OLDEST_PYTHON = (3, 8)


def _load_probe():
    # type: () -> None
    """Under another name, and without the package's `__init__`, which needs a newer Python."""
    import importlib

    package = sys.modules["_xlalog"] = type(sys)("_xlalog")
    package.__path__ = [os.path.dirname(os.path.dirname(_HERE))]
    importlib.import_module("_xlalog.capture.probe.hook").install()


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
sys.path_importer_cache.pop(_HERE, None)
try:
    if sys.version_info >= _OLDEST_PYTHON and os.environ.get("XLALOG_FOLDER"):
        _load_probe()
finally:
    # Hand over to the sitecustomize that this one hides. Python 2 empties the globals of a module
    # that nothing refers to, hence the name. If there is none, `site` ignores the ImportError.
    _this_module = sys.modules.pop("sitecustomize", None)
    __import__("sitecustomize")
