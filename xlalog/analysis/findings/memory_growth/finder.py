"""Decides from the probe's counts of live tensors whether they grow without a bound."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from xlalog.analysis.advice import memory as advice
from xlalog.analysis.context import Context
from xlalog.analysis.finder import Finder
from xlalog.analysis.findings.memory_growth import lines
from xlalog.analysis.findings.memory_growth.lines import Maker, Ranks
from xlalog.analysis.thresholds.memory import GROWTH_BYTES_PER_STEP
from xlalog.model.crash import Ending
from xlalog.model.finding import Finding
from xlalog.model.graph import Frame
from xlalog.model.memory import Pile, TensorGrowth
from xlalog.model.terms import Cause, Kind, Severity
from xlalog.model.wording import plural, size

_SHOWN = 3


def find(context: Context) -> Iterator[Finding]:
    """Ranks run the same code, so the first process that grows speaks for all."""
    for ranks, growth in context.run.facts_by_rank(TensorGrowth):
        if not growth.has_stopped and growth.steps > 0:
            for explain in (_counted_tensors, _uncounted_tensors):
                if finding := explain(context, ranks, growth):
                    yield finding
                    return


def _growing(context: Context, ranks: Ranks, growth: TensorGrowth) -> tuple[list[Pile], int]:
    """The piles that count, and the bytes that they gained.

    Where shapes vary, only the totals tell a gain from a turnover. But a loader's queue fills and
    drains by itself, so beside one only the piles that were there before count.
    """
    piles = [pile for pile in growth.piles if not pile.is_bounded]
    if any(site.cause == Cause.LOADER for one in context.groups_of(ranks) for site in one.runs):
        piles = [p for p in piles if p.tensors > p.added and not _is_prefetched(context, ranks, p)]
        return piles, sum(pile.bytes * pile.added for pile in piles)
    bounded = sum(pile.bytes * pile.added for pile in growth.piles if pile.is_bounded)
    return piles, growth.later.bytes - growth.earlier.bytes - bounded


def _is_prefetched(context: Context, ranks: Ranks, pile: Pile) -> bool:
    """A batch that is in no collection of the job's own, which would have a public name."""
    maker = lines.maker_of(context, ranks, pile)
    is_batch = maker.is_uploaded or maker.graph is None
    return is_batch and (not pile.holder or pile.holder.startswith("_"))


def _counted_tensors(context: Context, ranks: Ranks, growth: TensorGrowth) -> Finding | None:
    earlier, later = growth.earlier, growth.later
    piles, added = _growing(context, ranks, growth)
    rate = added / growth.steps
    if rate < GROWTH_BYTES_PER_STEP or not piles:
        return None
    pile, maker = piles[0], lines.maker_of(context, ranks, piles[0])
    evidence = (
        f"Live tensors took {size(earlier.bytes)} after step {earlier.sync:,} and "
        f"{size(later.bytes)} after step {later.sync:,}.",
        *(
            f"{plural(one.tensors, 'tensor')} of {lines.shape_of(one)}, {size(one.bytes)} each: "
            f"{one.added:,} of them new."
            for one in piles[:_SHOWN]
        ),
    )
    if pile.holder is None and later.with_gradients > earlier.with_gradients:
        return _kept_history(context, maker, size(rate), evidence)
    where = f" in `{pile.holder}`" if pile.holder else ""
    message = f"{lines.shape_of(pile)} tensors pile up{where}: {size(rate)} more every step."
    keeper = lines.keeping_line(context, maker.place.user, pile.holder)
    return _finding(context, maker, keeper, message, advice.KEPT_TENSORS, evidence)


def _uncounted_tensors(context: Context, ranks: Ranks, growth: TensorGrowth) -> Finding | None:
    """What autograd saves may never have been a Python object. Its size is then in the graph."""
    earlier, later = growth.earlier, growth.later
    hidden = (later.live - later.tensors - earlier.live + earlier.tensors) // growth.steps
    if hidden < 1 or not later.with_gradients or growth.counters_cleared:
        return None
    for key, graph in itertools.islice(lines.repeated_graphs(context, ranks), 1):
        # Which outputs are kept is not known, so the smallest are taken.
        outputs = sorted(graph.roots, key=lambda node: node.shape.bytes)
        kept = [node for node in outputs if node.shape.dims and node.frames][:hidden]
        rate = sum(node.shape.bytes for node in kept)
        if rate >= GROWTH_BYTES_PER_STEP:
            evidence = (
                f"{plural(earlier.live, 'tensor')} were alive after step {earlier.sync:,} and "
                f"{later.live:,} after step {later.sync:,}. Python holds {later.tensors:,}."
            )
            maker = Maker(lines.place_of(context, graph, kept[-1]), key)
            return _kept_history(context, maker, f"about {size(rate)}", (evidence,))
    return None


def _kept_history(context: Context, maker: Maker, rate: str, evidence: tuple[str, ...]) -> Finding:
    """The tensor that holds the history is most likely the last scalar that the step computes."""
    graph = context.graphs.best(maker.graph)
    scalars = [node for node in graph.roots if not node.shape.dims and node.frames] if graph else []
    last = max(scalars, key=lambda node: node.id, default=None)
    made = context.stacks.node_place(last.frames).user if last else None
    keeper = lines.keeping_line(context, made, None) or made
    message = f"Tensors saved for a backward pass pile up: {rate} more every step."
    return _finding(context, maker, keeper, message, advice.KEPT_HISTORY, evidence)


def _finding(
    context: Context,
    maker: Maker,
    keeper: Frame | None,
    message: str,
    cure: str,
    evidence: tuple[str, ...],
) -> Finding:
    made = maker.place.user
    is_elsewhere = keeper and (not made or keeper[1:] != made[1:])
    return context.finding(
        maker.place,
        kind=Kind.MEMORY_GROWTH,
        severity=Severity.WARNING,
        message=message,
        advice=cure,
        evidence=evidence,
        origin=context.origin(keeper) if keeper and is_elsewhere else None,
        graphs=(maker.graph,) if maker.graph else (),
    )


def could_show(context: Context) -> bool:
    """Only the probe counts tensors, at syncs. One too old to record an Ending did not."""
    return bool(context.run.facts(Ending) and context.steps)


FINDER = Finder(Kind.MEMORY_GROWTH, find, could_show)
