"""Reads back what `xlalog bundle` wrote. docs/reports.md describes the format."""

from __future__ import annotations

import collections.abc
import dataclasses
import functools
import math
import types
import typing
from typing import Any

from xlalog.model.errors import InputError
from xlalog.model.run import GraphBody, GraphRecord, Run
from xlalog.model.version import BUNDLE_FORMAT
from xlalog.read.merge.captures import value
from xlalog.read.records import FileSummary

_hints = functools.cache(typing.get_type_hints)


def _revive(kind: Any, data: Any) -> Any:
    """JSON as the model type `kind`. Raises TypeError or ValueError where it does not fit."""
    origin, members = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if data is None or members[0] is GraphBody else _revive(members[0], data)
    if origin is collections.abc.Mapping:
        return {key: _revive(members[1], item) for key, item in _expect(dict, data).items()}
    if origin is collections.abc.Sequence or (origin is tuple and members[-1] is ...):
        return tuple(_revive(members[0], item) for item in _expect(list, data))
    if origin is tuple:
        return tuple(_revive(*pair) for pair in zip(members, _expect(list, data), strict=True))
    if kind in (str, bool):
        return _expect(kind, data)
    if kind in (int, float):
        number = _expect(int if kind is int or type(data) is int else float, data)
        if abs(number) > 1e30 or math.isnan(number):
            raise ValueError("a number is out of range")
        return kind(number)
    fields = _expect(dict, data)
    return kind(**{k: _revive(hint, fields[k]) for k, hint in _hints(kind).items() if k in fields})


def _expect(kind: type, data: Any) -> Any:
    if type(data) is not kind:
        raise TypeError(f"{kind.__name__} expected, {type(data).__name__} found")
    return data


def load_bundle(index: FileSummary, summaries: list[FileSummary]) -> Run:
    """The Run in a bundle's `bundle.json`, with the graphs that lie beside it."""
    version = value(index.document, "format_version", int) or 0
    if version > BUNDLE_FORMAT:
        raise InputError(
            f"{index.folder} is a bundle of format {version}, and this xlalog reads up to "
            f"{BUNDLE_FORMAT}. Upgrade xlalog."
        )
    try:
        run: Run = _revive(Run, value(index.document, "run", dict))
        for timeline in run.timelines:
            if not all(0 <= at < len(timeline.kinds) for at in set(timeline.order)):
                raise ValueError("a timeline names an event that it lacks")
            if not all(
                event.graph is None or event.graph in run.graphs for event in timeline.kinds
            ):
                raise ValueError("an event names a graph that the bundle lacks")
    except (TypeError, ValueError) as error:
        raise InputError(f"{index.name} is damaged ({error}). Ask for a new bundle.") from None
    graphs = {key: record._replace(key=key) for key, record in run.graphs.items()}
    for summary in summaries:
        folder = summary.folder.rpartition("/")[2]
        field = {"graphs": "body", "compiled": "detail"}.get(folder)
        key = summary.basename.partition(".")[0]
        if field and key in graphs:
            pasted = next(iter(summary.loose_graphs.values()), GraphRecord(key))
            body: Any = {field: summary.module.body if summary.module else pasted.body}
            graphs[key] = graphs[key]._replace(**body)
    return dataclasses.replace(run, graphs=graphs)
