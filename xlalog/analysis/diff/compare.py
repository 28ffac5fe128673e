"""Says how any two graphs differ, opening only one pair for each kind of difference.

Every graph is counted by label, which is cheap. A pair whose censuses differ as those of an opened
pair do has that pair's changes, with values from its own censuses.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from xlalog.analysis.context import Context
from xlalog.analysis.diff.change import Change, with_values
from xlalog.analysis.diff.contrast import CensusTotals, Contrast, Slot
from xlalog.analysis.diff.describe import Differ
from xlalog.model.census import Label, label_of
from xlalog.model.errors import InputError
from xlalog.model.graph import Node
from xlalog.model.patterns import regex
from xlalog.model.run import GraphBody
from xlalog.model.terms import Reason

RELATED_SHARE = 0.6
"""Unrelated models share common ops, but rarely this share of the smaller graph."""
UNLOCATED_SHARE = 0.1
"""A backward pass has no source lines, but a graph with a tenth of its relative's had them off."""
PARTLY_LOCATED_SHARE = 0.9
"""Graphs with the same ops have the same source lines, unless they were off for part of one."""
_KEPT_SURVEYS = 64
_EXAMPLES_TRIED = 8
_ARRAY = regex(r"(\w+)\[([0-9,]*)\]")


class Difference(NamedTuple):
    """How two graphs differ. `found` is empty if nothing that was printed tells them apart.

    `example` is the opened pair of the same kind, to which the positions in `found` refer.
    `borrows_lines` says that the newer graph was traced without source locations.
    """

    found: tuple[Change, ...]
    example: tuple[str, str]
    same_structure: bool
    replays: bool
    only_values_differ: bool
    borrows_lines: bool = False


class Likeness(NamedTuple):
    """`score` is 0 for unrelated graphs, up to 1 for similar ones and 2 for the same ops.

    `nodes` are those of the smaller graph.
    """

    score: float = 0
    nodes: int = 0
    same_inputs: bool = False


class _Example(NamedTuple):
    difference: Difference
    gone: dict[Slot, list[Label]]
    come: dict[Slot, list[Label]]


class _Digest(NamedTuple):
    """What is kept of every graph. `ops` is a position in `Comparer._op_counts`."""

    ops: int
    inputs: int
    located_share: float


class Comparer:
    def __init__(self, context: Context) -> None:
        self.differ = Differ(context.graphs, context.stacks)
        self._graphs = context.graphs
        self._surveys: dict[int, CensusTotals | None] = {}
        self._digests: dict[int, _Digest | None] = {}
        self._op_counts: list[Counter[str]] = []
        self._op_positions: dict[frozenset[tuple[str, int]], int] = {}
        self._examples: dict[Hashable, list[_Example]] = defaultdict(list)
        self._op_likeness = functools.cache(self._find_op_likeness)
        self.difference = functools.cache(self._difference)
        self.outline = functools.cache(self._outline)

    def is_whole(self, key: str | None) -> bool:
        """Whether the input holds all of a graph's text."""
        return bool(key and self._graphs.size(key) and self._graphs.has(key))

    def likeness(self, before: str, after: str) -> Likeness:
        readable = self._readable(before, after)
        if not readable:
            return Likeness()
        (_, old), (_, new) = readable
        score, nodes, _ = self._op_likeness(old.ops, new.ops)
        return Likeness(score, nodes, old.inputs == new.inputs)

    def _outline(self, key: str | None) -> Hashable:
        """Equal for graphs with the same ops on the same shapes."""
        record = self._graphs.records.get(key or "")
        body = record and (record.body or record.detail)
        survey = self._survey(body) if body else None
        return survey.outline if survey else key

    def _survey(self, body: GraphBody) -> CensusTotals | None:
        if id(body) in self._surveys:
            survey = self._surveys.pop(id(body))
        else:
            try:
                survey = CensusTotals(census) if (census := body.census()) else None
            except InputError:
                survey = None
                self._graphs.parse(body, keep=False)  # Counts the loss.
        self._surveys[id(body)] = survey
        if len(self._surveys) > _KEPT_SURVEYS:
            del self._surveys[next(iter(self._surveys))]
        return survey

    def _digest(self, body: GraphBody) -> _Digest | None:
        if id(body) not in self._digests:
            self._digests[id(body)] = None
            if survey := self._survey(body):
                ops = frozenset(survey.ops.items())
                if ops not in self._op_positions:
                    self._op_positions[ops] = len(self._op_counts)
                    self._op_counts.append(survey.ops)
                self._digests[id(body)] = _Digest(
                    self._op_positions[ops], survey.inputs, survey.located_share
                )
        return self._digests[id(body)]

    def _readable(self, before: str, after: str) -> list[tuple[GraphBody, _Digest]]:
        """Both graphs in the best form in which both can be read, or nothing."""
        for one, other in self._graphs.common_forms(before, after):
            old, new = self._digest(one), self._digest(other)
            if old and new:
                return [(one, old), (other, new)]
        return []

    def _find_op_likeness(self, first: int, second: int) -> Likeness:
        old, new = self._op_counts[first], self._op_counts[second]
        shared, smaller = (old & new).total(), min(old.total(), new.total())
        if shared < RELATED_SHARE * smaller:
            return Likeness()
        return Likeness(shared / (old | new).total() + (first == second), smaller)

    def _difference(self, before: str, after: str) -> Difference | None:
        """None if the input lacks either graph."""
        readable = self._readable(before, after)
        if not readable:
            return None
        (old_body, old), (new_body, new) = readable
        if self._arrange_loan(before, after, old, new):
            return self._opened(before, after)
        surveys = self._survey(old_body), self._survey(new_body)
        assert surveys[0] and surveys[1]
        contrast = Contrast(surveys[0], surveys[1])
        records = self._graphs.records
        hashes = records[before].root_hashes, records[after].root_hashes
        examples = self._examples[contrast.kind(hashes)]
        for example in examples[-_EXAMPLES_TRIED:]:
            found = [_by_analogy(change, example, contrast) for change in example.difference.found]
            if all(found):
                return example.difference._replace(found=tuple(filter(None, found)))
        difference = self._opened(before, after)
        if difference:
            examples.append(_Example(difference, contrast.gone, contrast.come))
            del examples[:-_EXAMPLES_TRIED]
        return difference

    def _arrange_loan(self, before: str, after: str, old: _Digest, new: _Digest) -> bool:
        """Whether either graph borrows its source locations. A loan passes down the line."""
        lenders = self.differ.lenders
        least = PARTLY_LOCATED_SHARE if old.ops == new.ops else UNLOCATED_SHARE
        if new.located_share < least * old.located_share:
            lenders.setdefault(after, before)
        elif old.located_share < least * new.located_share:
            lenders.setdefault(before, after)
        elif lenders.get(before, after) != after and new.located_share <= old.located_share:
            lenders.setdefault(after, lenders[before])
        return before in lenders or after in lenders

    def _opened(self, before: str, after: str) -> Difference | None:
        changes = self.differ.changes(before, after)
        if changes is None:
            return None
        return Difference(
            tuple(changes.found),
            (before, after),
            changes.alignment.same_structure,
            changes.replays,
            changes.only_values_differ,
            after in self.differ.lenders,
        )


def comparer(context: Context) -> Comparer:
    """The one that all finders share."""
    return context.once(Comparer)


def _by_analogy(change: Change, example: _Example, contrast: Contrast) -> Change | None:
    """An example's change with another pair's values; None if its censuses do not give them."""
    if change.passing:
        return None  # That lies in the wiring, which no census holds.
    if change.reason == Reason.STRUCTURE:
        if not change.counted:
            return None
        before, after = (
            str(sum(survey.slots.get((change.ops[0], where), 0) for where in change.counted))
            for survey in (contrast.old, contrast.new)
        )
        return change._replace(before=before, after=after)
    if not change.after:
        return change  # A hidden constant has no values.
    assert change.old and change.new
    old = _counterpart(change.old, example.gone, contrast.gone)
    new = _counterpart(change.new, example.come, contrast.come)
    return old and new and with_values(change, old, new)


def _counterpart(
    node: Node, theirs: dict[Slot, list[Label]], ours: dict[Slot, list[Label]]
) -> Node | None:
    """The node as it is in another graph, whose differing labels come in the same order."""
    label = label_of(node)
    known, other = theirs.get(label[:2], []), ours.get(label[:2], [])
    if label not in known or len(known) != len(other):
        return None
    _, _, shape, attributes = other[known.index(label)]
    if shape == label[2]:
        return node._replace(attributes=attributes)
    array = _ARRAY.fullmatch(shape)
    dims = tuple(int(size) for size in array[2].split(",") if size) if array else ()
    if not array or (array[1], len(dims)) != (node.shape.dtype, len(node.shape.dims)):
        return None
    return node._replace(shape=node.shape._replace(dims=dims), attributes=attributes)
