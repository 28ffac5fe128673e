"""Records why torch.compile compiles a function again, and where it breaks a graph.

Dynamo offers both to `torch._logging.trace_structured`, as text that is built only on demand. This
listens there, so no logger is switched on and the job prints what it always did. It runs only
while Dynamo compiles, and has returned before any graph does.
"""

from __future__ import annotations

import re
import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

from ..shield import shielded
from ..sources import file_of
from ..stacks import frame_json
from ..watcher import Process, Watcher

_MOST_COMPILES = 2000
_MOST_CALLERS = 60
_MOST_REASONS = 16
_MOST_CHARACTERS = 20_000
_HEARD = ("artifact", "dynamo_start", "dynamo_cpp_guards_str", "compilation_metrics")
_REFUSED = "recompile_limit reached"
_SHORT_PATH = re.compile(r"# (\S+\.py):[0-9]+ in ")
_TENSOR_NAME = re.compile(r"tensor '(.+)' ")
_LOCAL = re.compile(r"L\['(\w+)'\]")


class DynamoWatcher(Watcher):
    name = "dynamo"

    def __init__(self, process: Process) -> None:
        super().__init__(process)
        self._compiles: list[dict[str, Any]] = []
        self._open: dict[str, dict[str, Any]] = {}
        self._dropped = 0
        self._files: dict[str, None] = {}
        self._is_unsaved = False
        self._executions = self._last_count = self._executions_saved = 0
        # torch_xla imports Dynamo. Before 2.3, torch has no structured log.
        logging = sys.modules.get("torch._logging")
        eval_frame = sys.modules.get("torch._dynamo.eval_frame")
        if eval_frame and hasattr(logging, "trace_structured"):
            self._listen(logging, eval_frame.skip_code)

    def _listen(self, logging: Any, hide_from_dynamo: Callable[[object], None]) -> None:
        # A forked child replaces the listener that it inherits.
        original = getattr(logging.trace_structured, "unwatched", logging.trace_structured)
        hear = shielded(self._hear)

        def trace_structured(name: str, *args: Any, **options: Any) -> None:
            if name in _HEARD:
                hear(name, args[0] if args else options.get("metadata_fn", dict), options)
            original(name, *args, **options)

        hide_from_dynamo(trace_structured.__code__)
        vars(trace_structured)["unwatched"] = original
        logging.trace_structured = trace_structured

    def _hear(self, name: str, describe: Callable[[], Any], options: dict[str, Any]) -> None:
        if frame := _compiling_frame():
            self._record(frame, name, describe, options.get("payload_fn", str))

    def _record(
        self, frame: FrameType, name: str, describe: Callable[[], Any], text: Callable[[], Any]
    ) -> None:
        key = str(frame.f_locals["compile_id"])
        if key not in self._open:
            self._open[key] = self._begin(frame)
        record = self._open[key]
        if name == "dynamo_start":
            record["failure"] = ""
        elif name == "compilation_metrics":
            self._end(self._open.pop(key), describe())
        elif name == "dynamo_cpp_guards_str":
            if tensors := {name for one in record["reasons"] for name in _TENSOR_NAME.findall(one)}:
                record["guards"] = self._noting_files(_guards_on(tensors, text()))
        elif describe().get("name") == "recompile_reasons":
            reasons = text()
            listed = [reasons] if isinstance(reasons, str) else reasons
            record["reasons"] = self._noting_files(listed[:_MOST_REASONS])
            # Unless it now starts. Up to torch 2.5, nothing else marks a compile as refused.
            record["failure"], self._is_unsaved = _REFUSED, True
        elif describe().get("name") == "dynamo_graph_break_reason":
            message = text().partition("\nTraceback (most recent call last)")[0]
            record["breaks"].append(message[:_MOST_CHARACTERS])

    def _begin(self, frame: FrameType) -> dict[str, Any]:
        code = frame.f_locals["code"]
        callers = (
            frame_json(one.f_code.co_name, one.f_code.co_filename, one.f_lineno)
            for one, _ in traceback.walk_stack(frame)
            if not re.search(r"torch[/\\](?:_dynamo[/\\]|_utils_internal)", one.f_code.co_filename)
        )
        # *args and **kwargs follow the named arguments, and each has a bit in the flags.
        count = code.co_argcount + code.co_kwonlyargcount + bin(code.co_flags & 12).count("1")
        return {
            "function": frame_json(code.co_name, code.co_filename, code.co_firstlineno),
            "callers": list(callers)[:_MOST_CALLERS],
            "arguments": code.co_varnames[:count],
            "reasons": [],
            "guards": [],
            "breaks": [],
            "failure": "",
            "failed_at": None,
            "ops": None,
            "seconds": None,
            "executions": self._count_executions(),
        }

    def _end(self, record: dict[str, Any], metrics: dict[str, Any]) -> None:
        file, line = metrics.get("fail_user_frame_filename"), metrics.get("fail_user_frame_lineno")
        failure = metrics.get("fail_type") and f"{metrics['fail_type']}: {metrics['fail_reason']}"
        record["failure"] = (failure or "")[:_MOST_CHARACTERS]
        record["failed_at"] = frame_json("", file, line) if file and line else None
        record["ops"] = metrics.get("graph_op_count")
        record["seconds"] = metrics.get("entire_frame_compile_time_s")
        if len(self._compiles) < _MOST_COMPILES:
            self._compiles.append(record)
        else:
            self._dropped += 1
        self._is_unsaved = True

    def _noting_files(self, guards: list[str]) -> list[str]:
        """Dynamo cuts the start off the paths in a guard, so find the modules that they mean."""
        for short in {path for guard in guards for path in _SHORT_PATH.findall(guard)}:
            if not any(file.endswith(short) for file in self._files):
                loaded = filter(None, map(file_of, list(sys.modules.values())))
                self._files.update({file: None for file in loaded if file.endswith(short)})
        return [guard[:_MOST_CHARACTERS] for guard in guards]

    def _count_executions(self) -> int:
        """The runtime's own count, carried over the times that the job clears it."""
        metrics = ("ExecuteTime", "ExecuteReplicatedTime")
        count = sum(map(self.process.runtime.sample_count, metrics))
        self._executions += count - self._last_count if count >= self._last_count else count
        self._last_count = count
        return self._executions

    def each_second(self) -> None:
        # Only its ratio to earlier counts matters, so a settled job is written ever more rarely.
        if self._compiles and self._count_executions() > 1.25 * self._executions_saved:
            self._is_unsaved = True

    def at_exit(self) -> None:
        self._is_unsaved = bool(self._compiles)
        self.each_second()

    def facts(self) -> dict[str, object] | None:
        if not self._is_unsaved:
            return None
        self._is_unsaved, self._executions_saved = False, self._executions
        refused = [dict(one) for one in list(self._open.values()) if one["failure"]]
        return {
            "compiles": [*self._compiles, *refused],
            "dropped": self._dropped,
            "files": list(self._files),
            "executions": self._executions,
        }


def _compiling_frame() -> FrameType | None:
    """The frame of Dynamo's that compiles one function, if this is called from within it."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        code = frame.f_code
        if code.co_name == "_compile" and code.co_filename.endswith("convert_frame.py"):
            return frame
    return None


def _guards_on(tensors: set[str], guards: str) -> list[str]:
    """A failed check on a tensor names no line of source. The new version's check on it does."""
    lines = (_LOCAL.sub(r"\1", line) for line in guards.split("\n") if "TENSOR_MATCH" in line)
    return [line for line in lines if any(f"check_tensor({name}, " in line for name in tensors)]


WATCHER = DynamoWatcher
