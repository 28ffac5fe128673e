"""growing() and causal() on XLA, against the loop as it was written on the CPU."""

import pytest
import torch
import torch.nn.functional as F
import torch_xla
from helpers_support import XLA, assert_same, graph_of, helpers


def attend(table, ids, is_causal=True):
    x = table[ids] + table[: ids.size(1)]
    return F.scaled_dot_product_attention(x, x, x, is_causal=is_causal)


def last_only(table, ids):
    return attend(table, ids)[:, [-1], :]


def sees_ahead(table, ids):
    return attend(table, ids, is_causal=False)


def averages(table, ids):
    return table[ids].mean(1, keepdim=True)


def too_short(table, ids):
    assert ids.size(1) <= 10
    return attend(table, ids)


def generate(model, device, start=2, room=4):
    table = torch.randn(40, 8, generator=torch.manual_seed(0)).to(device)
    ids = helpers.growing(torch.zeros(2, start, dtype=torch.long).to(device), dim=1, room=room)
    scores, graphs = [], []
    for _ in range(4):
        score, token = helpers.causal(model)(table, ids)[:, -1].max(-1, keepdim=True)
        ids = torch.cat((ids, token), dim=1)
        scores.append(score)
        if device == XLA:
            graphs.append(graph_of(score))
            torch_xla.sync()
    return (ids.tolist(), scores), len(set(graphs[1:]))


@pytest.mark.parametrize("model", [attend, last_only])
def test_one_graph_serves_every_token(model):
    results, graphs = generate(model, XLA)
    assert_same(results, generate(model, "cpu")[0])
    assert graphs == 1


@pytest.mark.parametrize("model", [sees_ahead, averages, too_short])
def test_a_model_that_padding_would_change_gets_none(model):
    assert_same(generate(model, XLA)[0], generate(model, "cpu")[0])


def test_a_full_buffer_grows():
    assert_same(generate(attend, XLA, 14, 1)[0], generate(attend, "cpu", 14, 1)[0])


def test_slices_and_sizes_are_those_of_the_sequence():
    def results(device):
        ids = helpers.growing(torch.arange(6).view(2, 3).to(device), dim=-1)
        ids = torch.cat([ids, ids[:, :2] + 10], -1)
        return tuple(ids.shape), ids[:, -2:], ids[:, -99:].sum(), ids[0, 3], ids.float().mean(1)

    assert_same(results(XLA), results("cpu"))
