"""What is said of a crash."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from xlalog.analysis.findings.crash.failing_graph import CitedGraph
from xlalog.analysis.findings.crash.fates import Harmless
from xlalog.analysis.findings.crash.op_at_fault import Clue, Suspect
from xlalog.analysis.findings.crash.root_errors import RootError
from xlalog.analysis.roots.crash import CAUSES
from xlalog.analysis.wording import Words
from xlalog.model.diagnosis import Diagnosis, Observation
from xlalog.model.error_family import Family
from xlalog.model.wording import listing, plural, rank_list, shorten

if TYPE_CHECKING:
    from xlalog.analysis.findings.crash.finder import JobError

_MESSAGE_LENGTH = 3000
_CHAINED_SHOWN = 2
_UNKNOWN = "xlalog does not know this error, and has no cure for it."
_HARMLESS = {
    Harmless.EXITED_WELL: "The job went on, and exited with status 0.",
    Harmless.WENT_ON: "The job went on after it.",
    Harmless.FOLLOWS_A_PEER: "This follows from another process's error. Fix that one.",
    Harmless.AT_EXIT: "torch_xla raises this at exit after it failed to start. Fix that error.",
}
_CLUES = {
    Clue.NAMED: "the error names it",
    Clue.IS_KERNEL: "the error is a kernel's",
    Clue.OP_NAMED: "the error names its op",
    Clue.DTYPE_NAMED: "the error names its dtype",
    Clue.SHAPE_NAMED: "the error names its shape",
    Clue.NEW_OP: "the last graph that worked does not have it",
    Clue.NEW_SHAPE: "its shape is new since the last graph that worked",
}


def word(seen: Observation[JobError], why: Diagnosis) -> Words:
    failure = seen.facts
    words = Words(_message(failure), tuple(_evidence(failure)))
    if failure.harmless:
        return words._replace(remark=_HARMLESS[failure.harmless])
    if not why.cures:
        return words._replace(remark=_without_a_cure(seen))
    if len(why.cures) > 1:
        return words._replace(preface="This error has several known causes, likeliest first.")
    if failure.family == Family.LOWERING and not (failure.suspect and failure.suspect.place.user):
        return words._replace(remark="With XLA_IR_DEBUG=1 the message names its line.")
    return words


def _message(failure: JobError) -> str:
    if failure.root is None:
        signal = failure.job.signal
        ending = (
            f"was killed by {signal}" if signal else f"exited with status {failure.exit_status}"
        )
        return f"The job {ending}, and printed no error that xlalog knows."
    crash, text = failure.root.crash, failure.root.crash.text
    others = {later.gist: later for later in failure.root.chained if later.gist != crash.gist}
    for later in list(others.values())[:_CHAINED_SHOWN]:
        text += "\nChained with " + " ".join(later.text.split("\n")[:2])
    return shorten(text, _MESSAGE_LENGTH)


def _without_a_cure(seen: Observation[JobError]) -> str:
    """What is known of where the error arose, and how to learn more."""
    failure, place, job = seen.facts, seen.place, seen.facts.job
    if failure.root is None:
        return "Read the end of console.log in the capture."
    if (
        place.user
        and place.inner == place.user
        and (seen.source or "").startswith(("raise ", "assert "))
    ):
        return "Your own code raised this, not the XLA runtime."
    if failure.family == Family.PYTHON and place.user:
        return (
            "This looks like an ordinary Python error: check the names and values at this line."
            + " PJRT_DEVICE=CPU should reproduce it without a TPU." * (job.device != "CPU")
        )
    if failure.fallback:
        return (
            f"{failure.fallback} falls back to the CPU at this line, so the error may come from "
            "its CPU kernel. If so, check the values that it gets: a fallback is the first to see "
            "them."
        )
    is_signal = failure.family == Family.FATAL_SIGNAL
    lead = "The process died in C++ code, and xlalog does not know why." if is_signal else _UNKNOWN
    if failure.failing or (place.inner and place.inner.function in ("mark_step", "sync")):
        if job.command:
            return f"{lead} It arose in a graph, which `xlalog repro` shrinks to the op at fault."
        return (
            f"{lead} It surfaced when a graph ran, so the op at fault may be on an earlier line. "
            "`xlalog capture train.py` keeps that graph, with the line of each op."
        )
    if place.user:
        return lead + " `xlalog doctor` checks the installation." * is_signal
    if job.command:
        return f"{lead} It shows no line of yours: read what comes before it in console.log."
    return f"{lead} It shows no line of yours; `xlalog capture train.py` records the whole stack."


def _evidence(failure: JobError) -> Iterator[str]:
    job = failure.job
    if failure.suspect:
        yield from _op_at_fault(failure.suspect)
    for tensors in failure.operands:
        about_devices = failure.family in (Family.CPU_OPERAND, Family.TWO_DEVICES)
        named = [
            f"{one.name} is {one.dtype}{list(one.shape)}" + f" on {one.device}" * about_devices
            for one in tensors
        ]
        yield f"At {tensors[0].frame.place}, {listing(named, 4)}."
    if failure.root:
        yield from _printings(failure.root)
    if failure.harmless:
        return
    if failure.family in CAUSES and job.versions:
        ran_with = [
            f"{k} {v}" for k, v in job.versions.items() if k.startswith(("torch", "libtpu"))
        ]
        chip = job.variables.get("TPU_ACCELERATOR_TYPE")
        yield f"The job ran with {listing(ran_with, 4)}{f', on a {chip}' if chip else ''}."
    if job.ended == "exit" and job.exit_status == 0:
        yield "The command still exited with status 0. In a shell, `set -o pipefail` passes it on."
    if failure.failing:
        shrink = " `xlalog repro INPUT -o DIR` shrinks it to a script for a bug report."
        yield (
            f"The graph that failed is {graph_called(failure.failing)}."
            + shrink * failure.failing.can_shrink
        )
    if failure.last:
        yield f"The last graph was {graph_called(failure.last)}."


def _op_at_fault(suspect: Suspect) -> Iterator[str]:
    user, library = suspect.place.user, suspect.place.library
    frame = user or suspect.place.inner
    if frame is None:
        if suspect.op:
            yield f"The failing op is {suspect.op}, traced without a line. Capture without --light."
        return
    where = f"{frame.place}, in {library.place}" if library and user else frame.place
    if suspect.is_backward:
        yield f"The failing op ({suspect.op}) computes a gradient for {where}."
    elif suspect.clues:
        why = " and ".join(_CLUES[clue] for clue in suspect.clues[:2])
        yield f"The likely op is {suspect.op}, made at {where}: {why}."
    else:
        yield f"The failing op{suspect.op and f' ({suspect.op})'} was made at {where}."
    if suspect.others:
        yield f"The same holds for ops from {listing([one.place for one in suspect.others])}."


def _printings(root: RootError) -> Iterator[str]:
    """The probe's own copy of an error is not counted: the job did not print that."""
    printed = [
        one
        for one in root.printings
        if one.gist == root.crash.gist and not (one.ended_process or one.caused_by_previous)
    ]
    ranks = sorted({crash.rank for crash in printed if crash.rank}, key=lambda r: (len(r), r))
    times = sum(crash.repeats for crash in printed)
    if times > 1 or ranks:
        noun = f"rank{'s' * (len(ranks) > 1)} " if all(map(str.isdecimal, ranks)) else ""
        by = f", by {noun}{rank_list(ranks)}" if ranks else ""
        yield f"Printed {plural(times, 'time')}{by}."
    if native := max(crash.native_frames for crash in root.printings):
        yield f"{plural(native, 'C++ frame')} left out."
    if root.crash.in_runtime_thread:
        yield "It struck a C++ thread, not the one that runs your code."


def graph_called(graph: CitedGraph) -> str:
    size = f" ({plural(graph.nodes, 'node')})" if graph.nodes else ""
    return f"{graph.key[:8]}{size}{f', from {graph.frame.place}' if graph.frame else ''}"
