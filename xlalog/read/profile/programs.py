"""Finds the graphs that a profile ran among those of the run."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, MutableMapping

from xlalog.model.errors import ParseError
from xlalog.model.run import GraphRecord
from xlalog.read.graphs.forms import StoredGraph
from xlalog.read.records import FileSummary
from xlalog.store.hlo_schema import decode, text_of


def attach(summaries: Iterable[FileSummary], graphs: MutableMapping[str, GraphRecord]) -> list[str]:
    """Turn each profile file into a `Profile`. Returns the keys of the graphs that this added."""
    known = {
        _identity(record.optimised.raw()): key
        for key, record in graphs.items()
        if isinstance(record.optimised, StoredGraph) and record.optimised.form == "proto"
    }
    added = []
    for summary in summaries:
        if summary.profile is None:
            continue
        profile, protos = summary.profile
        keys: dict[str | None, str] = {}
        for program, proto in protos.items():
            if (identity := _identity(proto)) is None:
                summary.cut("a damaged graph in the profile")
                continue
            if identity not in known:
                name, nodes, checksum = identity
                key = known[identity] = f"{checksum:08x}{nodes:08x}"
                body = StoredGraph.of("proto", nodes, proto, summary.name)
                graphs[key] = GraphRecord(key, name, optimised=body)
                added.append(key)
            keys[program] = known[identity]
        ops = tuple(op._replace(graph=keys.get(op.program)) for op in profile.ops)
        summary.facts.append(profile._replace(ops=ops))
    return added


def _identity(proto: bytes) -> tuple[str, int, int] | None:
    """A graph's name, and the number and checksum of its instructions.

    Names repeat and module numbers change, but the instructions are what a profile refers to.
    """
    try:
        message, entry = decode(proto)
    except ParseError:
        return None
    checksum = 0
    for item in entry.instructions:
        checksum = zlib.crc32(item.name + item.shape.SerializeToString(), checksum)
    return text_of(message.module.name), len(entry.instructions), checksum
