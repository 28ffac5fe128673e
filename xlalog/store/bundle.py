"""A bundle's index, `bundle.json`, and the names of the files beside it."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any

from xlalog.model.errors import InputError
from xlalog.model.run import Run
from xlalog.model.version import BUNDLE_FORMAT, VERSION
from xlalog.store import codec

FORMAT = "xlalog-bundle"
INDEX = "bundle.json"
GRAPH_FOLDERS = {"graphs": "body", "compiled": "detail", "optimised": "optimised", "plans": "plan"}
"""The folder for each field of a GraphRecord that holds a graph."""

_INDEX_KEYS = {"format", "format_version", "xlalog", "removed", "run"}


def index_text(run: Run, removed: Sequence[str]) -> str:
    """`removed` names the kinds of thing that redaction took out."""
    index = {
        "format": FORMAT,
        "format_version": BUNDLE_FORMAT,
        "xlalog": VERSION,
        "removed": removed,
        "run": codec.dump(run, Run),
    }
    return json.dumps(index, separators=(",", ":"))


def run_in(index: Mapping[str, Any], name: str) -> Run:
    """The run, without its graphs' text and its derived fields. `name` is for messages."""
    version = index.get("format_version")
    if isinstance(version, int) and version > BUNDLE_FORMAT:
        raise InputError(
            f"{name} is a bundle of format {version}, and this xlalog reads up to "
            f"{BUNDLE_FORMAT}. Upgrade xlalog."
        )
    unknown = {key[:40] for key in index.keys() - _INDEX_KEYS}
    try:
        if missing := _INDEX_KEYS - index.keys():
            raise codec.Damaged(f"it lacks {min(missing)}")
        is_first_format = codec.load(version, int) == 1
        run = codec.load(index["run"], Run, unknown)
        if not is_first_format and "recorded" not in index["run"]:
            raise codec.Damaged("a Run lacks recorded")
        _check_references(run)
    except codec.Damaged as error:
        raise InputError(f"{name} is damaged ({error}). Ask for a new bundle.") from None
    return dataclasses.replace(
        run,
        recorded=tuple(one for one in run.recorded if one.fact is not None),
        warnings=(*run.warnings, *codec.unknown_notices(unknown)),
    )


def _check_references(run: Run) -> None:
    for timeline in run.timelines:
        if not all(0 <= at < len(timeline.kinds) for at in set(timeline.order)):
            raise codec.Damaged("a timeline names an event that it lacks")
        if not all(event.graph is None or event.graph in run.graphs for event in timeline.kinds):
            raise codec.Damaged("an event names a graph that the bundle lacks")
