import pytest

from xlalog.fixer.edits.generation import grow_in_buffer, token_by_token
from xlalog.fixer.helpers import HELPERS
from xlalog.fixer.source import SourceFile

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
from h import causal, growing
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


def rewrites(text, mark="# grows", edit=grow_in_buffer):
    source = SourceFile(text)
    line = next(number for number, one in enumerate(text.splitlines(), 1) if mark in one)
    return [(one.text, list(one.helpers)) for one in edit(source, source.statement_at(line), "h")]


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


def test_a_call_that_is_there_for_its_effect_sees_no_padding():
    ((text, _),) = rewrites(LOOP.replace("print(idx)", "streamer.put(idx)"))
    assert "        streamer.put(idx)\n" in text


def test_a_variable_named_like_a_helper_is_left_alone():
    ((text, _),) = rewrites(LOOP.replace("idx, count)", "idx, count, causal=True)"))
    assert "from h import growing\nimport torch_xla\nimport h\n" in text
    assert "h.causal(model)(recent)" in text


def test_generate_is_wrapped_once_and_only_at_the_given_line():
    source = "a = first.generate(x)\nout = self.model.generate(**batch, num_beams=2)\n"
    ((text, names),) = rewrites(source, "out =", token_by_token)
    assert "a = first.generate(x)\n" in text
    assert text.endswith("\nout = token_by_token(self.model.generate)(**batch, num_beams=2)\n")
    assert (names, rewrites(text, "out =", token_by_token)) == (["token_by_token"], [])
