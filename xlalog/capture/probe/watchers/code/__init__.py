"""Records the library code behind the job's stacks: code.json.

The runtime's own files say which lines matter. Their source, and the conditions that lead to
them, come from the text. If the job reads values or keeps compiling, the next step is also traced,
for the values of options, the branches that vary and the names of the inputs.
"""

from __future__ import annotations

import sys
import threading
import traceback
from types import FrameType

from ...watcher import Process, Watcher
from .batches import Batches
from .lines import Lines
from .logged import LoggedFrame, LoggedFrames
from .tracer import StepTracer

WARM_UP_STEPS = 2
"""Compiling in these first steps is no sign of trouble."""
TRACED_IN_A_ROW = 6
"""Steps traced since a new line was last cited: enough to see a random branch go both ways."""
MOST_TRACED = 24


class CodeWatcher(Watcher):
    name = "code"

    def __init__(self, process: Process) -> None:
        super().__init__(process)
        self._logged = LoggedFrames(process.folder)
        self._lines = Lines()
        self._batches = Batches()
        self._tracer: StepTracer | None = None
        self._thread: int | None = None
        self._traced = 0
        self._traces_left = 0
        self._compiles = self._uploads_saved = 0
        self._has_synced = False
        self._has_new_reads = False
        self._has_news = False

    def at_sync(self, count: int, caller: FrameType | None) -> None:
        self._has_synced = True
        self._thread = self._thread or threading.get_ident()
        if self._thread != threading.get_ident():
            return
        self._end_trace()
        compiled = self._has_compiled()
        # A read after the sync compiles nothing, so the first steps are looked at in any case.
        if not compiled and count > WARM_UP_STEPS:
            return
        self._read_logs()
        is_troubled = self._has_new_reads or (compiled and count > WARM_UP_STEPS)
        self._has_new_reads = False
        if is_troubled and self._may_trace():
            self._traced, self._traces_left = self._traced + 1, self._traces_left - 1
            self._tracer = StepTracer(self._lines.functions, self._lines.look_at, self._batches.add)
            self._tracer.start(caller)

    def each_second(self) -> None:
        if not self._has_synced and self._has_compiled():
            self._read_logs()

    def at_exit(self) -> None:
        self._end_trace()
        self._read_logs()
        # The frames of an uncaught error still have their variables.
        raised = list(traceback.walk_tb(getattr(sys, "last_traceback", None)))
        self._lines.add(
            LoggedFrame(f.f_code.co_name, f.f_code.co_filename, line) for f, line in raised
        )
        for frame, line in raised:
            self._lines.look_at(frame, {line})
            self._has_news = True

    def facts(self) -> dict[str, object] | None:
        uploads = sorted(self.process.uploaders)
        if not self._has_news and len(uploads) == self._uploads_saved:
            return None
        self._has_news, self._uploads_saved = False, len(uploads)
        return {
            "lines": list(filter(None, (line.fact() for line in self._lines.all))),
            "options": dict(self._lines.options),
            "uploads": [LoggedFrame(*one)._asdict() for one in uploads],
            "loaders": self._batches.facts(),
            "versions": dict(self._lines.versions),
        }

    def _has_compiled(self) -> bool:
        before = self._compiles
        self._compiles = self.process.runtime.cache_misses()
        return self._compiles != before

    def _read_logs(self) -> None:
        if self._lines.add(self._logged.new()):
            self._has_news, self._traces_left = True, TRACED_IN_A_ROW
            self._has_new_reads |= self._logged.has_reads

    def _may_trace(self) -> bool:
        """A debugger or a coverage tool that is already tracing is left alone."""
        return self._traces_left > 0 and self._traced < MOST_TRACED and sys.gettrace() is None

    def _end_trace(self) -> None:
        if tracer := self._tracer:
            self._tracer, self._has_news = None, True
            if tracer.is_whole:
                self._lines.count_step(tracer.runs)
            tracer.stop()
            if tracer.met_dynamo:
                self._traced = MOST_TRACED


WATCHER = CodeWatcher
