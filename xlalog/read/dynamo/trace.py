"""A file of a TORCH_TRACE folder.

A record is a log prefix and one JSON object. Its payload, if it has one, follows on lines that
start with a tab. Nearly all of a trace is graphs and timings, which are passed over unparsed.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from xlalog.model.dynamo import CompileMessages, resumed_at
from xlalog.model.errors import LimitError
from xlalog.model.graph import Frame, Stack
from xlalog.model.patterns import regex
from xlalog.read.dynamo.frames import NOWHERE
from xlalog.read.dynamo.messages import dynamo_log
from xlalog.read.records import FileSummary

_WANTED = regex(
    rb'\] (\{"(?:str|dynamo_start|compilation_metrics|dynamo_cpp_guards_str)": '
    rb'|\{"artifact": \{"name": "(?:recompile_reasons|dynamo_graph_break_reason|torchtpu_))'
)
_RECORD_END = regex(rb"\n(?!\t)")
_LARGEST_RECORD = 256 << 20
_MOST_COMPILES = 20_000
_USUAL_LIMIT = 8
_TORCH_FILE = regex(r"(?:^|[/\\])torch[/\\]")
_OLD_DYNAMO_FRAME = regex(r"torch[/\\]_dynamo[/\\]convert_frame\.py$")


def read(chunks: Iterable[bytes], summary: FileSummary) -> None:
    """If reading fails, what came before it is kept."""
    trace = _Trace()
    try:
        for header, payload, line in _records(chunks, summary):
            try:
                trace.take(json.loads(header), payload.decode(errors="replace"))
            except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
                summary.bad_line(line)
    finally:
        trace.mark_refusals()
        messages = [one for one in trace.compiles.values() if one.function.file]
        log = dynamo_log(messages, list(trace.files.values()), trace.rank, is_whole=True)
        if log.compiles or trace.torchtpu_records:
            summary.facts.append(log._replace(torchtpu_records=trace.torchtpu_records))
        if trace.unfinished:
            summary.cut("a compilation")


def _records(chunks: Iterable[bytes], summary: FileSummary) -> Iterator[tuple[bytes, bytes, int]]:
    """The JSON, the payload and the line number of each record that is wanted."""
    text, line = b"", 1
    for chunk in chunks:
        text += chunk
        if len(text) > _LARGEST_RECORD:
            raise LimitError(f"a record is over the limit of {_LARGEST_RECORD >> 20} MiB")
        whole = text.rfind(b"\nV", max(0, len(text) - len(chunk) - 1)) + 1
        yield from _records_in(text[:whole], line)
        text, line = text[whole:], line + text.count(b"\n", 0, whole)
    if text and not text.endswith(b"\n") and not text.rstrip().endswith(b"}"):
        summary.cut("a record", line)
    else:
        yield from _records_in(text, line)


def _records_in(text: bytes, line: int) -> Iterator[tuple[bytes, bytes, int]]:
    counted = 0
    for found in _WANTED.finditer(text):
        if found.start() >= counted and text[text.rfind(b"\n", 0, found.start()) + 1] != ord("\t"):
            end = _RECORD_END.search(text, found.end())
            record = text[found.start(1) : end.start() if end else None].replace(b"\r", b"")
            header, _, payload = record.partition(b"\n\t")
            line, counted = line + text.count(b"\n", counted, found.start()), found.start()
            yield header, payload.replace(b"\n\t", b"\n"), line


class _Trace:
    def __init__(self) -> None:
        self.compiles: dict[int, CompileMessages] = {}
        self.unfinished: dict[object, int] = {}
        self.files: dict[int, str] = {}
        self.rank: str | None = None
        self.torchtpu_records = 0
        self._started: set[int] = set()
        self._functions: dict[object, Frame] = {}

    def take(self, record: dict[str, Any], payload: str) -> None:
        if "rank" in record:
            self.rank = str(int(record["rank"]))
        artifact = record.get("artifact", {}).get("name", "")
        if "str" in record:
            self.files[int(record["str"][1])] = str(record["str"][0])
        elif artifact.startswith("torchtpu_"):
            self.torchtpu_records += 1
        elif "frame_id" in record:
            self._add(record, artifact, payload)

    def _add(self, record: dict[str, Any], artifact: str, payload: str) -> None:
        function = record.get("compiled_autograd_id"), record["frame_id"]
        attempt = function, record["frame_compile_id"]
        if attempt not in self.unfinished and artifact == "dynamo_graph_break_reason":
            return  # Said again after the compile has failed, whose metrics hold the same.
        if len(self.compiles) >= _MOST_COMPILES:
            raise LimitError(f"it has over the limit of {_MOST_COMPILES:,} compilations")
        at = self.unfinished.setdefault(attempt, len(self.compiles))
        # A compile that the limit refuses never starts, so only earlier ones name its function.
        one = self.compiles.get(at) or CompileMessages(self._functions.get(function, NOWHERE))
        if "dynamo_start" in record:
            stack = self._stack(record["dynamo_start"]["stack"])
            one = one._replace(function=stack[0], callers=_callers(stack))
            self._started.add(at)
        elif "compilation_metrics" in record:
            one = _ended(one, record["compilation_metrics"])
            del self.unfinished[attempt]
        elif artifact == "recompile_reasons":
            one = one._replace(reasons=_reasons(payload))
        elif artifact:
            one = one._replace(breaks=(*one.breaks, payload))
        elif any("tensor '" in reason for reason in one.reasons):
            one = one._replace(guards=tuple(re.findall(r"TENSOR_MATCH: .*", payload)))
        self.compiles[at], self._functions[function] = one, one.function

    def mark_refusals(self) -> None:
        """Up to torch 2.5, a compile that the limit refuses leaves its reasons and nothing else."""
        for attempt, at in list(self.unfinished.items()):
            one = self.compiles.get(at)
            is_last = at == len(self.compiles) - 1
            if (
                one
                and one.reasons
                and at not in self._started
                and (len(one.reasons) >= _USUAL_LIMIT or not is_last)
            ):
                self.compiles[at] = one._replace(failure="recompile_limit reached")
                del self.unfinished[attempt]

    def _stack(self, frames: list[dict[str, Any]]) -> Stack:
        return tuple(
            Frame(str(frame["name"]), self.files[frame["filename"]], int(frame["line"]))
            for frame in reversed(frames)
            if not _OLD_DYNAMO_FRAME.search(self.files[frame["filename"]])
        )


def _callers(stack: Stack) -> Stack:
    """The trace leaves out the function's own caller, so the rest helps only if that was torch."""
    is_called_by_torch = len(stack) > 1 and _TORCH_FILE.search(stack[1].file)
    return stack[1:] if is_called_by_torch or resumed_at(stack[0]) else ()


def _reasons(payload: str) -> tuple[str, ...]:
    """A JSON list, but for a single reason in newer releases."""
    if payload.startswith("["):
        with contextlib.suppress(ValueError):
            return tuple(map(str, json.loads(payload)))
    return (payload,)


def _ended(one: CompileMessages, metrics: dict[str, Any]) -> CompileMessages:
    seconds, ops = metrics.get("entire_frame_compile_time_s"), metrics.get("graph_op_count")
    file, line = metrics.get("fail_user_frame_filename"), metrics.get("fail_user_frame_lineno")
    failure = metrics.get("fail_type") and f"{metrics['fail_type']}: {metrics['fail_reason']}"
    if seconds is not None and not 0 <= seconds < 1e9:
        raise ValueError("not a duration")
    return one._replace(
        failure=failure or "",
        failed_at=Frame("", str(file), int(line)) if file and line else None,
        ops=None if ops is None else int(ops),
        seconds=seconds,
    )
