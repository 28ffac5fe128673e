"""Charges each compilation, read and fallback of a block to the line that was running."""

from __future__ import annotations

import enum
import os
import time
import traceback
from collections.abc import Callable
from types import CodeType, FrameType
from typing import NamedTuple, Protocol

from xlalog.capture.block.counts import CounterRise, Meter
from xlalog.capture.block.pending import PendingGraph
from xlalog.capture.block.tracing import Tracer
from xlalog.capture.probe.shield import undisturbed
from xlalog.model.errors import CaptureError
from xlalog.model.graph import Frame, Stack

_OWN_FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_QUICKEST_EVENT = 5e-6
"""In seconds. No graph runs and no transfer ends this fast, so a quicker line needs no look."""


class Purpose(enum.Enum):
    """Why a function is followed."""

    JOB = enum.auto()
    SYNC = enum.auto()
    DYNAMO = enum.auto()
    CLEARS_COUNTERS = enum.auto()


# torch_xla's own functions are known by the binding that they call, since their names change.
_BINDINGS = {
    "_xla_step_marker": Purpose.SYNC,
    "_run_cached_graph": Purpose.DYNAMO,
    "_clear_xla_counters": Purpose.CLEARS_COUNTERS,
    "_clear_xla_metrics": Purpose.CLEARS_COUNTERS,
}


class Owners(Protocol):
    """Says whose code a frame is in."""

    def is_user(self, frame: Frame) -> bool: ...

    def is_third_party(self, frame: Frame) -> bool: ...


class Moment(NamedTuple):
    """What one line did, once. `graph` is what `keep_graph` gave for the graph that it ran."""

    frames: Stack
    purpose: Purpose
    counts: CounterRise
    graph: str | None


class BlockRecorder:
    """`keep_graph` takes an HloProto; without it none is asked for."""

    def __init__(self, owners: Owners, keep_graph: Callable[[bytes], str] | None) -> None:
        try:
            import torch._dynamo
            import torch_xla
        except ImportError as error:
            raise CaptureError(
                f"a block can be watched only where torch_xla imports ({error})."
            ) from None
        self.moments: list[Moment] = []
        self._owners = owners
        self._keep_graph = keep_graph
        self._bindings = torch_xla._XLAC
        self._meter = Meter(self._bindings)
        self._pending = PendingGraph(torch, self._bindings)
        self._tracer = Tracer(lambda frame: self._purpose(frame) is not None, self._listen)
        # By id, since hashing code is slow. The code is held so that its id is not used again.
        self._purposes: dict[int, tuple[Purpose | None, CodeType]] = {}
        self._frame: FrameType | None = None
        self._line = 0
        self._line_started = 0.0
        self._synced_graph: str | None = None
        self._had_locations = True
        self._graph = undisturbed(self._pending_graph)
        self._traced_when_run = self._syncs = 0

    def start(self, frame: FrameType) -> None:
        if self._keep_graph and hasattr(self._bindings, "_set_ir_debug"):
            self._had_locations = self._bindings._get_ir_debug()
            self._bindings._set_ir_debug(True)
        self._frame, self._line = frame, frame.f_lineno
        self._tracer.start(frame)

    def stop(self) -> None:
        self._tracer.stop()
        self._keep_graph = None
        self._look()
        self._frame = None
        if not self._had_locations:
            self._bindings._set_ir_debug(False)

    def has_left_a_step(self) -> bool:
        """Whether ops await a graph, and not just a few: half as many as a step had, or more."""
        left, step = self._meter.traced() - self._traced_when_run, self._traced_when_run
        return left > step / max(1, self._syncs) / 2 and undisturbed(self._pending.exists)()

    def _purpose(self, frame: FrameType) -> Purpose | None:
        """A library is followed only in its modules that import torch: the rest just cost time."""
        code = frame.f_code
        if id(code) not in self._purposes:
            file, purpose = code.co_filename, None
            if f"{os.sep}torch_xla{os.sep}" in file:
                purpose = next(
                    (_BINDINGS[name] for name in code.co_names if name in _BINDINGS), None
                )
            if purpose is None and not file.startswith(_OWN_FOLDER):
                place = Frame(code.co_name, file, 0)
                is_library = "torch" in frame.f_globals and self._owners.is_third_party(place)
                purpose = Purpose.JOB if is_library or self._owners.is_user(place) else None
            self._purposes[id(code)] = purpose, code
        return self._purposes[id(code)][0]

    def _listen(self, frame: FrameType, event: str) -> None:
        purpose = self._purpose(frame)
        if purpose is Purpose.CLEARS_COUNTERS:
            self._meter.traced()
        if purpose is Purpose.CLEARS_COUNTERS and event != "call":
            self._meter.skip()
        elif (
            purpose is not Purpose.JOB or time.perf_counter() - self._line_started > _QUICKEST_EVENT
        ):
            self._look()
        if purpose is Purpose.SYNC and event == "call":
            self._synced_graph = self._graph()
        running: FrameType | None = frame
        if event == "return":
            running = frame.f_back
            while running and self._purpose(running) is None:
                running = running.f_back
        if running:
            self._frame, self._line = running, running.f_lineno
        self._line_started = time.perf_counter()

    def _look(self) -> None:
        counts, frame = self._meter.take(), self._frame
        if counts is None or frame is None:
            return
        purpose = self._purpose(frame) or Purpose.JOB
        if counts.executions:
            self._traced_when_run = self._meter.traced()
            self._syncs += purpose is Purpose.SYNC
        graph = None
        if purpose is Purpose.SYNC and counts.executions:
            graph = self._synced_graph
        elif purpose is Purpose.JOB and counts.compilations:
            # A read gives no warning, but it leaves the ops behind its tensor pending.
            graph = self._graph(True)
        walk = [(frame, self._line), *(traceback.walk_stack(frame.f_back) if frame.f_back else ())]
        frames = tuple(
            Frame(at.f_code.co_name, at.f_code.co_filename, line or 0) for at, line in walk
        )
        self.moments.append(Moment(frames, purpose, counts, graph))

    def _pending_graph(self, or_else_inputs: bool = False) -> str | None:
        proto = self._pending.proto(or_else_inputs) if self._keep_graph else None
        return self._keep_graph(proto) if proto and self._keep_graph else None
