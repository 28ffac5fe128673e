import json

import pytest
from support import SITE, analyze_text, block, section, step_graph, user

import xlalog
from xlalog.analysis.roots.rules import UPLOAD_WITHIN_LINES
from xlalog.analysis.wording.behind import WITH_A_CAPTURE


def read_in(tmp_path, *library):
    """The finding of a job that reads in these library frames before each of six syncs."""
    frames = [f"{function} ({SITE}/{place})" for function, place in library]
    read = "most likely user code trying to access tensor value before torch_xla.sync"
    step = block("Execution", "aa", *frames, user(12), cause=read) + block("Execution", "bb")
    (finding,) = analyze_text(tmp_path, step * 6).problems
    return finding


def test_a_mask_read_is_not_cured_with_a_4d_mask_which_would_remove_causality(tmp_path):
    finding = read_in(tmp_path, ("_ignore_causal_mask_sdpa", "transformers/masking_utils.py:291"))
    assert 'attn_implementation="eager"' in finding.advice
    assert "4-D" not in finding.advice


def test_only_an_encoders_mask_may_be_passed_ready_made(tmp_path):
    frame = "_ignore_bidirectional_mask_sdpa", "transformers/masking_utils.py:353"
    assert "Never give such a mask to a decoder" in read_in(tmp_path, frame).advice


def test_torchs_own_code_is_named_past_its_dispatch_frames(tmp_path):
    finding = read_in(
        tmp_path,
        ("_get_value", "torch/optim/optimizer.py:97"),
        ("_single_tensor_asgd", "torch/optim/asgd.py:255"),
        ("wrapper", "torch/optim/optimizer.py:517"),
    )
    assert finding.library_frame == ("_single_tensor_asgd", "torch/optim/asgd.py", 255)
    assert "capturable=True" in finding.advice


@pytest.mark.parametrize(
    "frame",
    [
        ("step", "torch/optim/lr_scheduler.py:1343"),
        ("forward", "torch_geometric/nn/conv/gat_conv.py:114"),
        ("_run_epoch", "transformers/trainer.py:1900"),
    ],
)
def test_a_cure_is_not_offered_for_the_rest_of_its_package(tmp_path, frame):
    finding = read_in(tmp_path, frame)
    assert WITH_A_CAPTURE in finding.advice
    assert "=" not in finding.advice


def test_a_bare_name_that_either_side_could_own_gives_both_lines(tmp_path):
    graphs = (
        step_graph(rows).replace("main@train.py:10", "forward@sparse.py:7") for rows in range(3, 12)
    )
    (finding,) = analyze_text(tmp_path, "".join(map(section, graphs))).problems
    said = " ".join(finding.evidence)
    assert "sparse.py:7, which may be torch's file or one of yours" in said
    assert "train.py:20" in said


@pytest.mark.parametrize(("above", "is_found"), [(0, True), (1, False)])
def test_a_changing_input_leads_to_an_upload_just_above_its_use(tmp_path, above, is_found):
    use = 2 + UPLOAD_WITHIN_LINES + above
    lines = ["", "tokens = load().to(device)", *[""] * (use - 3), "out = model(tokens)"]
    sources = {
        "format": "xlalog-sources",
        "files": {"/home/dev/project/train.py": "\n".join(lines)},
    }
    (tmp_path / "sources.json").write_text(json.dumps(sources))
    graphs = (step_graph(rows).replace("train.py:10", f"train.py:{use}") for rows in range(3, 12))
    (tmp_path / "log.txt").write_text("".join(map(section, graphs)))
    (finding,) = xlalog.analyze(tmp_path).problems
    assert finding.line == use
    assert (finding.origin and finding.origin.name) == ("tokens" if is_found else None)
