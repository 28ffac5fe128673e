"""Decides from the probe's counts of live tensors whether they grow without a bound."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xlalog.analysis.context import Context
from xlalog.analysis.cures import cure
from xlalog.analysis.finder import Finder
from xlalog.analysis.findings.memory_growth import lines
from xlalog.analysis.findings.memory_growth.lines import Maker, Ranks
from xlalog.analysis.wording import memory as wording
from xlalog.model.crash import Ending
from xlalog.model.diagnosis import Diagnosis, Observation
from xlalog.model.graph import Frame
from xlalog.model.memory import Pile, TensorGrowth
from xlalog.model.terms import Cause, Kind

GROWTH_BYTES_PER_STEP = 256 * 1024
"""At this rate 16 GiB are gone in 65,000 steps, while a list of losses stays far below it."""


class PileUp(NamedTuple):
    """`piles` are the tensors that pile up, or none if Python holds no such tensors itself.

    `is_history` says that they are what autograd saved. `keeper` is the line that keeps them.
    """

    counts: TensorGrowth
    bytes_per_step: float
    piles: Sequence[Pile]
    is_history: bool
    keeper: Frame | None


def find(context: Context) -> Iterator[Observation[PileUp]]:
    """Ranks run the same code, so the first process that grows speaks for all."""
    for ranks, counts in context.run.facts_by_rank(TensorGrowth):
        if not counts.has_stopped and counts.steps > 0:
            for look in (_counted_tensors, _uncounted_tensors):
                if seen := look(context, ranks, counts):
                    yield seen
                    return


def _growing(context: Context, ranks: Ranks, counts: TensorGrowth) -> tuple[list[Pile], int]:
    """The piles that count, and the bytes that they gained.

    Where shapes vary, only the totals tell a gain from a turnover. But a loader's queue fills and
    drains by itself, so beside one only the piles that were there before count.
    """
    piles = [pile for pile in counts.piles if not pile.is_bounded]
    if any(site.cause == Cause.LOADER for one in context.groups_of(ranks) for site in one.runs):
        piles = [p for p in piles if p.tensors > p.added and not _is_prefetched(context, ranks, p)]
        return piles, sum(pile.bytes * pile.added for pile in piles)
    bounded = sum(pile.bytes * pile.added for pile in counts.piles if pile.is_bounded)
    return piles, counts.later.bytes - counts.earlier.bytes - bounded


def _is_prefetched(context: Context, ranks: Ranks, pile: Pile) -> bool:
    """A batch that is in no collection of the job's own, which would have a public name."""
    maker = lines.maker_of(context, ranks, pile)
    is_batch = maker.is_uploaded or maker.graph is None
    return is_batch and (not pile.holder or pile.holder.startswith("_"))


def _counted_tensors(
    context: Context, ranks: Ranks, counts: TensorGrowth
) -> Observation[PileUp] | None:
    piles, added = _growing(context, ranks, counts)
    rate = added / counts.steps
    if rate < GROWTH_BYTES_PER_STEP or not piles:
        return None
    pile, maker = piles[0], lines.maker_of(context, ranks, piles[0])
    if pile.holder is None and counts.later.with_gradients > counts.earlier.with_gradients:
        return _seen(maker, PileUp(counts, rate, piles, True, _history_keeper(context, maker)))
    keeper = lines.keeping_line(context, maker.place.user, pile.holder)
    return _seen(maker, PileUp(counts, rate, piles, False, keeper))


def _uncounted_tensors(
    context: Context, ranks: Ranks, counts: TensorGrowth
) -> Observation[PileUp] | None:
    """What autograd saves may never have been a Python object. Its size is then in the graph."""
    earlier, later = counts.earlier, counts.later
    hidden = (later.live - later.tensors - earlier.live + earlier.tensors) // counts.steps
    if hidden < 1 or not later.with_gradients or counts.counters_cleared:
        return None
    for key, graph in itertools.islice(lines.repeated_graphs(context, ranks), 1):
        # Which outputs are kept is not known, so the smallest are taken.
        outputs = sorted(graph.roots, key=lambda node: node.shape.bytes)
        kept = [node for node in outputs if node.shape.dims and node.frames][:hidden]
        rate = sum(node.shape.bytes for node in kept)
        if rate >= GROWTH_BYTES_PER_STEP:
            maker = Maker(lines.place_of(context, graph, kept[-1]), key)
            return _seen(maker, PileUp(counts, rate, (), True, _history_keeper(context, maker)))
    return None


def _history_keeper(context: Context, maker: Maker) -> Frame | None:
    """The tensor that holds the history is most likely the last scalar that the step computes."""
    graph = context.graphs.best(maker.graph)
    scalars = [node for node in graph.roots if not node.shape.dims and node.frames] if graph else []
    last = max(scalars, key=lambda node: node.id, default=None)
    made = context.stacks.node_place(last.frames).user if last else None
    return lines.keeping_line(context, made, None) or made


def _seen(maker: Maker, facts: PileUp) -> Observation[PileUp]:
    graphs = (maker.graph,) if maker.graph else ()
    return Observation(Kind.MEMORY_GROWTH, facts, maker.place, graphs=graphs)


def _diagnose(_: Context, seen: Observation[PileUp]) -> Diagnosis:
    id = "detach-what-is-kept" if seen.facts.is_history else "keep-on-the-host"
    return Diagnosis(cures=(cure(id),), origin=seen.facts.keeper)


def could_show(context: Context) -> bool:
    """Only the probe counts tensors, at syncs. One too old to record an Ending did not."""
    return bool(context.run.facts(Ending) and context.steps)


FINDER = Finder(Kind.MEMORY_GROWTH, find, could_show, rules=(_diagnose,), word=wording.growth)
