"""Device tensors that pile up step after step."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from xlalog.analysis.advice import memory as advice
from xlalog.analysis.code.stacks import Place
from xlalog.analysis.context import Context
from xlalog.analysis.finder import Finder
from xlalog.analysis.forward_lines import attributions
from xlalog.analysis.thresholds.memory import EMPTIED_SHARE, GROWTH_BYTES_PER_STEP
from xlalog.model.finding import Cost, Finding
from xlalog.model.graph import Frame, Graph, Node
from xlalog.model.memory import Pile, TensorGrowth
from xlalog.model.origin import Origin
from xlalog.model.terms import Kind, Severity
from xlalog.model.wording import plural, size

_DTYPE = re.compile(r"torch\.(bfloat|float|uint|int|complex|bool)(.*)")
_XLA_TYPES = dict(bfloat="bf", float="f", uint="u", int="s", complex="c", bool="pred")  # noqa: C408
_ASSIGNED = re.compile(r"([A-Za-z_]\w{0,80})(?:, *\w+)* *=[^=]")
_ADDS = r"(?:\.(?:append|appendleft|extend|add|insert|update)\(|\[[^\]]*\] *=[^=]| *\+=)"
_GRAPHS_SEARCHED = 8
_LINES_SEARCHED = 200


class _Maker(NamedTuple):
    """Where the kept tensors are made, and in which graph."""

    place: Place = Place()
    graphs: tuple[str, ...] = ()


def find(context: Context) -> Iterator[Finding]:
    """Ranks run the same code, so the first process that grows speaks for all."""
    for growth in context.run.facts(TensorGrowth):
        if len(growth.walks) >= 2 and not growth.is_slowing and _steps(growth) > 0:
            finding = _kept_tensors(context, growth) or _kept_history(context, growth)
            if finding:
                yield finding
                return


def _steps(growth: TensorGrowth) -> int:
    return growth.walks[-1].sync - growth.walks[-2].sync


def _was_emptied(amounts: list[int]) -> bool:
    """Whether it once fell back, as a list of one epoch's results does, and is no higher now."""
    highs = list(itertools.accumulate(amounts, max))
    lows = list(itertools.accumulate(amounts, min))
    fell = any(
        amount < high and high - amount >= EMPTIED_SHARE * (high - low)
        for amount, high, low in zip(amounts, highs, lows, strict=True)
    )
    return fell and amounts[-1] <= highs[-2]


def _kept_tensors(context: Context, growth: TensorGrowth) -> Finding | None:
    earlier, later = growth.walks[-2:]
    rate = (later.bytes - earlier.bytes) / _steps(growth)
    if rate < GROWTH_BYTES_PER_STEP or not growth.piles or growth.piles[0].limit is not None:
        return None
    if _was_emptied([walk.bytes for walk in growth.walks]):
        return None
    pile = growth.piles[0]
    maker = _maker(context, pile)
    where = f" in `{pile.holder}`" if pile.holder else ""
    return _finding(
        context,
        maker,
        message=f"{_shape_text(pile)} tensors pile up{where}: {size(rate)} more device memory "
        "every step.",
        advice=advice.KEPT_TENSORS,
        evidence=(
            f"Live tensors took {size(earlier.bytes)} after step {earlier.sync:,} and "
            f"{size(later.bytes)} after step {later.sync:,}.",
            *(
                f"{plural(one.tensors, 'tensor')} of {_shape_text(one)}, {size(one.bytes)} each: "
                f"{one.added:,} of them new."
                for one in growth.piles[:3]
            ),
        ),
        origin=_keeping_line(context, maker.place.user, pile.holder),
    )


def _kept_history(context: Context, growth: TensorGrowth) -> Finding | None:
    """Tensors that autograd saved are no Python objects: their sizes come from the step's graph."""
    earlier, later = growth.walks[-2:]
    hidden = (later.live - later.tensors - earlier.live + earlier.tensors) // _steps(growth)
    if hidden < 1 or not later.with_gradients or growth.counters_cleared:
        return None
    if _was_emptied([walk.live for walk in growth.walks]):
        return None
    for key, graph in itertools.islice(_repeated_graphs(context), 1):
        # Which outputs are kept is not known, so the smallest are taken.
        outputs = sorted(graph.roots, key=lambda node: node.shape.bytes)
        kept = [node for node in outputs if node.shape.dims][:hidden]
        rate = sum(node.shape.bytes for node in kept)
        if rate >= GROWTH_BYTES_PER_STEP:
            return _finding(
                context,
                _Maker(_place_of(context, graph, kept[-1]), (key,)),
                message=f"Tensors saved for a backward pass pile up: about {size(rate)} more "
                "device memory every step.",
                advice=advice.KEPT_HISTORY,
                evidence=(
                    f"{plural(earlier.live, 'tensor')} were alive after step {earlier.sync:,} and "
                    f"{later.live:,} after step {later.sync:,}. Python holds {later.tensors:,}.",
                ),
            )
    return None


def _finding(context: Context, maker: _Maker, **fields: object) -> Finding:
    return context.finding(
        maker.place,
        kind=Kind.MEMORY_GROWTH,
        severity=Severity.WARNING,
        cost=Cost(),
        graphs=maker.graphs,
        **fields,
    )


def _xla_type(pile: Pile) -> str:
    found = _DTYPE.fullmatch(pile.dtype)
    return _XLA_TYPES[found[1]] + found[2].replace("_", "") if found else pile.dtype


def _shape_text(pile: Pile) -> str:
    return f"{_xla_type(pile)}[{','.join(map(str, pile.dims))}]"


def _repeated_graphs(context: Context) -> Iterator[tuple[str, Graph]]:
    """The graphs that ran most often, and of equals the latest."""
    runs = dict.fromkeys(reversed(list(context.run.graphs)), 0)
    for event, times in itertools.chain.from_iterable(context.counts):
        if event.graph and event.executed:
            runs[event.graph] += times
    for key in sorted(runs, key=lambda key: -runs[key])[:_GRAPHS_SEARCHED]:
        if graph := context.graphs.best(key):
            yield key, graph


def _place_of(context: Context, graph: Graph, node: Node) -> Place:
    line = attributions(graph).get(node.id)
    return context.stacks.node_place(line.frames if line else ())


def _maker(context: Context, pile: Pile) -> _Maker:
    """A kept tensor was an output of a graph, or else was uploaded as an input."""
    for key, graph in _repeated_graphs(context):
        inputs = [node for node in graph.nodes if node.is_input and node.id not in graph.updated]
        alike = [node for node in (*graph.roots, *inputs) if node.shape.dims == pile.dims]
        same = [node for node in alike if node.shape.dtype == _xla_type(pile)] or alike
        makers = [_Maker(_place_of(context, graph, node), (key,)) for node in same]
        if makers:
            # Several tensors may share a shape. The source can tell which of them is kept.
            kept = (one for one in makers if _is_added(context, one.place.user, pile.holder))
            return next(kept, makers[0])
    return _Maker()


def _variable_set_at(context: Context, frame: Frame | None) -> str | None:
    found = _ASSIGNED.match(context.sources.line(frame) or "")
    return found[1] if found else None


def _is_added(context: Context, made: Frame | None, holder: str | None) -> bool:
    origin, variable = _keeping_line(context, made, holder), _variable_set_at(context, made)
    return bool(origin and variable and re.search(rf"\b{variable}\b", origin.source or ""))


def _keeping_line(context: Context, made: Frame | None, holder: str | None) -> Origin | None:
    """The next line that adds to the holder; or, if that has no name, adds what `made` assigns."""
    variable = _variable_set_at(context, made)
    if made is None or not (holder or variable):
        return None
    pattern = rf"\b{re.escape(holder)}{_ADDS}" if holder else rf"\w{_ADDS}.*\b{variable}\b"
    for number in range(made.line, made.line + _LINES_SEARCHED):
        frame = Frame("", made.file, number)
        if re.search(pattern, text := context.sources.line(frame) or ""):
            around = context.sources.around(frame)
            return (
                None if number == made.line else Origin(made.file, number, None, text, None, around)
            )
    return None


def could_show(context: Context) -> bool:
    """Only the probe sees live tensors."""
    return bool(context.run.environment.versions) and bool(context.steps)


FINDER = Finder(Kind.MEMORY_GROWTH, find, could_show)
