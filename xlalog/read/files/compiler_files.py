"""Reads the files of a `--xla_dump_to` folder, each of which is one stage of one module."""

from __future__ import annotations

from collections.abc import Iterable

from xlalog.model.errors import ParseError
from xlalog.read.files import decode
from xlalog.read.files.kinds import MODULE_NAME, is_proto
from xlalog.read.graphs import hlo, plan, proto
from xlalog.read.graphs.forms import StoredGraph
from xlalog.read.records import FileSummary, Module


def read(summary: FileSummary, chunks: Iterable[bytes]) -> None:
    data = decode.whole(chunks, "the compiler's file")
    inputs = outputs = planned = None
    if is_proto(data):
        form, (nodes, inputs, outputs, planned) = "proto", proto.describe(data)
    else:
        data = data.replace(b"\r\n", b"\n")
        data = data if data.isascii() else data.decode(errors="replace").encode()
        if not data.startswith(b"HloModule "):
            form, nodes, planned = "plan", 0, plan.planned_bytes(data)
        elif data.find(b"\n}", data.rfind(b"\nENTRY ")) >= 0:
            form, nodes = "hlo", hlo.count_nodes(data)
        else:
            raise ParseError("an HLO module that is cut off")
    body = StoredGraph.of(form, nodes, data, summary.name)._replace(planned_bytes=planned)
    summary.module = _module(summary, body, inputs, outputs)


def promote(summary: FileSummary) -> None:
    """HLO text in the compiler's dump folder stands for a compile; pasted HLO does not."""
    if len(summary.loose_graphs) == 1:
        (record,) = summary.loose_graphs.values()
        if isinstance(record.body, StoredGraph) and not record.partial:
            summary.module = _module(summary, record.body)
            summary.loose_graphs.clear()


def _module(
    summary: FileSummary,
    body: StoredGraph,
    inputs: int | None = None,
    outputs: int | None = None,
) -> Module:
    found = MODULE_NAME.match(summary.basename)
    time = int(found[1]) / 1e6 if found and found[1] else None
    return Module(int(found[2]) if found else 0, time, body, inputs, outputs)
