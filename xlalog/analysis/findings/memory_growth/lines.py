"""Finds the line that makes the tensors of a pile, and the line that keeps them."""

import ast
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from xlalog.analysis.code import statements
from xlalog.analysis.context import Context
from xlalog.analysis.graph.forward_lines import attributions
from xlalog.model.diagnosis import Place
from xlalog.model.graph import Frame, Graph, Node, Shape
from xlalog.model.memory import Pile
from xlalog.model.patterns import regex

_DTYPE = regex(r"torch\.(bfloat|float|uint|int|complex|bool)(.*)")
_XLA_TYPES = {"bfloat": "bf", "float": "f", "uint": "u", "int": "s", "complex": "c", "bool": "pred"}
_ADDING = ("append", "appendleft", "extend", "add", "insert", "update")
_MOST_GRAPHS = 8
_LINES_SEARCHED = 200

Ranks = tuple[str, ...]


class Maker(NamedTuple):
    """Where a tensor is made, and in which graph. One that `is_uploaded` is first used there."""

    place: Place = Place()
    graph: str | None = None
    is_uploaded: bool = False


def shape_of(pile: Pile) -> Shape:
    found = _DTYPE.fullmatch(pile.dtype)
    dtype = _XLA_TYPES[found[1]] + found[2].replace("_", "") if found else pile.dtype
    return Shape(dtype, pile.dims)


def repeated_graphs(context: Context, ranks: Ranks) -> Iterator[tuple[str, Graph]]:
    """The graphs that these ranks ran most often, and of equals the latest."""
    runs = sum((group.graph_runs for group in context.groups_of(ranks)), Counter[str]())
    latest_first = list(context.run.graphs)[::-1]
    for key in sorted(latest_first, key=lambda key: -runs[key])[:_MOST_GRAPHS]:
        if graph := context.graphs.best(key):
            yield key, graph


def place_of(context: Context, graph: Graph, node: Node) -> Place:
    frames = node.frames or getattr(attributions(graph).get(node.id), "frames", ())
    return context.stacks.node_place(frames)


def maker_of(context: Context, ranks: Ranks, pile: Pile) -> Maker:
    """A kept tensor was an output of a graph, or else was uploaded as an input."""
    shape = shape_of(pile)
    for key, graph in repeated_graphs(context, ranks):
        inputs = [node for node in graph.nodes if node.is_input and node.id not in graph.updated]
        alike = [node for node in (*graph.roots, *inputs) if node.shape.dims == shape.dims]
        same = [node for node in alike if node.shape.dtype == shape.dtype] or alike
        located = [node for node in same if node.frames] or same[:1]
        makers = [Maker(place_of(context, graph, node), key, node.is_input) for node in located]
        if makers:
            # Several tensors may share a shape. The source can tell which of them is kept.
            kept = (one for one in makers if _is_added(context, one.place.user, pile.holder))
            return next(kept, makers[0])
    return Maker()


def keeping_line(context: Context, made: Frame | None, holder: str | None) -> Frame | None:
    """The next line that adds to the holder; or, if that has no name, adds what `made` assigns."""
    variables = _set_at(context, made)
    if made is None or not (holder or variables):
        return None
    for below in range(_LINES_SEARCHED):
        frame = Frame("", made.file, made.line + below)
        for collection, added in _additions(context, frame):
            if collection.rpartition(".")[2] == holder or (not holder and variables & added):
                return frame
    return None


def _set_at(context: Context, frame: Frame | None) -> set[str]:
    return set(statements.assigned(statements.parsed(context.sources.line(frame))))


def _additions(context: Context, frame: Frame | None) -> Iterator[tuple[str, set[str]]]:
    """What a line adds to, and the names in what it adds: `kept.append(x)`, `total += x`."""
    for node in statements.nodes(statements.parsed(context.sources.line(frame))):
        match node:
            case ast.Call(ast.Attribute(collection, method)) if method in _ADDING:
                pass
            case ast.Assign([ast.Subscript(collection)]) | ast.AugAssign(collection):
                pass
            case _:
                continue
        while isinstance(collection, ast.Subscript):
            collection = collection.value
        yield statements.name_of(collection), set(statements.used(node))


def _is_added(context: Context, made: Frame | None, holder: str | None) -> bool:
    additions = _additions(context, keeping_line(context, made, holder))
    return any(_set_at(context, made) & added for _, added in additions)
