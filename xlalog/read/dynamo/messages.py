"""Turns Dynamo's messages into typed facts, whichever way they came."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xlalog.model.dynamo import (
    CompileMessages,
    DynamoLog,
    FunctionCompile,
    GraphBreak,
    ProbedCompiles,
    resumed_at,
)
from xlalog.model.patterns import regex
from xlalog.read.dynamo import guards
from xlalog.read.dynamo.breaks import graph_break

_LIMIT = regex(
    r"(?:recompile|cache_size)_limit(?: \((?P<limit>[0-9]{1,9})\)| reached)"
    r"|recompile limit exceeded"
)


def dynamo_log(
    messages: Sequence[CompileMessages], files: Sequence[str], rank: str | None, is_whole: bool
) -> DynamoLog:
    """`files` holds whole paths, with which to complete those that Dynamo abbreviates."""
    known = list(dict.fromkeys([*(one.function.file for one in messages), *files]))
    compiles = [_compile(one, known) for one in messages if is_whole or one.reasons or one.failure]
    breaks = dict.fromkeys(found for one in messages for found in _breaks(one, is_whole))
    return DynamoLog(rank, tuple(compiles), tuple(breaks), is_whole)


def from_probe(probed: ProbedCompiles, rank: str | None) -> DynamoLog:
    log = dynamo_log(probed.compiles, probed.files, rank, is_whole=True)
    return log._replace(executions=probed.executions, is_whole=not probed.dropped)


def _compile(messages: CompileMessages, files: Sequence[str]) -> FunctionCompile:
    misses = guards.misses(messages.reasons, messages.guards, [messages.function.file, *files])
    limit = None
    if found := _LIMIT.search(messages.failure):
        limit = int(found["limit"] or max((miss.version + 1 for miss in misses), default=0))
    return FunctionCompile(
        messages.function,
        messages.callers,
        messages.arguments,
        tuple(misses),
        messages.seconds,
        limit,
        messages.executions,
    )


def _breaks(messages: CompileMessages, is_whole: bool) -> Iterator[GraphBreak]:
    if _LIMIT.search(messages.failure):
        return
    texts = messages.breaks
    if not texts and messages.failure.startswith("Unsupported: "):
        texts = (messages.failure,)
    outside = {(frame.file, frame.line) for frame in messages.callers}
    for text in texts:
        if found := graph_break(text, messages.failed_at):
            if is_whole:
                inside = [
                    frame for frame in found.frames if (frame.file, frame.line) not in outside
                ]
                found = found._replace(
                    frames=found.frames
                    if len(found.frames) > 1
                    else found.frames + messages.callers,
                    depth=max(1, len(inside)),
                    follows_ops=messages.ops != 0 or resumed_at(messages.function) is not None,
                    skips_function=messages.ops is None,
                )
            yield found
