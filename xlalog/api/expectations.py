"""Limits on what a block may compile, read and run on the CPU, for tests."""

from __future__ import annotations

import contextlib
import dataclasses
import sys

from xlalog.analysis.code.stacks import StackOptions
from xlalog.analysis.context import Context
from xlalog.analysis.over_limits import Allowance, explain
from xlalog.api.blocks import Block
from xlalog.api.common import Globs, stack_options
from xlalog.model.graph import Frame
from xlalog.model.run import GraphBody, GraphRecord

_UNEXECUTED = (
    "The block left its work unexecuted, so its compilations cannot be counted: torch_xla only "
    "records ops until a sync. Call torch_xla.sync() at the end of each step."
)
_LAST_GRAPHS: dict[Frame | None, GraphBody] = {}
"""What each line last ran in a block. A later block's first graph is compared with it."""


class Expectation(contextlib.ContextDecorator):
    """A context manager, and a decorator. It can be entered again, also within itself."""

    def __init__(self, limits: Allowance, options: StackOptions) -> None:
        self._limits = limits
        self._options = options
        self._open: list[Block] = []

    def __enter__(self) -> Block:
        block = Block(self._options, keeps_graphs=self._limits.compilations is not None)
        self._open.append(block)
        block._recorder.start(sys._getframe(1))
        return block

    def __exit__(self, kind: object, *_: object) -> None:
        __tracebackhide__ = True  # pytest then shows the test's own line.
        block = self._open.pop()
        block._recorder.stop()
        counts = Allowance(block.compilations, block.reads, block.fallbacks)
        try:
            if kind is None and self._limits.passed_by(counts):
                raise AssertionError(self._message(block, counts))
            counts_graphs = kind is None and self._limits.compilations is not None
            if counts_graphs and block._recorder.has_left_a_step():
                raise AssertionError(_UNEXECUTED)
        finally:
            _LAST_GRAPHS.update(block._last_graphs())

    def _message(self, block: Block, counts: Allowance) -> str:
        run = block._run()
        earlier = {line: f"earlier-{number}" for number, line in enumerate(_LAST_GRAPHS)}
        records = {
            key: GraphRecord(key, detail=_LAST_GRAPHS[line]) for line, key in earlier.items()
        }
        run = dataclasses.replace(run, graphs={**run.graphs, **records})
        reads = [(one.frames, one.counts.reads) for one in block._recorder.moments]
        return explain(Context(run, self._options, None), self._limits, counts, reads, earlier)


def expect(
    *,
    compilations: int | None = None,
    reads: int | None = None,
    fallbacks: int | None = None,
    user_code: Globs = (),
    library: Globs = (),
) -> Expectation:
    """`with xlalog.expect(compilations=2, reads=0):` fails if its block does more than that.

    The AssertionError names the lines. A limit that is left out is not checked. With a limit on
    compilations it also fails if the block ends with a step that was never executed.
    """
    limits = Allowance(compilations, reads, fallbacks)
    for name, limit in limits._asdict().items():
        if limit is not None and (type(limit) is not int or limit < 0):
            raise ValueError(f"{name} must be a whole number, 0 or more, not {limit!r}")
    return Expectation(limits, stack_options(False, None, user_code, library))
