"""Waits for `import torch_xla`, so that a process which never uses it is left as it was.

Every Python process of the job loads this module at start-up: it imports next to nothing.
"""

from __future__ import annotations

import os
import sys

from .marks import FOLDER_VARIABLE, LOADED_MARK, leave_mark

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType


def install() -> None:
    """Record this process from the moment it imports torch_xla."""
    leave_mark(os.environ[FOLDER_VARIABLE], LOADED_MARK)
    sys.meta_path.insert(0, _ImportWatcher())


class _ImportWatcher:
    """A finder that lets the others find torch_xla, then brackets its execution."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "torch_xla":
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            find = getattr(finder, "find_spec", None)
            spec: ModuleSpec | None = find(name, path, target) if find else None
            if spec is not None:
                self._bracket(spec)
                return spec
        return None

    def _bracket(self, spec: ModuleSpec) -> None:
        # Libraries call find_spec just to see whether torch_xla is there, so nothing starts yet.
        loader, origin = spec.loader, spec.origin
        if loader is None or origin is None or not hasattr(loader, "__dict__"):
            return
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            if module.__name__ != "torch_xla":
                execute(module)
                return
            from .session import Session

            vars(loader).pop("exec_module", None)
            session = Session(os.path.dirname(origin))
            session.before_import()
            execute(module)
            session.after_import(module)
            if self in sys.meta_path:
                sys.meta_path.remove(self)

        vars(loader)["exec_module"] = exec_module
