import pytest

from xlalog.fixer.helpers import HELPERS
from xlalog.fixer.helpers.generation_edits import rewrites

LOOP = """\
import torch

def sample(model, idx, count):
    # One token at a time.
    for _ in range(count):
        recent = idx if idx.size(1) <= 8 else idx[:, -8:]
        token = model(recent)[:, -1].argmax(-1, keepdim=True)
        idx = torch.cat([idx, token], -1)  # grows
        print(idx)
    return idx
"""
REWRITTEN = f"""\
import torch
import torch_xla

def sample(model, idx, count):
    # One token at a time.
    # {HELPERS["growing"].comment}
    idx = growing(idx, dim=-1, room=count)
    for _ in range(count):
        recent = idx if idx.size(1) <= 8 else idx[:, -8:]
        token = causal(model)(recent)[:, -1].argmax(-1, keepdim=True)
        idx = torch.cat([idx, token], -1)  # grows
        torch_xla.sync()
        print(idx)
    return idx
"""


def test_a_sampling_loop_gets_a_buffer_and_a_sync():
    assert rewrites(LOOP) == [(REWRITTEN, ["causal", "growing"])]


def test_a_loop_that_syncs_gets_no_second_sync():
    ((text, _),) = rewrites(LOOP.replace("print(idx)", "xm.mark_step()"))
    assert "torch_xla" not in text


@pytest.mark.parametrize("loop", ["for _ in range(next(counts))", "while True", "for _ in steps"])
def test_the_room_is_left_out_unless_it_is_plain_to_see(loop):
    ((text, _),) = rewrites(LOOP.replace("for _ in range(count)", loop))
    assert "idx = growing(idx, dim=-1)\n" in text


@pytest.mark.parametrize("change", ["both = torch.cat([idx,", "idx = torch.cat([token, idx,"])
def test_only_appending_counts(change):
    assert rewrites(LOOP.replace("idx = torch.cat([idx,", change)) == []


def test_a_sequence_that_starts_inside_the_loop_is_left_alone():
    assert rewrites(LOOP.replace("recent = idx if", "idx = load()\n        recent = idx if")) == []


def test_a_rewrite_is_not_made_twice():
    assert rewrites(REWRITTEN) == []


def test_only_the_loops_and_calls_at_the_given_lines_are_rewritten():
    source = LOOP + "a = first.generate(x)\nb = second.generate(x)\n"
    assert [names for _, names in rewrites(source, [7])] == [["causal", "growing"]]
    ((text, _),) = rewrites(source, [12])
    assert "first.generate(x)" in text and "token_by_token(second.generate)(x)" in text


def test_generate_is_wrapped():
    ((text, names),) = rewrites("out = self.model.generate(**batch, num_beams=2)\n")
    assert text.endswith("\nout = token_by_token(self.model.generate)(**batch, num_beams=2)\n")
    assert (names, rewrites(text)) == (["token_by_token"], [])
