"""Finds a Python number that is passed to two graphs in different ways.

The runtime bakes a 0 or a 1 into the graph and passes any other number as an input. Equal numbers
share one input. So a schedule compiles once more when it meets 0, 1 or another number of the step.
"""

from __future__ import annotations

from typing import NamedTuple

from xlalog.analysis.diff.align import UNPAIRED, Alignment, Indexed


class Passing(NamedTuple):
    """The node at `at` stands in one graph where the other has another scalar input."""

    graph: Indexed
    at: int

    @property
    def is_shared(self) -> bool:
        """Whether it is another number's input, and not a constant."""
        return self.graph.nodes[self.at].is_input


def passed_otherwise(alignment: Alignment) -> Passing | None:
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
