"""The verdicts of `xlalog doctor`, from what a trial run saw and from the environment."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from xlalog.capture.probe.switches import FIRST_WITH_BLOCKS, dump_folder, release_of

_OLDEST_RELEASE = (2, 1)
_FIRST_WITHOUT_CUDA = (2, 9)
_DEVICES = ("CPU", "TPU", "CUDA", "GPU", "NEURON", "XPU")
_COSTS = {
    "XLA_SAVE_TENSORS_FILE": "appends every graph to a file at every step",
    "XLA_METRICS_FILE": "appends a metrics report to a file at every step",
    "XLA_FNTRACKER_FILE": "appends a C++ stack to a file at every .item()",
    "PT_XLA_DEBUG": "logs every execution",
    "PT_XLA_DEBUG_LEVEL": "logs compilations or executions",
    "PT_XLA_DEBUG_FILE": "appends analysis blocks to an old file",
    "XLA_IR_DEBUG": "records a Python stack for every operation",
    "XLA_HLO_DEBUG": "records a Python stack for every operation",
    "XLA_SYNC_WAIT": "makes every sync wait for the device",
    "XLA_USE_EAGER_DEBUG_MODE": "runs each operation as its own graph",
    "XLA_DUMP_POST_OPTIMIZATIONS": "compiles each graph again to dump it",
    "TF_CPP_VMODULE": "turns on verbose C++ logs",
}


@dataclass(frozen=True)
class Check:
    """One verdict. Anything but "ok" comes with its cure."""

    name: str
    status: Literal["ok", "warn", "fail"]
    detail: str
    cure: str | None = None


def check_versions(facts: Mapping[str, Any]) -> Check:
    torch, xla = facts.get("torch"), facts.get("torch_xla")
    release = release_of(xla)
    if release is None:
        cure = "pip install torch==2.9.0 torch_xla==2.9.0, or name the job's Python with --python."
        return Check("versions", "fail", "torch_xla is not installed", cure)
    both = f"torch {torch or 'missing'}, torch_xla {xla}"
    if release_of(torch) != release:
        cure = f"pip install 'torch=={release[0]}.{release[1]}.*'"
        return Check("versions", "fail", f"{both}: the first two numbers must match", cure)
    if release < _OLDEST_RELEASE:
        return Check("versions", "warn", f"{both}: capture is untried before 2.1", "Upgrade both.")
    return Check("versions", "ok", both)


def check_import(facts: Mapping[str, Any]) -> Check:
    if facts.get("imported"):
        return Check("import", "ok", "import torch_xla works")
    error = facts["error"]
    if "libpython" in error:
        cure = f"export LD_LIBRARY_PATH={facts.get('libdir')}:$LD_LIBRARY_PATH"
    elif "undefined symbol" in error:
        cure = "Install torch and torch_xla of one release, built with the same C++ ABI."
    elif "numpy" in error.lower() and "No module" not in error:
        cure = "pip install 'numpy<2'"
    elif missing := re.search(r"No module named '(\w+)", error):
        package = {"yaml": "pyyaml", "pkg_resources": "'setuptools<81'"}.get(missing[1], missing[1])
        cure = f"pip install {package}"
    else:
        cure = "Fix any variable named below, or reinstall torch and torch_xla together."
    return Check("import", "fail", error, cure)


def check_device(
    environ: Mapping[str, str], tpu_chips: int, has_libtpu: bool, version: str | None = None
) -> Check:
    """Judged from the settings: starting a TPU would take it from a running job."""
    device = environ.get("PJRT_DEVICE")
    install = "pip install 'torch_xla[tpu]', pinned to your release."
    if device is None:
        if tpu_chips and not has_libtpu:
            return Check("device", "warn", "a TPU is attached, but libtpu is missing", install)
        guess = "TPU" if tpu_chips else "CPU"
        detail = f"PJRT_DEVICE is not set, so torch_xla will choose: probably {guess}"
        return Check("device", "warn", detail, f"export PJRT_DEVICE={guess}")
    setting, kind = f"PJRT_DEVICE={device}", device.partition("_")[0]
    if kind not in _DEVICES:
        status: Literal["warn", "fail"] = "warn" if kind and kind.isupper() else "fail"
        cure = "Use TPU or CPU, in capitals, unless a PJRT plugin provides this device."
        return Check("device", status, f"{setting} is not a built-in device", cure)
    if kind in ("CUDA", "GPU") and (release_of(version) or (0, 0)) >= _FIRST_WITHOUT_CUDA:
        cure = "export PJRT_DEVICE=CPU, or use torch's own CUDA device without torch_xla."
        return Check("device", "fail", f"{setting}, but torch_xla {version} has no CUDA", cure)
    if kind == "TPU" and not has_libtpu:
        return Check("device", "fail", f"{setting}, but libtpu is missing", install)
    if kind == "TPU" and not tpu_chips:
        cure = "Run on a TPU VM or a TPU notebook runtime, or export PJRT_DEVICE=CPU."
        return Check("device", "warn", f"{setting}, but no TPU is on the PCI bus", cure)
    if kind == "CPU" and tpu_chips:
        return Check("device", "warn", f"{setting}, so the TPU is idle", "export PJRT_DEVICE=TPU")
    return Check("device", "ok", setting)


def check_trial(facts: Mapping[str, Any]) -> Iterator[Check]:
    """Did one small graph run, with source locations, and reach a capture folder?"""
    if facts.get("result") != [3.0, 3.0]:
        cure = "Fix any variable named below; an unknown flag in XLA_FLAGS aborts the runtime."
        yield Check("graph", "fail", facts.get("error") or "a small graph gave a wrong sum", cure)
        return
    yield Check("graph", "ok", "a small graph compiles and runs on the CPU")
    if re.search(r"location=\S+@[^,\s]+:\d+", facts["ir"]):
        yield Check("locations", "ok", "IR nodes get source locations")
    else:
        cure = "Install a released torch and torch_xla pair; some nightly builds record no frames."
        yield Check("locations", "fail", "IR nodes get no source location", cure)
    release = release_of(facts["torch_xla"])
    if not facts["recorded"]:
        cure = "If this interpreter is a wrapper, make it pass PYTHONPATH on and drop -I, -E or -S."
        yield Check("capture", "fail", "xlalog's probe did not record the graph", cure)
    elif release is not None and release < FIRST_WITH_BLOCKS:
        yield Check("capture", "ok", "the probe records it; --light needs torch_xla 2.4")
    else:
        yield Check("capture", "ok", "the probe records it")


def check_variables(environ: Mapping[str, str], version: str | None) -> list[Check]:
    """Debug variables left over from an earlier session slow every run, and some break it."""
    found = []
    for name, cost in _COSTS.items():
        value = environ.get(name)
        breakage = _breakage(name, value, release_of(version)) if value is not None else None
        if breakage or value not in (None, "", "0"):
            detail = f"{name}={value} {breakage or cost}"
            found.append(
                Check("variables", "fail" if breakage else "warn", detail, f"unset {name}")
            )
    if folder := dump_folder(environ.get("XLA_FLAGS", "")):
        detail = f"XLA_FLAGS dumps every compilation into {folder}"
        found.append(Check("variables", "warn", detail, "Remove --xla_dump_to from XLA_FLAGS."))
    return found or [Check("variables", "ok", "no debug variable is set")]


def _breakage(name: str, value: str, release: tuple[int, int] | None) -> str | None:
    if name == "PT_XLA_DEBUG" and not value.strip().isdecimal():
        return "is not a number, which makes `import torch_xla` raise"
    if name == "PT_XLA_DEBUG" and int(value) and release == (2, 2):
        return "makes backward() raise on torch_xla 2.2 when it triggers a graph"
    if name == "XLA_METRICS_FILE" and release in ((2, 5), (2, 6)):
        return "makes the first sync raise on torch_xla 2.5 and 2.6"
    return None
