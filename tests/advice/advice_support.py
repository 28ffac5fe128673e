"""Applies advice for real: a broken script, the change that the advice names, and both reports.

A test module lists its cases, and gets one test for each from `applied(CASES)`. All the scripts of
a module run in forks of one captured process.
"""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest

import xlalog

DRIVER = Path(__file__).with_name("advice_driver.py")
QUICK_COMPILES = (
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
    " --xla_cpu_use_fusion_emitters=false"
)
ENVIRONMENT = {"PJRT_DEVICE": "CPU", "XLA_FLAGS": QUICK_COMPILES, "TPU_SKIP_MDS_QUERY": "1"}
PREAMBLE = """\
import random

import numpy as np
import torch
import torch_xla
from torch import nn
from torch.nn import functional as F

random.seed(0)
np.random.seed(0)
torch.manual_seed(0)
"""


class Case(NamedTuple):
    """`script` follows PREAMBLE, and leaves what it computed in `result`.

    Its report must have a finding of `kind` with the cure whose id is `says`, or whose advice holds
    all of `says` if that is a tuple, and whose origin's line holds `origin`. `change` maps pieces
    of the script to what the advice makes of them. Then no problem may be left but those of the
    kinds in `remains`. The result must be the same, unless `changes_results` quotes the words in
    which the advice says otherwise. If the broken script crashes, the fixed one must finish.
    """

    name: str
    script: str
    kind: str
    says: str | tuple[str, ...]
    change: dict[str, str]
    changes_results: str = ""
    origin: str = ""
    remains: tuple[str, ...] = ()

    def texts(self):
        broken = fixed = PREAMBLE + textwrap.dedent(self.script)
        for old, new in self.change.items():
            assert old in fixed, f"{self.name} has no {old!r}"
            fixed = fixed.replace(old, new)
        return {f"{self.name}-broken": broken, f"{self.name}-fixed": fixed}


class Outcome(NamedTuple):
    """`capture` is a capture folder that holds this script's process alone."""

    capture: Path
    status: int
    printed: str

    def report(self):
        return xlalog.analyze(self.capture)

    def result(self):
        import torch

        return torch.load(self.capture.with_suffix(".pt"))


def run_scripts(texts, folder, env=None):
    """Capture scripts, given by name, and return each one's Outcome."""
    scripts = [folder / f"{name}.py" for name in texts]
    for script, text in zip(scripts, texts.values(), strict=True):
        script.write_text(text)
    whole = folder / "all"
    shutil.rmtree(whole, ignore_errors=True)
    done = subprocess.run(
        [sys.executable, "-m", "xlalog", "capture", "-o", whole, DRIVER, *scripts],
        cwd=folder,
        env=os.environ | ENVIRONMENT | (env or {}),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return {script.stem: _separate(whole, script) for script in scripts}


def _separate(whole, script):
    ending = json.loads(script.with_suffix(".json").read_text())
    capture = script.with_suffix("")
    shutil.rmtree(capture, ignore_errors=True)
    (capture / "processes").mkdir(parents=True)
    for process in (whole / "processes").glob(f"*-{ending['pid']}"):
        process.rename(capture / "processes" / process.name)
    log = script.with_suffix(".log").rename(capture / "console.log")
    manifest = json.loads((whole / "manifest.json").read_text())
    manifest |= {"exit_status": ending["status"], "notes": []}
    (capture / "manifest.json").write_text(json.dumps(manifest))
    return Outcome(capture, ending["status"], log.read_text(errors="replace"))


def check(case, broken, fixed):
    import torch

    found = [one for one in broken.report().findings if one.kind == case.kind]
    if isinstance(case.says, str):
        advised = [one for one in found if case.says in [cure.id for cure in one.cures]]
    else:
        advised = [one for one in found if all(words in one.advice for words in case.says)]
    assert advised, [one.advice for one in found] or broken.printed
    for cure in (cure for cure in advised[0].cures if cure.id == case.says):
        assert (cure.tried, cure.keeps_results) == (True, not case.changes_results)
        if cure.edit and cure.edit.text:
            assert cure.edit.text in case.texts()[f"{case.name}-fixed"]
    if case.origin:
        assert case.origin in ((advised[0].origin and advised[0].origin.source) or "")
    assert fixed.status == 0, fixed.printed
    left = [(one.kind, one.source, one.message) for one in fixed.report().problems]
    assert not [one for one in left if one[0] not in case.remains]
    if case.kind not in case.remains:
        assert advised[0].advice not in [one.advice for one in fixed.report().findings]
    if case.changes_results:
        assert case.changes_results in advised[0].advice
    elif broken.status == 0:
        assert broken.result() is not None, "the script sets no `result`"
        torch.testing.assert_close(fixed.result(), broken.result(), rtol=1e-3, atol=1e-5)


def applied(cases, env=None):
    """A test function. Only the cases that pytest selected are run."""
    outcomes = {}

    @pytest.mark.advice
    @pytest.mark.parametrize("case", cases, ids=lambda case: case.name)
    def test(case, request, tmp_path_factory):
        if not outcomes:
            chosen = [one for one in request.session.items if one.function is test]
            texts = {k: v for one in chosen for k, v in one.callspec.params["case"].texts().items()}
            outcomes.update(run_scripts(texts, tmp_path_factory.mktemp("advice"), env))
        check(case, outcomes[f"{case.name}-broken"], outcomes[f"{case.name}-fixed"])

    return test
