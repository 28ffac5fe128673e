"""Reads what an object stores without running any of its code."""

from __future__ import annotations

from typing import Any


def stored_attributes(holder: object) -> dict[str, Any]:
    """Like `vars`, which would make a lazy module load. Empty if it has no `__dict__`."""
    try:
        return dict(object.__getattribute__(holder, "__dict__"))
    except AttributeError:
        return {}
