"""NaN in logs, printed numbers, the limits of "same", and the plot."""

import dataclasses
import math

import pytest
from support import analyze_text, block, problems, user

from xlalog.analysis.results import compare_results, prints_less
from xlalog.capture.printed_numbers import forms_of
from xlalog.model.numbers import Curve, Numbers, Values
from xlalog.model.results import END, Digest, Digests, Form, Printed, Role, Track
from xlalog.model.run import Environment, Recorded, Run
from xlalog.report.html.numbers import draw

LOG = block("Execution", "a" * 32, user(5))
TENSOR = "x = tensor([[0.5000, 1.0000],\n        [   nan, 2.0000],\n        [1.0, 2.0]]{})"


@pytest.mark.parametrize(
    "text",
    [
        "loss: nan",
        "step 3 loss nan",
        "step:5 train_loss:nan",
        "loss: -nan",
        "weighted_loss: nan",
        "step 3 loss nan lr 0.1",
        "Epoch 2 | Train Loss: NaN | 31 s",
        "| Training Device=xla:0/0 Step=40 Loss=nan Rate=51.2",
        "{'loss': 0.0, 'grad_norm': nan, 'epoch': 1.0}",
        "{'loss': 'nan', 'epoch': '1'}",
        '{"train/loss": Infinity}',
        "Epoch 0:  12%|#  | 3/25 [00:02<00:20, val_loss=inf]",
        "loss tensor(nan, grad_fn=<MeanBackward0>)",
        "losses [2.31, 2.9, nan, nan]",
        TENSOR.format(", device='xla:0'"),
        TENSOR.format(",\n       device='xla:1', dtype=torch.bfloat16"),
    ],
)
def test_a_printed_value_that_is_not_finite(tmp_path, text):
    report = analyze_text(tmp_path, f"{LOG}\n{text}\n")
    assert ("wrong-numbers", "nan", None) in problems(report)
    assert "--numbers" in report.problems[0].advice


@pytest.mark.parametrize(
    "text",
    [
        "After an hour the loss is nan and I do not know why",
        "I get loss=nan on the TPU",
        "Loss NaN on TPU v3",
        "loss nan after some steps",
        "saved /runs/loss=nan/model.pt",
        "saved val_loss=nan.ckpt",
        "/home/nan/train.py: loss: 0.5",
        "loss: nanoGPT baseline",
        "loss: info follows",
        "best_loss: inf",
        "loss_scale: inf",
        "loss = nan_to_num(loss)",
        'loss = float("nan")',
        "Epoch 0:   0%|   | 0/25 [00:00<?, loss=nan]",
        "tensor([0., -inf], device='xla:0')",
        TENSOR.format("") + "\ntensor(1., device='xla:0')",
    ],
)
def test_the_word_alone_is_no_sign(tmp_path, text):
    report = analyze_text(tmp_path, f"{LOG}\n{text}\n")
    assert "wrong-numbers" not in [one.kind for one in report.findings]


def track(role, values, name="w", dims=(1,)):
    """Of one number, by step."""
    digests = (Digest(at, max(at, 0), 1, (abs(one), one)) for at, one in values.items())
    return Track(role, name, "float32", dims, tuple(digests))


def run(*tracks, printed="", ended="exit", status=0, device="CPU", **fields):
    forms = (Form(f["key"], tuple(f["labels"]), tuple(f["lines"])) for f in forms_of(printed))
    facts = Numbers(digests=Digests(tracks, **{"steps": 2, **fields})), Printed(tuple(forms))
    return Run(
        environment=Environment(ended=ended, exit_status=status, device=device),
        recorded=tuple(Recorded(("0",), fact) for fact in facts),
    )


WEIGHT = track(Role.WEIGHT, {0: 1.0, 1: 2.0})


def verdict(*runs):
    return compare_results(*runs).verdict


@pytest.mark.parametrize(
    ("options", "rounding"),
    [
        ({}, 4e-5),
        ({"half": "float16"}, 4e-3),
        ({"half": "bfloat16"}, 2e-2),
        ({"device": "TPU"}, 2e-2),
    ],
)
def test_rounding_depends_on_the_type(options, rounding):
    def off_by(share):
        return run(track(Role.WEIGHT, {0: 1.0, 1: 2 * (1 + share)}), **options)

    assert verdict(run(WEIGHT), off_by(0.9 * rounding)) == "same"
    results = compare_results(run(WEIGHT), off_by(1.1 * rounding))
    assert (results.verdict, results.step, results.tensor) == ("differ", 1, "w")
    assert math.isclose(results.difference, 1.1 * rounding, rel_tol=0.05)


@pytest.mark.parametrize(("share", "expected"), [(1.5e-4, "same"), (1.7e-4, "differ")])
def test_a_gradient_may_round_more(share, expected):
    runs = (run(track(Role.GRADIENT, {1: 1 + off})) for off in (0, share))
    assert verdict(*runs) == expected


def test_coarse_rounding_does_not_explain_a_weight_that_stands_still():
    runs = (run(track(Role.WEIGHT, {0: 1.0, 1: end}), device="TPU") for end in (1.01, 1.0))
    assert verdict(*runs) == "differ"


def test_weights_that_turn_to_nan_prove_nothing():
    broken = WEIGHT._replace(digests=(WEIGHT.digests[0], Digest(1, 1, 1, (0.0, 0.0), unusual=1)))
    assert verdict(run(broken), run(broken)) == "unchecked"


def test_a_result_is_no_timing_for_having_time_within_a_word():
    runs = (run(WEIGHT, printed=f"sentiment accuracy {one}") for one in (0.912, 0.123))
    assert verdict(*runs) == "differ"


def test_a_line_of_results_that_goes_missing_is_noticed_unless_the_run_was_stopped():
    whole, less = "loss 1.0\naccuracy 0.9", "loss 1.0"
    assert prints_less(run(printed=whole), run(printed=less))
    assert not prints_less(run(printed=whole), run(printed=whole))
    assert not prints_less(run(printed=whole), run(printed=less, ended="steps"))


def test_tensors_are_paired_by_value_whatever_they_are_called():
    one, other = {0: 1.0, 1: 2.0}, {0: 5.0, 1: 6.0}
    before = run(track(Role.WEIGHT, one, "Linear"), track(Role.WEIGHT, other, "Linear#2"))
    after = run(track(Role.WEIGHT, other, "Linear"), track(Role.WEIGHT, one, "head"))
    assert verdict(before, after) == "same"


def test_a_buffer_that_changes_may_come_but_not_go():
    with_cache = run(WEIGHT, track(Role.BUFFER, {1: 1.0, 2: 2.0}))
    assert verdict(run(WEIGHT), with_cache) == "same"
    assert verdict(with_cache, run(WEIGHT)) == "differ"
    assert verdict(run(WEIGHT, track(Role.BUFFER, {1: 1.0, 2: 1.0})), run(WEIGHT)) == "same"


def test_runs_that_were_stopped_are_compared_as_far_as_both_went():
    longer = track(Role.WEIGHT, {0: 1.0, 1: 2.0, 2: 3.0})

    def stopped_with(last):
        end = Digest(END, 2, 1, (last, last))
        return run(WEIGHT._replace(digests=(*WEIGHT.digests, end)), ended="steps")

    assert verdict(run(longer, steps=3), stopped_with(3.0)) == "same"
    assert verdict(run(longer, steps=3), stopped_with(3.5)) == "differ"
    assert verdict(run(longer, steps=3), run(WEIGHT)) == "differ"


@pytest.mark.parametrize(
    ("early", "step", "expected"),
    [(1e-5, 64, "unchecked"), (0, 64, "differ"), (1e-5, 32, "differ")],
)
def test_a_slow_drift_may_be_rounding(early, step, expected):
    before = run(track(Role.WEIGHT, {0: 1.0, 1: 2.0, step: 3.0}))
    after = run(track(Role.WEIGHT, {0: 1.0, 1: 2.0 * (1 + early), step: 3.1}))
    assert verdict(before, after) == expected


@pytest.mark.parametrize(
    ("ours", "theirs", "words"),
    [
        ({"generators": {"numpy": 1}}, {"generators": {"numpy": 2}}, "numpy.random.seed"),
        (
            {"generators": {"torch": 1, "random": 1}},
            {"generators": {"torch": 2, "random": 2}},
            "torch.manual_seed(0) and random.seed(0)",
        ),
        ({"follows_syncs": True, "syncs": 2}, {"syncs": 4}, "number of syncs"),
    ],
)
def test_chance_may_explain_a_difference(ours, theirs, words):
    other = track(Role.WEIGHT, {0: 1.0, 1: 2.5})
    results = compare_results(run(WEIGHT, **ours), run(other, **theirs))
    assert results.verdict == "unchecked" and words in results.message


def test_nothing_is_claimed_without_grounds():
    constant = track(Role.WEIGHT, {END: 1.0})
    assert verdict(Run(), run(WEIGHT)) == "unchecked"
    assert verdict(run(WEIGHT), run(WEIGHT, status=1)) == "unchecked"
    assert verdict(*[run(constant, printed="made 20 tokens")] * 2) == "unchecked"
    assert verdict(*[run(constant, printed="[4, 8, 15, 16]")] * 2) == "same"
    assert verdict(*(run(constant, printed=f"nll 1.5\n{text}") for text in "ab")) == "unchecked"
    unsteady = run(track(Role.WEIGHT, {0: 1.0, 1: 2.5}))
    assert "not repeatable" in compare_results(run(WEIGHT), run(WEIGHT), unsteady).message


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ("loss 0.1234", "loss 0.1235", "same"),
        ("loss 0.1234", "loss 0.1237", "differ"),
        ("loss 0.1234", "loss nan", "differ"),
        ("acc tensor(0.5, device='xla:0')", "acc tensor(0.75)", "differ"),
        ("10:01:02 loss 0.5 took 3.25 s", "11:12:13 loss 0.5 took 0.71 s", "same"),
        ("loss 0.5, 311.5 samples/s, 12ms", "loss 0.5, 900.1 samples/s, 4ms", "same"),
        ("{'train_steps_per_second': 1.25}", "{'train_steps_per_second': 9.75}", "same"),
        (
            "Metric: CompileTime\n  TotalSamples: 8",
            "Metric: CompileTime\n  TotalSamples: 1",
            "same",
        ),
        ("wall 3.25", "wall 0.71", "unchecked"),
    ],
)
def test_printed_numbers(ours, theirs, expected):
    assert verdict(run(WEIGHT, printed=ours), run(WEIGHT, printed=theirs)) == expected


@pytest.mark.parametrize(("again", "expected"), [("wall 3.25", "differ"), ("wall 3.91", "same")])
def test_a_repeat_tells_which_printed_numbers_vary_anyway(again, expected):
    assert verdict(*(run(WEIGHT, printed=t) for t in ("wall 3.25", "wall 0.71", again))) == expected


def test_lines_that_a_bundle_left_out_are_not_paired_with_others():
    whole = run(WEIGHT, printed="loss 0.5\nloss nan")
    (form,) = whole.facts(Printed)[0].forms
    kept = Recorded(("0",), Printed((form._replace(lines=("'VALUE_1'", "nan")),)))
    assert verdict(whole, dataclasses.replace(whole, recorded=(whole.recorded[0], kept))) == "same"


def test_the_plot_breaks_where_values_are_not_finite():
    points = ((1, 2.0), (2, 1.0), (3, None), (4, 0.0), (5, None))
    (plot,) = draw(Values((Curve("loss", points),), went_wrong=3))
    assert plot.lines == ["0.0,0.0 0.0,0.0 25.0,50.0", "75.0,100.0 75.0,100.0"]
    assert (plot.mark, plot.gaps) == ("50.0", [("50.0", "25.0"), ("100.0", "1.0")])
