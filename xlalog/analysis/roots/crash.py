"""Chooses the cures for an error. What a capture recorded settles which of its causes can hold."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from xlalog.analysis.context import Context
from xlalog.analysis.cures import cure, table
from xlalog.model.diagnosis import Cure, Diagnosis, Observation, Root, RootKind
from xlalog.model.error_family import Family
from xlalog.model.run import Environment

if TYPE_CHECKING:
    from xlalog.analysis.findings.crash.finder import JobError

CAUSES = {
    Family.TPU_BUSY: ("tpu-held", "tpu-opened-twice", "foreign-launcher"),
    Family.TOPOLOGY: ("host-absent", "wrong-image", "container-hides-tpu", "tpu-held"),
    Family.HOSTS_MISSING: ("host-absent", "tpu-held", "container-hides-tpu"),
    Family.TPU_START: ("tpu-held", "host-absent", "wrong-image"),
    Family.NO_TPU: ("no-tpu-attached", "libtpu-absent", "container-hides-tpu", "wrong-image"),
    Family.NO_CHIPS: ("no-tpu-attached", "chip-too-new"),
    Family.LIBTPU_MISMATCH: ("libtpu-of-another-release", "libtpu-from-elsewhere"),
    Family.TORCH_MISMATCH: ("torch-of-another-release", "built-for-another-torch"),
    Family.THREADS_TIMED_OUT: ("replicas-starved", "replicas-differ"),
}
"""The families that have several known causes, with the likeliest cause first."""

# The most cores or chips, as an accelerator type counts them, that one host has.
_ON_ONE_HOST = 8
_OTHER_LAUNCHERS = ("torchrun", "torch.distributed.run", "torch.distributed.launch", "mpirun")


def diagnose_crash(context: Context, seen: Observation[JobError]) -> Diagnosis:
    failure = seen.facts
    gist = failure.root.crash.gist if failure.root else ""
    root = Root(RootKind.LINE, f"crash {gist}", seen.place.user)
    if failure.harmless:
        return Diagnosis(root)
    op = failure.suspect.place if failure.suspect else None
    return Diagnosis(
        root,
        cures=_cures(seen),
        origin=failure.warned_at or (op.user if op else None),
        library_frame=op.library if op else None,
    )


def _cures(seen: Observation[JobError]) -> tuple[Cure, ...]:
    failure, family = seen.facts, seen.facts.family
    library = seen.place.library.file if seen.place.library else ""
    if family == Family.CPU_KERNEL_DTYPE and failure.fallback:
        in_experts = library.endswith("transformers/integrations/moe.py")
        name = "fallback-dtype-in-experts" if in_experts else "fallback-dtype"
        return (cure(name, op=failure.fallback),)
    if family == Family.CHECKPOINT and library.startswith("transformers/"):
        return (cure("transformers-checkpoint"),)
    if family == Family.BAD_ARGUMENT and failure.fallback:
        return ()  # The CPU's kernel may have refused the values, which the line does not show.
    if family == Family.FATAL_SIGNAL and _releases_differ(failure.job):
        return (cure("torch-of-another-release", number=""),)
    if family not in CAUSES:
        name = f"crash-{family.value}"
        return (cure(name),) if name in table() else ()
    holds = {id: _RECORDED[id](failure.job) for id in CAUSES[family] if id in _RECORDED}
    left = [id for id in CAUSES[family] if holds.get(id) is not False]
    left.sort(key=lambda id: not holds.get(id))
    numbers = [f"\n{at}. " for at in range(1, len(left) + 1)] if len(left) > 1 else [""]
    return tuple(cure(id, number=number) for id, number in zip(left, numbers, strict=False))


def _releases_differ(job: Environment) -> bool | None:
    found = [re.match(r"\d+\.\d+", job.versions.get(name, "")) for name in ("torch", "torch_xla")]
    return found[0][0] != found[1][0] if found[0] and found[1] else None


def _has_several_hosts(job: Environment) -> bool | None:
    size = re.search(r"-(\d{1,6})$", job.variables.get("TPU_ACCELERATOR_TYPE", ""))
    if bounds := job.variables.get("TPU_HOST_BOUNDS"):
        return bounds.replace(" ", "") != "1,1,1"
    return int(size[1]) > _ON_ONE_HOST if size else None


def _lacks_libtpu(job: Environment) -> bool | None:
    if "torch_xla" not in job.versions:
        return None
    is_bundled = "libtpu" in job.versions["torch_xla"]  # As in 2.4.0+libtpu.
    return not (is_bundled or any(name.startswith("libtpu") for name in job.versions))


def _has_other_launcher(job: Environment) -> bool | None:
    return any(word.rpartition("/")[2] in _OTHER_LAUNCHERS for word in job.command) or None


_RECORDED: dict[str, Callable[[Environment], bool | None]] = {
    "torch-of-another-release": _releases_differ,
    "host-absent": _has_several_hosts,
    "libtpu-absent": _lacks_libtpu,
    "foreign-launcher": _has_other_launcher,
    "no-tpu-attached": lambda job: False if "TPU_ACCELERATOR_TYPE" in job.variables else None,
}
"""What the record says of a cause: True puts it first, False rules it out, None says nothing."""
