"""The JSON files that every capture folder has. docs/capture-folder.md describes the folder.

A capture may have been cut short, so a key that is missing or wrong is reported and the rest is
used. The files of the probe's watchers are facts, spelled out in `store/keys`.
"""

import typing
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from xlalog.model.errors import InputError
from xlalog.model.run import Notice
from xlalog.model.version import CAPTURE_FORMAT
from xlalog.store import codec

MANIFEST, PROCESS, SOURCES = "xlalog-capture", "xlalog-process", "xlalog-sources"


class Manifest(NamedTuple):
    """manifest.json. The fields are its keys."""

    format_version: int = 1
    xlalog: str = ""
    command: tuple[str, ...] = ()
    cwd: str | None = None
    host: str | None = None
    user: str | None = None
    home: str | None = None
    started: str | None = None
    finished: str | None = None
    options: Mapping[str, Any] = {}
    variables: Mapping[str, str] = {}
    versions: Mapping[str, str] = {}
    ended: str = "unknown"
    exit_status: int | None = None
    signal: str | None = None
    notes: tuple[Notice, ...] = ()
    in_process: bool = False


class Process(NamedTuple):
    """process.json. The fields are its keys. Each of `compiles` is (epoch of its end, seconds).

    `program` is the script or module. `started` is the epoch at which it imported torch_xla or
    was forked, and `seen` that of its exit.
    """

    host: str | None = None
    pid: int | None = None
    rank: int | None = None
    local_rank: int | None = None
    world_size: int | None = None
    versions: Mapping[str, str] = {}
    device: str | None = None
    library_paths: tuple[str, ...] = ()
    variables: Mapping[str, str] = {}
    eager: bool = False
    fallback_ops: tuple[str, ...] = ()
    compiles: tuple[tuple[float, float], ...] = ()
    syncs: int = 0
    final: bool = False
    metrics_cleared: bool = False
    error: str | None = None
    program: str | None = None
    started: float | None = None
    seen: float | None = None


class StoredSources(NamedTuple):
    """sources.json: the text of the user's files, by path."""

    files: Mapping[str, str] = {}


File = TypeVar("File", Manifest, Process, StoredSources)

_OPTIONAL = {"in_process", "program", "started", "seen"}
"""Keys that not every file has. `in_process` is written by `start_capture` alone."""


def refuse_newer(manifest: Mapping[str, Any], folder: str) -> None:
    version = manifest.get("format_version")
    if isinstance(version, int) and version > CAPTURE_FORMAT:
        raise InputError(
            f"{folder or '.'} is a capture of format {version}, and this xlalog reads up "
            f"to {CAPTURE_FORMAT}. Upgrade xlalog."
        )


def read(document: Mapping[str, Any], kind: type[File]) -> tuple[File, list[str]]:
    """The file, and what is wrong with it. Keys that it does not know are passed over."""
    types = typing.get_type_hints(kind)
    faults = [f"{key} is missing" for key in sorted(types.keys() - document.keys() - _OPTIONAL)]
    values = {}
    for key in (key for key in types if key in document):
        try:
            values[key] = codec.load(document[key], types[key])
        except codec.Damaged as error:
            faults.append(f"{key}: {error}")
    return kind(**values), faults
