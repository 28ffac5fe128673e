"""The text of a graph break."""

from __future__ import annotations

import itertools
import re

from xlalog.model.dynamo import BreakCause, GraphBreak, as_written
from xlalog.model.graph import Frame, Stack
from xlalog.model.patterns import regex
from xlalog.model.wording import shorten
from xlalog.read.dynamo.frames import FRAME_LINE, traceback_frames

STACK_HEADINGS = ("User code traceback:", "from user code at:")
_PLACE = regex(r"Graph break.{0,80} in user code at (.{1,1000}):([0-9]{1,9})$")
_REASON = regex(r"(?:(?:Graph Break )?Reason: |(?:torch\._dynamo\.exc\.)?Unsupported: )+")
_ITEM_WARNING = "Graph break from `Tensor.item()`"
_SENTENCE_END = regex(r"(?<!e\.g)\. |(?<=\.`) ")
_SKIPPED = regex(r"Graph break: skip:|Skipping the function and falling back to eager")
_IN_OPTIMIZER = regex(r"(?:^|[/\\])torch[/\\]optim[/\\]")
_IN_TORCH_XLA = regex(r"(?:^|[/\\])torch_xla[/\\]")
_SYNCS = ("sync", "mark_step", "optimizer_step", "add_step_closure", "wait_device_ops")
_CAUSES = [
    (cause, regex(pattern, re.IGNORECASE))
    for cause, pattern in (
        (
            BreakCause.TRAINING,
            r"Tensor\.backward|autograd\.(?:backward|grad)\b|zero_grad|Optimizer\.",
        ),
        (BreakCause.REQUESTED, r"graph_break\b|(?:compiler|_dynamo)\.disable"),
        (BreakCause.BRANCH, r"data.dependent (?:branching|jump|assert)|generic_jump"),
        (BreakCause.READ, r"Tensor\.(?:item|tolist|numpy)|_local_scalar_dense|data.dependent op"),
        (BreakCause.DATA_SIZE, r"dynamic.shape op|dynamic slicing|output shape depends"),
        (BreakCause.PRINT, r"`print`|builtin: print|\bLogger\b|logging\.|warnings?\.warn"),
    )
]
_SHOWN = 200


def graph_break(text: str, place: Frame | None = None) -> GraphBreak | None:
    """None if neither the message nor `place` says where the break is."""
    lines = [line.strip() for line in text.split("\n")]
    frames, code = _user_stack(lines)
    if not frames:
        named = _PLACE.search(lines[0])
        place = Frame("", named[1], int(named[2])) if named else place
        if place is None:
            return None
        frames = (place,)
    reason, explanation = _reason(lines)
    reason += "`" * (reason.count("`") % 2)  # The clean-up takes a last backtick for Markdown's.
    return GraphBreak(
        _cause(f"{reason} {explanation}", frames),
        shorten(reason, _SHOWN),
        shorten(explanation, _SHOWN),
        frames,
        code=shorten(code, _SHOWN),
        skips_function=bool(_SKIPPED.search(text)),
    )


def _user_stack(lines: list[str]) -> tuple[Stack, str]:
    """The job's frames, and the text of the innermost. Dynamo's own traceback may follow them."""
    after = itertools.dropwhile(lambda line: not line.endswith(STACK_HEADINGS), lines)
    stack = list(itertools.takewhile(lambda line: not line.startswith("Traceback (most"), after))
    codes = [
        "" if FRAME_LINE.match(code) else code
        for line, code in itertools.pairwise([*stack, ""])
        if FRAME_LINE.match(line)
    ]
    return tuple(map(as_written, traceback_frames(stack))), codes[-1] if codes else ""


def _reason(lines: list[str]) -> tuple[str, str]:
    """Dynamo's short name for the break, and the first sentence of its explanation."""
    for name, line in itertools.pairwise(lines):
        if line.startswith("Explanation: "):
            explanation = _SENTENCE_END.split(line.removeprefix("Explanation: "))[0]
            reason = _SENTENCE_END.split(_REASON.sub("", name, count=1))[0]
            return reason, explanation.rstrip(".").replace(".`", "`")
    if _ITEM_WARNING in lines[0]:
        return "Tensor.item()", ""
    named = (line[found.end() :] for line in lines if (found := _REASON.match(line)))
    return next(named, ""), ""


def _cause(words: str, frames: Stack) -> BreakCause:
    if any(frame.function in _SYNCS and _IN_TORCH_XLA.search(frame.file) for frame in frames):
        return BreakCause.TRAINING
    cause = next((cause for cause, form in _CAUSES if form.search(words)), BreakCause.OTHER)
    in_optimizer = any(_IN_OPTIMIZER.search(frame.file) for frame in frames)
    if in_optimizer and cause in (BreakCause.REQUESTED, BreakCause.OTHER):
        return BreakCause.TRAINING
    return cause
