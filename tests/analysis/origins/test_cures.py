from support import SITE, analyze_text, block, user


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
