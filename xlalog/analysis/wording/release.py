"""What the job's own releases of torch and torch_xla offer, so that advice names nothing else."""

from __future__ import annotations

import re

from xlalog.analysis.context import Context

# A name, the package and release that brought it, and what did its work before that.
_RENAMED = (
    ("torch_xla.sync(", "torch_xla", (2, 4), "xm.mark_step("),
    ("torch_xla.device(", "torch_xla", (2, 4), "xm.xla_device("),
    ("torch_xla.launch", "torch_xla", (2, 5), "xmp.spawn"),
    ("torch_xla.manual_seed", "torch_xla", (2, 5), "xm.set_rng_state"),
    ("config.recompile_limit", "torch", (2, 7), "config.cache_size_limit"),
)


def has(context: Context, package: str, release: tuple[int, int]) -> bool:
    """Whether the job's package is of this release or later. An unknown one is taken to be."""
    found = re.match(r"(\d{1,4})\.(\d{1,4})", context.run.environment.versions.get(package, ""))
    if found:
        return (int(found[1]), int(found[2])) >= release
    # A loose log names no release, but a job that syncs the old way has the old names.
    functions = context.stacks.functions
    return package != "torch_xla" or "sync" in functions or "mark_step" not in functions


def respelled(context: Context, advice: str) -> str:
    """Advice is written for the latest release. This gives it the names of the job's own."""
    for name, package, release, before in _RENAMED:
        if name in advice and not has(context, package, release):
            advice = advice.replace(name, before)
    return advice
