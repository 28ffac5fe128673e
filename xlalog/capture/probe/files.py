"""Writing the capture folder's own files, so that a kill at any moment leaves them readable."""

from __future__ import annotations

import contextlib
import json
import os
import re
import socket

FAULT_FILE = "fault.txt"
UNSYNCED_FILE = "unsynced.json"
STATUS_FILE = ".status"
"""One byte: the status that the process exited with."""


def write_json(path: str, value: object, indent: int | None = 1) -> None:
    """Replace the file in one step. Without an indent it is smaller, and much quicker to make."""
    separators = (",", ": " if indent else ":")
    write_bytes(path, f"{json.dumps(value, indent=indent, separators=separators)}\n".encode())


def write_bytes(path: str, data: bytes) -> None:
    """Replace the file in one step."""
    folder, name = os.path.split(path)
    draft = os.path.join(folder, f".{name}.draft")
    try:
        with open(draft, "wb") as file:
            file.write(data)
        os.replace(draft, path)
    except OSError:
        with contextlib.suppress(OSError):
            os.remove(draft)
        raise


def process_folder(capture: str, label: object) -> str:
    """Make a new folder for one process. A long job can see the same pid twice."""
    host = re.sub(r"[^\w.-]", "_", socket.gethostname())
    first = folder = os.path.join(capture, "processes", f"{host}-{label}")
    attempt = 1
    while os.path.exists(folder):
        attempt += 1
        folder = f"{first}-{attempt}"
    os.makedirs(os.path.join(folder, "hlo"))
    return folder
