"""Replays an op that could not be lowered. There is no HLO for it, only its node in the lazy IR."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from xlalog.capture.repro.builder import TORCH_DTYPES, Input
from xlalog.capture.repro.script import OpCall
from xlalog.model.graph import Graph, Node

_ATEN = re.compile(r"aten::([a-z_][a-z0-9_]{0,60})")
_NUMBERS = re.compile(r"[\d(), .e+-]{1,200}")
_DESCRIPTIVE = ("xla_shape", "dynamic_dims", "num_outputs")


def calls(graph: Graph, error: str) -> Iterator[tuple[Node, OpCall]]:
    """A guess at the call behind each node that the error names. Only a try can confirm one."""
    named = set(_ATEN.findall(error[:500]))
    nodes = {node.id: node for node in graph.nodes}
    for node in graph.nodes:
        op = _ATEN.fullmatch(node.op)
        if not op or op[1] not in named:
            continue
        try:
            inputs = tuple(_input(nodes[one.node], one.output) for one in node.operands)
        except LookupError:
            continue
        yield node, OpCall(op[1], inputs, tuple(_arguments(node)))


def _input(node: Node, output: int | None) -> Input:
    shape = node.shape if output is None else node.shape.members[output]
    return Input(tuple(size or 0 for size in shape.dims), TORCH_DTYPES[shape.dtype])


def _arguments(node: Node) -> Iterator[object]:
    for name, value in node.attributes:
        if name not in _DESCRIPTIVE and _NUMBERS.fullmatch(value):
            try:
                yield ast.literal_eval(value)
            except (SyntaxError, ValueError):
                return
