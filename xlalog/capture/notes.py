"""Says what a capture lacks, why, and how to get it next time."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from xlalog.capture.folder import ProcessFolder
from xlalog.capture.probe.marks import FOLDER_VARIABLE
from xlalog.capture.probe.switches import FIRST_WITH_BLOCKS, REDIRECTED, Settings, release_of
from xlalog.model.run import Notice

_JAX_PROTO = re.compile(r"module_[0-9]+\.(?:p?jit|pmap)_")
_KEEP_THE_PROBE = (
    "Do not run Python with -I, -E or -S, and add to PYTHONPATH instead of replacing it "
    "(PYTHONPATH=$PYTHONPATH:mine)."
)


def redirected_variables(environ: Mapping[str, str]) -> list[str]:
    """The user's own settings that a capture overrides."""
    return [] if FOLDER_VARIABLE in environ else [name for name in REDIRECTED if environ.get(name)]


def closing_notes(
    settings: Settings, processes: Sequence[ProcessFolder], probe_loaded: bool
) -> Iterator[Notice]:
    active = [process for process in processes if _ran_torch_xla(process)]
    if not active:
        yield Notice("no-xla-activity", _why_nothing_ran(processes, probe_loaded))
        return
    if any(not process.facts for process in active):
        yield Notice(
            "probe-not-loaded",
            "Part of the job ran without xlalog's probe, so it has no metrics, compile times or "
            "source text, its processes share files, and --steps cannot stop it. "
            + _KEEP_THE_PROBE,
        )
    if error := next(filter(None, (process.facts.get("error") for process in active)), None):
        yield Notice(
            "probe-failed", f"Part of the probe failed, so findings may be missing: {error}"
        )
    if any(process.facts.get("metrics_cleared") for process in active):
        yield Notice(
            "metrics-cleared",
            "The job cleared the runtime's metrics, so they cover only the time since then.",
        )
    if any(p.facts.get("compiles") and not p.has("hlo/*.hlo.pb") for p in active):
        yield Notice(
            "no-hlo-protos",
            "The compiler wrote no HLO protos, so constants and full stacks are unknown. If the "
            "job replaces XLA_FLAGS after importing torch_xla, append to it, or set it earlier.",
        )
    if settings.light:
        yield from _light_notes([process for process in active if process.facts])


def _ran_torch_xla(process: ProcessFolder) -> bool:
    """JAX heeds XLA_FLAGS too, so a job that never imports torch_xla can leave protos."""
    protos = (path.name for path in process.path.glob("hlo/*.hlo.pb"))
    only_jax = process.has("hlo/*.hlo.pb") and all(map(_JAX_PROTO.search, protos))
    return process.ran_graphs and (bool(process.facts) or not only_jax)


def _why_nothing_ran(processes: Sequence[ProcessFolder], probe_loaded: bool) -> str:
    if any(process.facts for process in processes):
        return (
            "The job imported torch_xla but ran no graph. Check that it got as far as moving "
            "tensors to the XLA device and calling torch_xla.sync()."
        )
    if len(processes) > 1:  # Beside the shared folder, one that a probe made before the import.
        return "The job's `import torch_xla` did not finish. Run `xlalog doctor` to see why."
    if probe_loaded:
        return (
            "The job never imported torch_xla. Check that it takes its XLA code path, and that "
            "its interpreter has torch_xla: `xlalog doctor --python PY`."
        )
    return (
        "No Python process of the job loaded xlalog's probe, and none ran a graph. Run xlalog "
        f"inside ssh, sudo or a container, not around it. {_KEEP_THE_PROBE}"
    )


def _light_notes(active: Sequence[ProcessFolder]) -> Iterator[Notice]:
    version = active[0].facts["versions"].get("torch_xla") if active else None
    release = release_of(version)
    if release is not None and release < FIRST_WITH_BLOCKS:
        yield Notice(
            "light-unavailable",
            f"--light kept the graph dump: on torch_xla {version} it is the only safe record of "
            "what triggered each graph. --light needs 2.4 or later.",
        )
    elif any(process.facts["eager"] for process in active):
        yield Notice(
            "light-incomplete",
            "In eager mode the runtime does not say what triggered each graph. "
            "Capture without --light to see that.",
        )
    elif any(process.facts["local_rank"] and not process.has("analysis*") for process in active):
        yield Notice(
            "light-incomplete",
            "With --light only local rank 0 records what triggered each graph; the others record "
            "compilations, fallbacks and metrics. Capture without --light to compare ranks.",
        )
