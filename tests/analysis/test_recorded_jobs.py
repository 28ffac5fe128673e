"""Captures of small jobs on real libraries, in fixtures/jobs. The answers are model-labelled."""

import functools

import pytest
from support import FIXTURES

import xlalog

READ, FALLBACK, RECOMPILE = "host-sync", "cpu-fallback", "recompile"
# For each problem: its kind, its line, the line to change, its cure and its number of symptoms.
JOBS = {
    "adafactor": [(READ, 18, 13, "replace-adafactor", 1)],
    "asgd": [(READ, 18, 13, "capturable", 0)],
    "bn-cumulative": [(RECOMPILE, 16, 12, "fixed-momentum", 1)],
    "compile-dynamo-guard": [(RECOMPILE, 12, None, "guard-value", 0)],
    "compile-graph-break": [("graph-break", 7, None, "break-branch", 0)],
    "ddim": [(RECOMPILE, 18, None, "index-with-tensor", 0), (READ, 19, 15, "timesteps-on-cpu", 0)],
    "decode-loop": [
        (RECOMPILE, 7, 9, "full-size-buffer", 0),
        (FALLBACK, 8, None, "masked-assignment", 0),
    ],
    "depth-valid-mask": [(RECOMPILE, 16, None, "masked-mean", 1)],
    "embedding-bag": [(FALLBACK, 16, 12, "plain-embedding", 0)],
    "flow-sigmas": [(FALLBACK, 20, None, "position-by-argmax", 0)],
    "lbfgs": [(RECOMPILE, 23, 13, "replace-lbfgs", 2)],
    "llama-mask": [(READ, 22, 13, "eager-attention", 0)],
    "lora-collator": [(RECOMPILE, 18, 11, "pad-input", 1), (READ, 18, 5, "eager-attention", 0)],
    "mixtral-eager": [(RECOMPILE, 22, 16, "batched-experts", 2)],
    "moe-by-hand": [(RECOMPILE, 23, None, "keep-full-size", 2)],
    "one-extra-compile": [],
    "one-hot": [(READ, 17, None, "pass-num-classes", 0)],
    "ppo-logging": [(READ, 24, None, "read-after-sync", 0), (READ, 23, None, "read-after-sync", 0)],
    "prototype-unique": [(RECOMPILE, 19, None, "all-values", 1)],
    "pyg-gcn": [(FALLBACK, 20, 16, "cached-graph", 1), (FALLBACK, 33, None, "masked-loss", 0)],
    "sample-char-lm": [(RECOMPILE, 16, 27, "full-size-buffer", 0)],
    "scalar-tensor-index": [(RECOMPILE, 17, None, "index-without-reading", 0)],
    "smp-lovasz": [
        (RECOMPILE, 19, 13, "keep-full-size", 1),
        (RECOMPILE, 19, None, "pass-a-tensor", 1),
    ],
    "swa": [(READ, 21, 14, "average-count-on-cpu", 0)],
    "timm-cutmix": [(RECOMPILE, 18, None, "before-upload", 1)],
    "timm-erasing": [
        (RECOMPILE, 23, 18, "no-prefetcher", 1),
        (READ, 24, None, "sync-before-reads", 0),
    ],
    "tm-mean": [(READ, 22, 15, "no-nan-check", 0)],
    "tv-nms": [(RECOMPILE, 18, None, "nms-on-cpu", 1)],
    "unpad-slice": [(RECOMPILE, 12, None, "one-size", 0), (READ, 13, None, "read-after-sync", 0)],
    "vq-dead-codes": [(RECOMPILE, 19, None, "masked-assignment", 2)],
}


def capture(job):
    return FIXTURES / "jobs" / f"{job}.tar.xz"


@functools.cache
def report(job):
    return xlalog.analyze(capture(job))


def problems(found):
    leads = ((group[0], len(group) - 1) for group in found.groups if group[0].is_problem)
    return {(f.kind, f.line, f.origin and f.origin.line, f.cure.id, more) for f, more in leads}


@pytest.mark.parametrize("job", JOBS)
def test_each_problem_has_its_line_and_its_cure(job):
    assert problems(report(job)) == set(JOBS[job])


@pytest.mark.parametrize("job", JOBS)
def test_what_holds_for_every_diagnosis(job):
    found = report(job)
    assert len({group[0].root for group in found.groups}) == len(found.groups)
    assert all(len({one.root for one in group}) == 1 for group in found.groups)
    charged = sum(one.cost.times for one in found.findings if one.cost.unit == "compilations")
    assert charged < found.summary.compilations
    for one in found.findings:
        assert all(cure.tried for cure in one.cures if cure.edit and cure.edit.option)
        changes = not all(cure.keeps_results for cure in one.cures)
        assert ("changes the results" in one.advice) == changes


@pytest.mark.parametrize(
    ("job", "harm"),
    [
        ("vq-dead-codes", "accum_ema_update"),
        ("pyg-gcn", "add_self_loops=False"),
        ("pyg-gcn", "metric"),
        ("smp-lovasz", "ignore_index=None"),
        ("prototype-unique", "dim"),
        ("moe-by-hand", "divide"),
        ("decode-loop", "Pad"),
        ("timm-erasing", "before .to(device)"),
    ],
)
def test_advice_that_did_harm_or_did_not_fit_is_not_given(job, harm):
    assert not any(harm in finding.advice for finding in report(job).findings)


def test_an_untried_option_comes_after_the_cure_and_only_as_a_fact():
    finding = report("smp-lovasz").problems[0]
    assert finding.advice.index("Keep the size fixed") < finding.advice.index("ignore_index=255")
    (guess,) = finding.guesses
    assert guess.edit.text == 'criterion = LovaszLoss("multiclass", ignore_index=None)'
    assert "ignore_index=None" not in report("smp-lovasz").render("json")


def test_the_json_and_every_screen_have_the_rewritten_line():
    found, line = report("asgd"), "ASGD(model.parameters(), lr=0.01, capturable=True)"
    cure = found.to_dict()["findings"][0]["cure"]
    assert (cure["id"], cure["keeps_results"], cure["tried"]) == ("capturable", True, True)
    assert (cure["edit"]["line"], line in cure["edit"]["text"]) == (13, True)
    assert all(line in " ".join(found.render(form).split()) for form in ("text", "markdown"))
    assert "<dt>Rewritten</dt>" in found.render("html")
    assert "lr=0.01" not in found.render("json", source=False)


@pytest.mark.parametrize(
    "job", ["bn-cumulative", "decode-loop", "depth-valid-mask", "llama-mask", "smp-lovasz"]
)
def test_a_bundle_leads_to_the_same_lines_and_cures(job, tmp_path):
    xlalog.bundle(capture(job), tmp_path / "job.zip")
    assert problems(xlalog.analyze(tmp_path / "job.zip")) == set(JOBS[job])
