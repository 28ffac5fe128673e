"""Finds the op that a graph failed on: the one that the error names, or the one that is new."""

import enum
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from xlalog.analysis.context import Context
from xlalog.analysis.findings.crash.failing_graph import FailingGraph
from xlalog.analysis.findings.crash.root_errors import RootError
from xlalog.analysis.graph.forward_lines import Attribution, attributions
from xlalog.model.diagnosis import Place
from xlalog.model.error_family import Family
from xlalog.model.graph import Frame, Graph, Node, Stack

MOST_SUSPECT_LINES = 3
"""With suspect ops from more lines than this, naming the first would be a guess."""
_CUSTOM_CALLS = ("custom-call", "custom_call")
# Lowering adds these around any other op, so a new one of them means nothing.
_GLUE_OPS = frozenset(
    {"constant", "broadcast", "reshape", "tuple", "get-tuple-element", "convert", "copy"}
)
_COMMON_DTYPES = frozenset({"f32", "s32", "s64", "pred", "tuple"})


class Clue(enum.Enum):
    """What points to an op."""

    NAMED = enum.auto()
    IS_KERNEL = enum.auto()
    OP_NAMED = enum.auto()
    DTYPE_NAMED = enum.auto()
    SHAPE_NAMED = enum.auto()
    NEW_OP = enum.auto()
    NEW_SHAPE = enum.auto()


class Suspect(NamedTuple):
    """The op at fault. `op` is empty if only its stack is known.

    One that was inferred has `clues`, and `others` then lists the runners-up. An op
    that `is_backward` has the place of the forward op that it belongs to.
    """

    place: Place
    op: str = ""
    clues: tuple[Clue, ...] = ()
    others: tuple[Frame, ...] = ()
    is_backward: bool = False


def op_at_fault(context: Context, root: RootError, failing: FailingGraph | None) -> Suspect | None:
    graph = context.graphs.best(failing.key) if failing else None
    words = {word for crash in root.members for word in crash.op_words}
    frames = max((crash.op_frames for crash in root.members), key=len)
    if len(frames) <= 1 and graph and (node := _named(graph, words, frames)):
        line = _lines(graph).get(node.id) if not node.frames else None
        place = context.stacks.node_place(line.frames if line else node.frames)
        return Suspect(place, _name(node), is_backward=bool(line and line.backward))
    if frames:
        return Suspect(context.stacks.node_place(frames))
    if not (failing and graph):
        return None
    lines = _lines(graph)
    placed = (n._replace(frames=lines[n.id].frames) if n.id in lines else n for n in graph.nodes)
    nodes = [node for node in placed if node.frames and not node.is_input]
    return _narrowed(context, nodes, _clues(context, root.family, words, failing))


def _lines(graph: Graph) -> Mapping[int, Attribution]:
    """Ops without a stack are the backward pass, unless `--light` had turned stacks off."""
    has_stacks = any(node.frames and not node.is_input for node in graph.nodes)
    return attributions(graph) if has_stacks else {}


def _name(node: Node) -> str:
    return node.attribute("custom_call_target") or node.label


def _named(graph: Graph, words: set[str], location: Stack) -> Node | None:
    """The instruction that the error quotes by name, or else one from the line that it cites."""
    quoted = [node for name, node in zip(graph.names, graph.nodes, strict=False) if name in words]
    # An instruction is quoted with its operands, which come before it in the graph.
    if quoted and (not location or _is_at(quoted[-1], location[0])):
        return quoted[-1]
    there = [node for node in graph.nodes if location and _is_at(node, location[0])]
    fitting = [node for node in there if _is_op_in(node, words)] or there
    of_its_shape = [node for node in fitting if node.shape.text(layout=False) in words]
    return next(iter(of_its_shape or fitting), None)


def _is_at(node: Node, frame: Frame) -> bool:
    return node.location is not None and node.location.place == frame.place


_Test = tuple[Clue, Callable[[Node], bool]]


def _clues(
    context: Context, family: Family, words: set[str], failing: FailingGraph
) -> Iterator[_Test]:
    """Strongest first."""
    yield Clue.NAMED, lambda node: node.attribute("custom_call_target") in words
    if family == Family.UNKNOWN_KERNEL or family.name.startswith("KERNEL"):
        yield Clue.IS_KERNEL, lambda node: node.op.endswith(_CUSTOM_CALLS)
    yield Clue.OP_NAMED, lambda node: _is_op_in(node, words)
    wide = ("f64", "c128") if family == Family.WIDE_TYPE else ()
    dtypes = {word.partition("[")[0] for word in words}.union(wide) - _COMMON_DTYPES
    yield Clue.DTYPE_NAMED, lambda node: node.shape.dtype in dtypes
    yield (
        Clue.SHAPE_NAMED,
        lambda node: bool(node.shape.dims) and node.shape.text(layout=False) in words,
    )
    pair = context.graphs.pair(failing.worked, failing.key) if failing.worked else None
    if pair and failing.is_new:
        yield from _novelties(context, pair[0])


def _is_op_in(node: Node, words: set[str]) -> bool:
    return node.op in words or node.label.rpartition(" ")[2] in words


def _novelties(context: Context, worked: Graph) -> Iterator[_Test]:
    """What the last graph that worked did not have: a kind of op, an op at a line, or a shape."""

    def kind(node: Node) -> object:
        return _name(node).partition(" ")[0], node.shape.dtype

    def kind_at_line(node: Node) -> object:
        return kind(node), context.stacks.node_place(node.frames).user

    def shape(node: Node) -> object:
        return node.op, node.shape

    def is_new(trait: Callable[[Node], object]) -> Callable[[Node], bool]:
        known = set(map(trait, worked.nodes))
        return lambda node: node.op not in _GLUE_OPS and trait(node) not in known

    for trait in (kind, kind_at_line):
        yield Clue.NEW_OP, is_new(trait)
    yield Clue.NEW_SHAPE, is_new(shape)


def _narrowed(context: Context, nodes: list[Node], clues: Iterator[_Test]) -> Suspect | None:
    """Apply each clue that leaves some op, until the ops that are left come from one line."""
    reasons: list[Clue] = []
    lines: dict[Frame | None, Node] = {}
    for clue, fits in clues:
        if not (fitting := list(filter(fits, nodes))):
            continue
        nodes, lines = fitting, {}
        reasons.append(clue)
        for node in nodes:
            lines.setdefault(context.stacks.node_place(node.frames).user, node)
        if len(lines) == 1:
            break
    if not 0 < len(lines) <= MOST_SUSPECT_LINES:
        return None
    first, *_ = lines.values()
    others = tuple(filter(None, list(lines)[1:]))
    place = context.stacks.node_place(first.frames)
    return Suspect(place, _name(first), tuple(dict.fromkeys(reasons)), others)
