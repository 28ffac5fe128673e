"""Seeds every Python process of a trial, and guards the user's files: this folder is on its path.

A job may start any interpreter, however old, so this file uses no recent syntax.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
_OLDEST_PYTHON = (3, 8)
_SEED = 0


class _AfterImport:
    """A finder that lets the others find a module, and acts on it once it is loaded."""

    def __init__(self, name, act):  # type: ignore[no-untyped-def]
        self._name, self._act = name, act

    def find_spec(self, name, path=None, target=None):  # type: ignore[no-untyped-def]
        if name != self._name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (one.find_spec(name, path, target) for one in later if hasattr(one, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def exec_module(module):  # type: ignore[no-untyped-def]
                execute(module)
                if module.__name__ == name:
                    self._act(module)

            vars(spec.loader)["exec_module"] = exec_module
        return spec


def _note_rules(helpers):  # type: ignore[no-untyped-def]
    """Lists the helpers' rules that the job uses, so that the patch need carry no others."""
    notes = os.open(os.environ["XLALOG_RULES"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    class Noting(dict):  # type: ignore[type-arg]
        def __getitem__(self, name):  # type: ignore[no-untyped-def]
            rule = dict.__getitem__(self, name)
            os.write(notes, (rule.__name__ + "\n").encode())
            return rule

    helpers.RULES = Noting(getattr(helpers, "RULES", {}))


def _prepare(root, project):
    # type: (str, str) -> None
    import random
    import runpy

    guard = runpy.run_path(os.path.join(_HERE, "guard.py"))["Guard"](root, project)
    guard.install()
    random.seed(_SEED)
    # Python seeds a forked child from the system.
    forks = []  # type: list[None]
    os.register_at_fork(
        before=lambda: forks.append(None), after_in_child=lambda: random.seed(_SEED + len(forks))
    )
    # torch_xla's own generator starts from a fixed seed.
    for name, act in (
        ("numpy.random", lambda module: module.seed(_SEED)),
        ("torch", lambda torch: torch.default_generator.manual_seed(_SEED)),
        ("torch", guard.watch_torch_save),
        (os.environ["XLALOG_HELPERS"], _note_rules),
    ):
        sys.meta_path.insert(0, _AfterImport(name, act))  # type: ignore[no-untyped-call]
    # An editable install of the project must lead to the edited copy.
    sys.path[:] = [
        root + entry
        if (entry + os.sep).startswith(project + os.sep) and not entry.startswith(sys.prefix)
        else entry
        for entry in sys.path
    ]


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
sys.path_importer_cache.pop(_HERE, None)
try:
    if sys.version_info >= _OLDEST_PYTHON:
        _prepare(os.environ["XLALOG_SCRATCH"], os.environ["XLALOG_PROJECT"])
finally:
    # Hand over to the sitecustomize that this one hides, as the probe's does.
    _this_module = sys.modules.pop("sitecustomize", None)
    __import__("sitecustomize")
