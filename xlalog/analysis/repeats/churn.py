"""The recompiles of one function that have one cause, and the XLA graphs that they led to."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from xlalog.analysis.context import Context
from xlalog.model.dynamo import Changed, FunctionCompile, GuardMiss, as_written, resumed_at
from xlalog.model.graph import Frame, Stack
from xlalog.model.terms import Cause

FROM_A_BREAK = "___stack"
"""Starts Dynamo's name for the value that a graph break leaves to the resume function."""

_TENSOR_CHANGES = (Changed.SIZE, Changed.LAYOUT)


class Churn(NamedTuple):
    """The recompiles of one function that are put down to one subject."""

    function: Frame
    compiles: list[FunctionCompile]
    misses: list[GuardMiss]
    recompiles: int
    limit: int | None

    @property
    def miss(self) -> GuardMiss:
        """The last, or the last that names a line."""
        return next((one for one in reversed(self.misses) if one.frames), self.misses[-1])

    @property
    def values(self) -> list[str]:
        """In the order taken. A guard on a Python value gives only the old one."""
        misses = sorted(self.misses, key=lambda miss: miss.version)
        same = [miss for miss in misses if miss.aspect == self.aspect]
        values = [*(miss.expected for miss in same), *(miss.actual for miss in same)]
        return list(dict.fromkeys(filter(None, values)))

    @property
    def aspect(self) -> str:
        aspects = [miss.aspect for miss in self.misses]
        return max(dict.fromkeys(aspects), key=aspects.count)

    @property
    def name(self) -> str:
        """A wrapper's `args[0]` and `kwargs['mask']` are the caller's first argument and `mask`."""
        if found := re.fullmatch(r"args\[([0-9]{1,3})\]", self.miss.subject):
            return f"argument {int(found[1]) + 1}"
        return re.sub(r"^kwargs\['(\w+)'\]", r"\1", self.miss.subject)

    @property
    def is_input(self) -> bool:
        """Whether the caller passes it. An object's attribute may well change in the function."""
        subject, arguments = self.miss.subject, self.compiles[-1].arguments
        if "." in subject and (subject.startswith("self.") or not self.is_tensor):
            return False
        if arguments or self.compiles[-1].executions is not None:
            return re.split(r"[.\[]", subject)[0] in arguments
        return "." not in subject and self.is_tensor

    @property
    def is_tensor(self) -> bool:
        return self.miss.changed in _TENSOR_CHANGES

    @property
    def comes_from_break(self) -> bool:
        is_passed_on = self.miss.subject.startswith(FROM_A_BREAK) or (
            self.is_tensor and self.is_input
        )
        return is_passed_on and resumed_at(self.function) is not None

    @property
    def counts_on(self) -> bool:
        """Whether its values go up or down by one, as a counter's or a growing cache's do."""
        numbers = [int(value) for value in self.values if re.fullmatch(r"-?[0-9]{1,18}", value)]
        return {abs(after - before) for before, after in itertools.pairwise(numbers)} == {1}


def xla_compiles(context: Context, churns: list[Churn]) -> tuple[str, ...]:
    """The graphs of each function's later versions. A compiled graph runs from its `def` line."""
    functions = {churn.function for churn in churns}
    graphs: dict[Frame, dict[str, None]] = defaultdict(dict)
    for timeline in context.run.timelines:
        for event in timeline.kinds:
            if event.compiled and event.graph and event.cause == Cause.DYNAMO:
                for function in functions.intersection(event.frames):
                    graphs[function][event.graph] = None
    later = [key for keys in graphs.values() for key in list(keys)[1:]]
    later += [key for churn in churns if churn.limit for key in _after_the_limit(context, churn)]
    return tuple(dict.fromkeys(later))


def _after_the_limit(context: Context, churn: Churn) -> Iterator[str]:
    """torch_xla goes on tracing what Dynamo refuses, into the graph of the next sync or read."""
    refused_at = churn.compiles[-1].executions
    if refused_at is None:
        return
    by_trigger: dict[Stack, dict[str, None]] = defaultdict(dict)
    for timeline in context.run.timelines:
        executed = (event for event in timeline.events() if event.executed)
        for event in itertools.islice(executed, refused_at, None):
            if event.compiled and event.graph and event.cause != Cause.DYNAMO:
                by_trigger[event.frames][event.graph] = None
    function = as_written(churn.function)[:2]
    for keys in by_trigger.values():
        graph = context.graphs.best(list(keys)[-1])
        stacks = {node.frames for node in graph.nodes} if graph else ()
        if any(frame[:2] == function for stack in stacks for frame in stack):
            yield from keys
