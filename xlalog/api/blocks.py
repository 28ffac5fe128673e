"""Recording one block of the running process: a test's step, or a notebook's cell."""

from __future__ import annotations

import hashlib
import linecache
import os
import sys
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from xlalog.analysis.code.stacks import StackOptions, Stacks
from xlalog.analysis.findings.cpu_fallback import LOWERED_ON_A_TPU
from xlalog.api.common import Globs, stack_options
from xlalog.capture.block.recorder import BlockRecorder, Moment, Purpose
from xlalog.capture.probe.sources import library_paths
from xlalog.model.graph import Frame
from xlalog.model.metrics import Totals
from xlalog.model.run import SCALAR_READ, Environment, Event, Fallback, GraphRecord, Run, Timeline
from xlalog.model.terms import Cause
from xlalog.read.graphs import proto
from xlalog.read.graphs.forms import StoredGraph

if TYPE_CHECKING:
    from xlalog.api.reports import Report

_SYNCS_FOR = {
    ("parallel_loader.py", "next"): Cause.LOADER,
    ("profiler.py", "__exit__"): Cause.STEP_TRACE,
    ("torch_xla.py", "_clear_pending_ops_before_compile"): Cause.COMPILED_ENTRY,
    ("torch_xla.py", "_compile"): Cause.COMPILED_STEP,
    ("dynamo_bridge.py", "extract_compiled_graph_helper"): Cause.DYNAMO_INPUTS,
    ("dynamo_bridge.py", "extract_internal"): Cause.DYNAMO_INPUTS,
}
"""Who may call a sync, besides the job itself."""


class Block:
    """What a `with` block did: its `compilations`, `reads` and `fallbacks`, and a `report`."""

    def __init__(self, options: StackOptions, keeps_graphs: bool = True) -> None:
        self._options = options
        self._graphs: dict[str, StoredGraph] = {}
        self._environment = Environment(library_paths=tuple(library_paths()))
        self._stacks = Stacks(options, self._environment.library_paths, ())
        self._recorder = BlockRecorder(self._stacks, self._keep_graph if keeps_graphs else None)

    def __enter__(self) -> Block:
        self._recorder.start(sys._getframe(1))
        return self

    def __exit__(self, *_: object) -> None:
        self._recorder.stop()

    @property
    def compilations(self) -> int:
        return sum(moment.counts.compilations for moment in self._recorder.moments)

    @property
    def reads(self) -> int:
        """Times that the job waited for values from the device: `.item()`, `.cpu()`, a print."""
        return sum(moment.counts.reads for moment in self._recorder.moments)

    @property
    def fallbacks(self) -> int:
        """Calls of ops that ran on the CPU, but for those that a TPU would have run itself."""
        is_stand_in = os.environ.get("PJRT_DEVICE", "CPU") == "CPU"
        excused = LOWERED_ON_A_TPU if is_stand_in else ()
        return sum(calls for op, calls in self._calls().items() if op not in excused)

    @property
    def report(self) -> Report:
        """The diagnosis of this block alone."""
        from xlalog.api.reports import analyze

        return analyze(
            self._run(), user_code=self._options.user_code, library=self._options.library
        )

    def _repr_html_(self) -> str:
        return self.report._repr_html_()

    def __str__(self) -> str:
        return str(self.report)

    def __repr__(self) -> str:
        return (
            f"<xlalog.Block: compilations={self.compilations}, reads={self.reads}, "
            f"fallbacks={self.fallbacks}>"
        )

    def _keep_graph(self, hlo_proto: bytes) -> str:
        """Its key, which like the runtime's hash does not depend on names or locations."""
        nodes = proto.parse(hlo_proto).nodes
        essentials = [
            (node.op, node.shape, node.operands, node.attributes, node.root) for node in nodes
        ]
        key = hashlib.blake2b(repr(essentials).encode(), digest_size=16).hexdigest()
        if key not in self._graphs:
            self._graphs[key] = StoredGraph.of("proto", len(nodes), hlo_proto)
        return key

    def _last_graphs(self) -> dict[Frame | None, StoredGraph]:
        return {
            self._stacks.place(moment.frames).user: self._graphs[moment.graph]
            for moment in self._recorder.moments
            if moment.graph
        }

    def _calls(self) -> Counter[str]:
        return sum((moment.counts.fallbacks for moment in self._recorder.moments), Counter())

    def _run(self) -> Run:
        moments = self._recorder.moments
        graphs: dict[str, GraphRecord] = {}
        kinds: dict[Event, int] = {}
        order = [kinds.setdefault(event, len(kinds)) for event in self._events(graphs)]
        calls: Counter[tuple[str, tuple[Frame, ...]]] = Counter()
        for moment in moments:
            for op, times in (
                *moment.counts.fallbacks.items(),
                (SCALAR_READ, moment.counts.scalar_reads),
            ):
                calls[op, moment.frames] += times
        totals = Totals(
            compilations=self.compilations,
            cache_hits=len(order) - self.compilations,
            executions=len(order),
            reads=self.reads,
            scalar_reads=sum(moment.counts.scalar_reads for moment in moments),
            calls=self._calls(),
            has_counters=True,
        )
        return Run(
            inputs=("a block of this process",),
            timelines=(Timeline("0", tuple(kinds), order),),
            graphs=graphs,
            executions=len(order),
            compilations=self.compilations,
            fallback_ops=tuple(sorted(totals.calls)),
            fallbacks=tuple(Fallback(*key, times) for key, times in calls.items() if times),
            environment=self._environment,
            sources={file: "".join(linecache.getlines(file)) for file in self._users_files()},
            totals=totals,
        )

    def _events(self, graphs: dict[str, GraphRecord]) -> Iterator[Event]:
        """Every execution. Each compilation adds a record to `graphs`, even of a known graph."""
        latest: dict[object, str] = {}
        for moment in self._recorder.moments:
            # A graph that was not seen is taken for the last one that its line compiled.
            look = (
                moment.graph if moment.purpose is Purpose.SYNC and moment.graph else moment.frames
            )
            body = self._graphs.get(moment.graph or "")
            for turn in range(moment.counts.executions):
                compiled = turn < moment.counts.compilations
                if compiled or look not in latest:
                    key = latest[look] = hashlib.blake2b(
                        b"%d" % len(graphs), digest_size=16
                    ).hexdigest()
                    seen = body if turn == 0 else None
                    graphs[key] = GraphRecord(key, detail=seen, nodes=seen.nodes if seen else None)
                yield Event(latest[look], _cause(moment), moment.frames, True, compiled)

    def _users_files(self) -> set[str]:
        stacks = {moment.frames for moment in self._recorder.moments}
        stacks |= {node.frames for graph in self._graphs.values() for node in graph.parse().nodes}
        return {frame.file for stack in stacks for frame in stack if self._stacks.is_user(frame)}


def _cause(moment: Moment) -> Cause:
    if moment.purpose is Purpose.SYNC:
        callers = (_SYNCS_FOR.get((frame.basename, frame.function)) for frame in moment.frames[:6])
        return next(filter(None, callers), Cause.SYNC)
    if moment.purpose is Purpose.DYNAMO:
        return Cause.DYNAMO
    return Cause.READ if moment.counts.reads or moment.counts.fallbacks else Cause.UNKNOWN


def watch(*, user_code: Globs = (), library: Globs = ()) -> Block:
    """`with xlalog.watch() as block:` records that block. It needs no `start_capture`."""
    return Block(stack_options(False, None, user_code, library))


def add_cell_magic(shell: Any) -> None:
    def xlalog(_line: str, cell: str) -> Report | None:
        """Run the cell, and report on it alone."""
        with watch() as block:
            result = shell.run_cell(cell)
        result.raise_error()
        return block.report

    shell.register_magic_function(xlalog, "cell")
