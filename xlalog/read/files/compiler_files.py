"""Reads the files of a `--xla_dump_to` folder, each of which is one stage of one module."""

from __future__ import annotations

from collections.abc import Iterable

from xlalog.model.errors import InputError, ParseError
from xlalog.model.patterns import regex
from xlalog.read.files import decode
from xlalog.read.graphs import hlo, plan, proto
from xlalog.read.graphs.forms import StoredGraph
from xlalog.read.records import FileSummary, Module

_PROTO_NAME = regex(r"\.hlo\.pb(?:\.\w+)?$")
_MODULE = regex(r"(?:([0-9]{16})\.)?module_([0-9]{1,9})\.")


def is_read_whole(summary: FileSummary, head: bytes) -> bool:
    """Whether a file is a proto, a plan or an optimised module, none of which is ever in a log."""
    if proto.looks_like_proto(head):
        return True
    if _PROTO_NAME.search(summary.name):
        raise InputError("it is not an HLO proto" if head else "the proto is empty")
    is_optimised = _MODULE.match(summary.basename) and "after_optimizations" in summary.basename
    return bool(plan.START.match(head) or (is_optimised and head.startswith(b"HloModule ")))


def read(summary: FileSummary, chunks: Iterable[bytes]) -> None:
    data = decode.whole(chunks, "the compiler's file")
    inputs = outputs = planned = None
    if proto.looks_like_proto(data):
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
    if _MODULE.match(summary.basename) and len(summary.loose_graphs) == 1:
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
    found = _MODULE.match(summary.basename)
    time = int(found[1]) / 1e6 if found and found[1] else None
    return Module(int(found[2]) if found else 0, time, body, inputs, outputs)
