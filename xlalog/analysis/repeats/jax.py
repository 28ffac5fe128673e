"""Jitted functions that JAX, or torchax on top of it, compiles again and again.

A dump folder mixes unrelated programs: transfers, single ops and every jitted function. Two are
versions of one function only if they have the same name and are called from the same line.
"""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from xlalog.analysis.context import Context
from xlalog.analysis.diff.change import Change
from xlalog.analysis.diff.describe import Differ, describe
from xlalog.analysis.repeats.judge import FREE_VALUES, VariantSeries, severity
from xlalog.model.diagnosis import Cost, Observation
from xlalog.model.front_end import JaxPrograms
from xlalog.model.graph import Frame, Graph, Stack
from xlalog.model.terms import Kind, Reason

# JAX keeps this many frames of each op, so a stack of this length may lack the calling line.
JAX_STACK_FRAMES = 10


class Jitted(NamedTuple):
    """How the versions of `module` differ. `argument` names the input that changes, if one does."""

    module: str
    argument: str | None
    changes: list[Change]


class _Jit(NamedTuple):
    """`name` is the module's, and `call` the job's line that calls it, if a stack reaches that."""

    name: str
    call: Frame | None


def find(context: Context) -> Iterator[Observation[Jitted]]:
    worst: dict[_Jit, list[str]] = {}
    stacks: dict[_Jit, Stack] = {}
    for programs in context.run.facts(JaxPrograms):
        keys = [key for key in programs.graphs if key in context.run.graphs]
        named = Counter(context.run.graphs[key].name for key in keys)
        versions: dict[_Jit, list[str]] = defaultdict(list)
        for key in keys:
            name = context.run.graphs[key].name or ""
            graph = context.graphs.best(key) if named[name] > FREE_VALUES else None
            if graph and (callers := _callers(name, graph)) is not None:
                function = _Jit(name, context.stacks.place(callers).user)
                versions[function].append(key)
                stacks[function] = callers
        for function, keys in versions.items():
            worst[function] = max(keys, worst.get(function, []), key=len)
    for function, keys in worst.items():
        if len(keys) > FREE_VALUES:
            yield _observed(context, function.name, stacks[function], keys)


def _callers(name: str, graph: Graph) -> Stack | None:
    """The stack that called a jitted function. None for a transfer or a single op."""
    stacks = list(dict.fromkeys(node.frames for node in graph.nodes if node.frames))
    own = [
        stack[at + 1 :]
        for stack in stacks
        for at, frame in enumerate(stack)
        if _is_jitted(frame, name) and (len(stack) < JAX_STACK_FRAMES or stack[at + 1 :])
    ]
    if own:
        return max(own, key=len)
    if len(stacks) < 2 or _are_one_torch_op(stacks):
        return None
    whole = [stack[::-1] for stack in stacks if len(stack) < JAX_STACK_FRAMES]
    shared = itertools.takewhile(lambda frames: len(set(frames)) == 1, zip(*whole, strict=False))
    return tuple(frames[0] for frames in shared)[::-1]


def _is_jitted(frame: Frame, module: str) -> bool:
    """Whether the frame is of the function that a module is named after."""
    function = re.sub(r"\W", "_", frame.function.rpartition(".")[2]).strip("_")
    return function == module.partition("_")[2].strip("_") and not _is_torchax_op(frame)


def _is_torchax_op(frame: Frame) -> bool:
    return "torchax/ops/" in frame.file


def _are_one_torch_op(stacks: list[Stack]) -> bool:
    """torchax writes some ops as several lines of JAX, all below one call from outside it."""
    outside = {next((f for f in stack if "torchax/" not in f.file), None) for stack in stacks}
    return len(outside) == 1 and all(any(map(_is_torchax_op, stack)) for stack in stacks)


def _observed(
    context: Context, module: str, callers: Stack, keys: list[str]
) -> Observation[Jitted]:
    differ = Differ(context.graphs, context.stacks)
    pairs = [
        (*pair, differ.changes(*pair)) for pair in itertools.pairwise(keys) if len(set(pair)) > 1
    ]
    firsts = [changes.found[0] for *_, changes in pairs if changes and changes.found]
    reasons = Counter(change.reason for change in firsts)
    reason = Reason(reasons.most_common(1)[0][0]) if reasons else Reason.UNKNOWN
    typical = [change for change in firsts if change.reason == reason]
    name = typical[-1].node.scope if typical and typical[-1].node.is_input else None
    place = context.stacks.place(callers)
    if typical and not typical[-1].node.is_input and typical[-1].place.user:
        place = typical[-1].place if reason != Reason.CONSTANT or not place.user else place
    if place.user is None and (graph := context.graphs.best(keys[-1])):
        places = (context.stacks.place(node.frames) for node in graph.nodes)
        place = next((one for one in places if one.user), place)
    before, after, changes = pairs[-1] if pairs else ("", "", None)
    return Observation(
        Kind.RECOMPILE,
        Jitted(module, name, typical),
        place,
        severity(VariantSeries(reason, len(keys), is_function=True).is_problem),
        reason,
        Cost(len(keys) - 1, "compilations"),
        graphs=tuple(dict.fromkeys(keys)),
        compiled=tuple(dict.fromkeys(keys[1:])),
        diff=describe(before, after, changes) if changes else None,
    )
