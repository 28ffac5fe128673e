"""Why a graph ran, from the runtime's words or from the stack.

Only one rank in a host writes the runtime's words. So that all ranks get the same cause for the
same line, the stack decides where it can.
"""

from __future__ import annotations

from xlalog.model.graph import Stack
from xlalog.model.terms import Cause

_PHRASES = (
    ("access tensor value", Cause.READ),
    ("parallel loader", Cause.LOADER),
    ("StepTrace", Cause.STEP_TRACE),
    ("dynamo processing", Cause.DYNAMO_INPUTS),
    ("dynamo is ", Cause.DYNAMO),
    ("clear the pending graph", Cause.COMPILED_ENTRY),
    ("torch_xla.compile", Cause.COMPILED_STEP),
    ("user mark_step", Cause.SYNC),
    ("user torch_xla.sync", Cause.SYNC),
)
_SYNC_FRAMES = {
    ("mark_step", "xla_model.py"),
    ("sync", "torch_xla.py"),
    ("wrapper", "typing_extensions.py"),
}
_SYNC_DEPTH = 8
"""A sync's own wrappers, its caller and that one's caller lie within this many frames."""

_CALLERS = {
    "parallel_loader.py": Cause.LOADER,
    "profiler.py": Cause.STEP_TRACE,
    "dynamo_bridge.py": Cause.DYNAMO_INPUTS,
}


def cause_of_phrase(phrase: str) -> Cause | None:
    """The cause that a block's cause line gives, if it is one that torch_xla is known to print."""
    return next((cause for words, cause in _PHRASES if words in phrase), None)


def cause_of_sync(frames: Stack) -> Cause | None:
    """Which kind of sync the stack ends in, if it ends in one."""
    if not frames or frames[0].function not in ("mark_step", "sync"):
        return None
    callers = [
        frame
        for frame in frames[1:_SYNC_DEPTH]
        if (frame.function, frame.basename) not in _SYNC_FRAMES
    ]
    if not callers:
        return Cause.SYNC
    if callers[0].basename == "torch_xla.py" and callers[0].function in (
        "_compile",
        "step",
        "_step",
    ):
        entering = len(callers) > 1 and callers[1].function == "__enter__"
        return Cause.COMPILED_ENTRY if entering else Cause.COMPILED_STEP
    return _CALLERS.get(callers[0].basename, Cause.SYNC) if "xla" in callers[0].file else Cause.SYNC


def is_dynamo_compile(frames: Stack) -> bool:
    """Whether torch.compile dumped a graph as it compiled it, which is no execution."""
    return bool(frames) and (frames[0].function, frames[0].basename) == (
        "extract_graph_helper",
        "dynamo_bridge.py",
    )


def cause_of_stack(frames: Stack) -> Cause:
    """The cause of a dumped graph, whose stack is always whole."""
    if not frames:
        return Cause.BACKWARD
    if is_dynamo_compile(frames):
        return Cause.DYNAMO
    if frames[0].basename == "dynamo_bridge.py":
        return Cause.DYNAMO_INPUTS
    return cause_of_sync(frames) or Cause.READ
