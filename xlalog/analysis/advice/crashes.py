"""What to do about an error: by its family if that is known, and otherwise by where it arose."""

from __future__ import annotations

from typing import NamedTuple

from xlalog.analysis.advice.crash_cures import CURES
from xlalog.model.error_family import Family
from xlalog.model.graph import Frame
from xlalog.model.run import Environment

_KILLED_STATUS = 137  # How a shell reports SIGKILL.


class Situation(NamedTuple):
    """What is known of an error besides its family.

    `at_a_sync` says that it arose as a graph was compiled or run. `fallback` names the op that fell
    back to the CPU in the call that raised. `library` is the library's line that was running.
    """

    has_line: bool = False
    is_captured: bool = False
    ran_on_cpu: bool = False
    at_a_sync: bool = False
    knows_the_op: bool = False
    raised_by_user: bool = False
    fallback: str | None = None
    library: Frame | None = None

    @property
    def package(self) -> str:
        return self.library.file.partition("/")[0] if self.library else ""


def for_crash(family: Family, situation: Situation) -> str:
    if situation.fallback and family == Family.CPU_KERNEL_DTYPE:
        return _for_fallback_dtype(situation)
    if situation.fallback and family in (Family.UNKNOWN, Family.BAD_ARGUMENT):
        return (
            f"{situation.fallback} falls back to the CPU at this line, so the error may come from "
            "its CPU kernel. If so, check the values that it gets: a fallback is the first to see "
            "them."
        )
    if family == Family.CHECKPOINT and situation.package == "transformers":
        return (
            "gradient_checkpointing_enable() uses torch.utils.checkpoint, which does not know XLA "
            "devices. After it, call model._set_gradient_checkpointing(True, functools.partial("
            "torch_xla.utils.checkpoint.checkpoint, use_reentrant=True)); or leave it off."
        )
    if family in CURES:
        unplaced = family == Family.LOWERING and not situation.knows_the_op
        return CURES[family] + " With XLA_IR_DEBUG=1 the message names its line." * unplaced
    if situation.at_a_sync and family != Family.PYTHON:
        return _for_graph(situation)
    if not situation.has_line:
        return _for_no_line(situation)
    if situation.raised_by_user:
        return "Your own code raised this, not the XLA runtime."
    return _for_line(family, situation)


def for_silent_death(environment: Environment) -> str:
    if environment.signal == "SIGKILL" or environment.exit_status == _KILLED_STATUS:
        return CURES[Family.KILLED]
    return "Read the end of console.log in the capture."


def _for_fallback_dtype(situation: Situation) -> str:
    cause = f"XLA has no lowering for {situation.fallback}, and its CPU fallback refused the dtype."
    if situation.library and situation.library.file.endswith("transformers/integrations/moe.py"):
        return f'{cause} Build the model with experts_implementation="batched_mm", which avoids it.'
    return f"{cause} Cast its input to one that it takes, as with .float(), or use other ops."


def _for_graph(situation: Situation) -> str:
    if situation.knows_the_op:
        return "Write that op another way, or with other dtypes. If it is valid, report it."
    if situation.is_captured:
        return (
            "The error arose in a graph, so the op at fault is on an earlier line. `xlalog repro` "
            "finds it by shrinking the graph."
        )
    return (
        "The error surfaced when a graph ran, so the op at fault may be on an earlier line. "
        "`xlalog capture train.py` keeps that graph, with the line of each op."
    )


def _for_no_line(situation: Situation) -> str:
    if situation.is_captured:
        return "The error shows no line of yours. Read what comes before it in console.log."
    return (
        "The error shows no line of yours. `xlalog capture train.py` records the whole stack and "
        "the graph that failed."
    )


def _for_line(family: Family, situation: Situation) -> str:
    if family == Family.PYTHON:
        without_a_tpu = " PJRT_DEVICE=CPU should reproduce it without a TPU."
        return (
            "This looks like an ordinary Python error: check the names and values at this line."
            + without_a_tpu * (not situation.ran_on_cpu)
        )
    if family == Family.FATAL_SIGNAL:
        return (
            "The process died in C++ code. Check with `xlalog doctor` that torch and torch_xla are "
            "of one release, and that extensions called here can take XLA tensors."
        )
    if family == Family.XLA:
        return (
            "Run the line without XLA, on plain tensors: if it works, report this to pytorch/xla."
        )
    return (
        "xlalog does not know this error. Run the line without XLA, on plain tensors: if it works "
        "there, XLA is the cause."
    )
