"""Tries an interpreter under capture, for `xlalog doctor`."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from xlalog.capture import checks
from xlalog.capture.checks import Check
from xlalog.capture.folder import process_folders
from xlalog.capture.probe.switches import Settings
from xlalog.model.wording import shorten

_CHECKUP = Path(__file__).resolve().parent / "probe" / "checkup.py"
_PATIENCE = 300
_GOOGLE_PCI_VENDOR = "0x1ae0"
_TPU_PCI_DEVICES = {"0x0027", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"}


def examine(python: str) -> Iterator[Check]:
    """Every check that can be made, in the order in which to fix them."""
    facts = _trial_run(python)
    if "python" not in facts:
        cure = "Name Python 3.8 or later with --python."
        yield Check("python", "fail", f"{python} did not run the check: {facts['error']}", cure)
        return
    yield Check("python", "ok", f"{facts['python']} at {python}")
    yield checks.check_versions(facts)
    if facts["torch_xla"]:
        yield checks.check_import(facts)
    has_libtpu = bool(facts["libtpu"] or os.environ.get("TPU_LIBRARY_PATH"))
    yield checks.check_device(os.environ, _count_tpu_chips(), has_libtpu, facts["torch_xla"])
    if facts.get("imported"):
        yield from checks.check_trial(facts)
    yield from checks.check_variables(os.environ, facts["torch_xla"])


def _trial_run(python: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="xlalog-doctor-") as scratch:
        result = Path(scratch, "facts.json")
        # On the CPU, because a TPU serves one process at a time and may be in use.
        environ = {**os.environ, "PJRT_DEVICE": "CPU"}
        environ.pop("XLA_METRICS_FILE", None)
        Settings(scratch).export(environ)
        # A copy, so that the probe's modules are not first on the trial's sys.path.
        script = Path(scratch, "checkup.py")
        script.write_bytes(_CHECKUP.read_bytes())
        facts: dict[str, Any] = {"error": _run([python, str(script), str(result)], environ)}
        with contextlib.suppress(OSError, ValueError):
            facts |= json.loads(result.read_text(encoding="utf-8"))
        facts["error"] = shorten(" ".join(facts["error"].split()), 300)
        processes = process_folders(Path(scratch))
        facts["recorded"] = any(p.facts.get("compiles") and p.has("graphs.txt*") for p in processes)
    return facts


def _run(command: list[str], environ: dict[str, str]) -> str:
    """The best account of a failure that the process could not write down itself."""
    try:
        done = subprocess.run(
            command, env=environ, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE
        )
    except subprocess.TimeoutExpired:
        return f"no answer in {_PATIENCE} s"
    except OSError as error:
        return error.strerror or str(error)
    lines = done.stderr.decode(errors="replace").strip().splitlines()
    fatal = [line for line in lines if "Unknown flag" in line or "Check failed" in line]
    return (fatal or lines or [f"exit status {done.returncode}"])[-1]


def _count_tpu_chips() -> int:
    count = 0
    for device in Path("/sys/bus/pci/devices").glob("*"):
        with contextlib.suppress(OSError):
            vendor, model = ((device / name).read_text().strip() for name in ("vendor", "device"))
            count += vendor == _GOOGLE_PCI_VENDOR and model in _TPU_PCI_DEVICES
    return count
