"""Finds a changing Python number that no node shows."""

from collections.abc import Collection
from typing import NamedTuple

from xlalog.analysis.diff.align import UNPAIRED, Alignment, Indexed

_TAKES_INDEXES = frozenset(
    "select generic_slice slice narrow update_slice unselect as_strided as_strided_view_update "
    "diagonal diagonal_view_update roll triu tril constant_pad_nd".split()
)
_TAKES_NUMBERS = frozenset(
    "Constant threshold hardtanh elu softplus softshrink hardshrink rrelu_with_noise "
    "native_dropout dropout scatter_value index_fill masked_fill linspace flip permute cumsum "
    "native_batch_norm nll_loss smooth_l1_loss norm topk sort kthvalue cdist_forward".split()
)


# What speaks for a suspect. An index is the commonest culprit by far.
_FOR_AN_INDEX, _FEEDS_ALL_CHANGED, _FOR_A_NUMBER = 4, 3, 2
IN_USER_CODE = 3


class Passing(NamedTuple):
    """The node at `at` stands in one graph where the other has another scalar input."""

    graph: Indexed
    at: int

    @property
    def is_shared(self) -> bool:
        """Whether it is another number's input, and not a constant."""
        return self.graph.nodes[self.at].is_input


def passed_otherwise(alignment: Alignment) -> Passing | None:
    """A 0 or a 1 is part of the graph, any other number is an input, and equal ones share it.

    So a schedule compiles once more when it meets 0, 1 or another number of the step.
    """
    old, new = alignment.old, alignment.new
    for side, unpaired, partners, other in (
        (old, alignment.removed, alignment.successor, new),
        (new, alignment.added, alignment.partner, old),
    ):
        for at in (at for at in unpaired if side.nodes[at].is_input):
            for user in side.users[at] if not side.nodes[at].shape.dims else ():
                operands = other.operands[partners[user]] if partners[user] != UNPAIRED else []
                if len(operands) == len(side.operands[user]):
                    there = operands[side.operands[user].index(at)]
                    if not other.operands[there] and not other.nodes[there].shape.dims:
                        return Passing(other, there)
    if not (alignment.added or alignment.removed):
        for _, operand in alignment.rewired():
            if new.nodes[operand].is_input and not new.nodes[operand].shape.dims:
                return Passing(new, operand)
    return None


def suspects(
    graph: Indexed, old_hashes: str, new_hashes: str, visible: Collection[int]
) -> list[tuple[int, int]]:
    """Nodes that may hold a constant that text IR does not print, each with a weight.

    Each output has a hash over all that feeds it. The node that changed feeds every output whose
    hash changed and none of the others, and is an op that takes a Python number.
    `visible` holds nodes that are seen to change. The outputs that they feed tell nothing.
    """
    pairs = list(zip(old_hashes.split(", "), new_hashes.split(", "), strict=False))
    changed = {index for index, (old, new) in enumerate(pairs) if old != new}
    if not changed and (old_hashes or visible):
        return []
    # Each node's outputs as bits. Python's integers make this quick for thousands of them.
    feeds = [0] * len(graph.nodes)
    moved = steady = 0
    for at in reversed(range(len(feeds))):
        root = graph.nodes[at].root
        if root is not None and root < max(len(pairs), len(feeds)):
            feeds[at] |= 1 << root
            if root in changed or not old_hashes:
                moved |= 1 << root
            else:
                steady |= 1 << root
        for operand in graph.operands[at]:
            feeds[operand] |= feeds[at]
    for at in visible:
        moved &= ~feeds[at]
    found = []
    for at, node in enumerate(graph.nodes):
        if feeds[at] & moved and not feeds[at] & steady and not node.is_input:
            name = node.op.rpartition(":")[2]
            weight = _FOR_AN_INDEX * (name in _TAKES_INDEXES)
            weight += _FOR_A_NUMBER * (name in _TAKES_NUMBERS)
            if weight or not visible:
                found.append((at, weight + _FEEDS_ALL_CHANGED * (feeds[at] & moved == moved)))
    return found
