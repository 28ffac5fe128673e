"""host_copies(), decomposed() and numbers_as_inputs() on XLA, against plain torch on the CPU."""

from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
import torch_xla
from helpers_support import XLA, assert_same, counted, graph_of, helpers, with_gradients
from hypothesis import given, settings
from hypothesis import strategies as st


def run(code, block, device, **more):
    torch.manual_seed(0)
    tensors = {"x": torch.randn(4, 3), "k": torch.tensor([2, 0, 1, 2]), "n": torch.tensor(7)}
    names = {name: tensor.to(device) for name, tensor in tensors.items()}
    names |= {"torch": torch, "torch_xla": torch_xla, "F": F, "device": device, **more}
    with block:
        exec(code, names)
    return names["r"]


ANSWERED = """
r = (k > 0).sum().item(), bool((x > 5).any()), int(n + 1), (k * 2).tolist(), torch.equal(k, k + 0)
r = (k == 2).nonzero(), (k + 1).unique(return_counts=True), (k + 1).bincount(), F.one_hot(k)
r = x[k > 0], x[:, x[0] > 0], x.masked_select(x > 0), x[n - 6], k.repeat_interleave(k + 1)
r = (x @ x.T)[k > 0]
r = x * 1; r[k > 0] = x[1:] * 2
r = [int(row) for row in k], torch.arange(5, device=device).sum().item()
r = torch.tensor(1).to(device).item(), (torch.ones(3).to(device) + torch.tensor(2.0)).sum().item()
n.add_(1); n += 1; r = float(n)
before = k + 1; k.zero_(); r = before.tolist(), k.tolist()
view = k[1:]; view.add_(5); r = k.tolist(), view.sum().item()
view = k[1:]; k.mul_(2); r = view.tolist()
k.data.add_(1); r = k.tolist()
k[0] = 9; r = k.sum().item()
""".strip().splitlines()

LEFT_TO_THE_DEVICE = """
r = round((x @ x.T).sum().item(), 3)
before = x + 1; x.zero_(); r = round(before.sum().item(), 3), x.sum().item()
m = x[0].clone(); m.sum().item(); F.batch_norm(x, m, x[1].clone(), training=True); r = m.cpu()
first = k.sum().item(); k.copy_(torch.ones(4)); r = first, k.sum().item()
first = k.sum().item(); k += (x @ x.T)[0].gt(0); torch_xla.sync(); r = first, k.sum().item()
copy = (k + 1).cpu(); copy.zero_(); r = (k + 1).tolist()
r = [n.add_(1) for _ in range(300)][-1].item()
""".strip().splitlines()


@pytest.mark.parametrize("code", ANSWERED)
def test_a_read_of_uploaded_data_runs_no_graph(code):
    with counted() as counts:
        got = run(code, helpers.host_copies(), XLA)
    assert (counts.executions, counts.fallbacks) == (0, [])
    assert_same(got, run(code, nullcontext(), "cpu"))


@pytest.mark.parametrize("code", LEFT_TO_THE_DEVICE)
def test_any_other_read_is_right(code):
    assert_same(run(code, helpers.host_copies(), XLA), run(code, nullcontext(), "cpu"))


WRITES = (
    """
k.add_(1)|k[1:].mul_(2)|v = k[:2]|v = k.view(2, 2).T[0]|v = v + 1|v.sub_(3)|k.data.neg_()
k[k > 1] = 0|v.copy_(k[2:])|k = k.flip(0)|v[0] = k[3]|k.clamp_(-5, 5)|r.append(v.tolist())
""".strip()
    .replace("\n", "|")
    .split("|")
)


@settings(max_examples=25)
@given(st.lists(st.sampled_from(WRITES), max_size=7))
def test_writes_through_views_never_leave_a_stale_copy(steps):
    code = "\n".join(["r = []; v = k[2:]", *steps, "r += [k.tolist(), v.tolist()]"])
    assert run(code, helpers.host_copies(), XLA) == run(code, nullcontext(), "cpu")


def test_a_mask_of_rounded_values_is_the_devices_own():
    with counted() as counts:
        run("r = (x.sigmoid() > 0.5).nonzero()", helpers.host_copies(), XLA)
    assert counts.executions == 1


def test_positions_among_equal_values_are_the_devices_own():
    code = "i = (k.repeat(9) // 2).topk(20).indices; r = i.tolist(), i"
    read, on_device = run(code, helpers.host_copies(), XLA)
    assert read == on_device.tolist()


COUNTED = """
r = torch.bincount(k, minlength=5), k.view(2, 2).T.flatten().bincount(x[:, 0], 3)
r = torch.bincount((x @ x.T).argmax(1), minlength=4), x.argmin().view(1).bincount(minlength=12)
r = torch.bincount(x.topk(2).indices.flatten(), minlength=3), x.max(0)[1].bincount(minlength=4)
r = torch.bincount(3 * k + x.argmax(1), minlength=9)
""".strip().splitlines()

MAY_BE_LONGER = """
r = torch.bincount(k, minlength=2), torch.bincount(k), torch.bincount(k[:0], minlength=2)
r = torch.bincount(x.argmax(1) + 1, minlength=3), torch.bincount(x.argmax(0), minlength=3)
i = x.argmax(1); i += 4; r = torch.bincount(i, minlength=3)
i = x.argmax(1); i[1:].fill_(7); r = torch.bincount(i, minlength=3)
i = x.argmax(1); i.copy_(k * 4); r = torch.bincount(i, minlength=3)
r = torch.bincount((k * 4).sort().values, minlength=4), k.add(k, alpha=5).bincount(minlength=5)
r = torch.bincount((x.argmax(1) * 2.5).long(), minlength=3), k.bincount(k, 3)
""".strip().splitlines()


@pytest.mark.parametrize("code", COUNTED + MAY_BE_LONGER)
def test_counts_stay_on_the_device_only_if_their_length_is_sure(code):
    with counted() as counts:
        got = run(code, helpers.fixed_bincount(), XLA)
    assert ("aten::bincount" in counts.fallbacks) == (code in MAY_BE_LONGER)
    assert counts.executions == 0 or code in MAY_BE_LONGER
    assert_same(got, run(code, nullcontext(), "cpu"))


def test_a_block_around_a_whole_loop_keeps_nothing_from_earlier_steps():
    with helpers.HostCopies() as copies, helpers.DeferMasks("xla") as masks:
        sizes = []
        for _ in range(3):
            x = torch.ones(3).to(XLA)
            x[x > 0].sum()
            sizes.append((len(copies.recipes), len(masks.copies)))
            torch_xla.sync()
    assert sizes[0] == sizes[2]


def test_random_numbers_are_the_devices_own():
    code = "torch_xla.manual_seed(3); r = torch.rand(3, device=device).tolist()"
    assert run(code, helpers.host_copies(), XLA) == run(code, nullcontext(), XLA)


def test_a_write_that_is_no_op_is_noticed():
    code = """
total = k + 1
total.tolist()
torch_xla._XLAC._replace_xla_tensor(total, (x @ x.T)[0].gt(0).long())
r = total.tolist()
"""
    assert run(code, helpers.host_copies(), XLA) == run(code, nullcontext(), XLA)


FALL_BACK = [
    lambda x: F.huber_loss(x, x.flip(0), delta=0.5),
    lambda x: F.unfold(x[None, None], 2),
    lambda x: F.glu(x, 0),
    lambda x: x.nansum(1),
    lambda x: (x.median(), x.clamp(-0.1, 0.1).add(x - x.detach()).median(), x.long().median()),
    lambda x: (x.median(0), x.long().median(1, keepdim=True), x.detach().log().median(1)),
    lambda x: x.scatter_reduce(0, (x > 0).long(), x.flip(0) * 2, "amax", include_self=False),
    lambda x: (x := x.detach())[:2].scatter_reduce(0, (x > 0).long(), x, "sum", include_self=False),
    lambda x: torch.logaddexp(x, x * 2),
    lambda x: torch.bucketize(x.detach(), torch.linspace(-1, 1, 3).to(x.device)),
    lambda x: torch.isin(x.detach().long(), torch.arange(2, device=x.device)),
    lambda x: F.interpolate(x[None], scale_factor=2, mode="linear"),
    lambda x: F.grid_sample(x[None, None], x[None, None, :, :2] / 3, align_corners=False),
    lambda x: F.multi_margin_loss(x, torch.tensor([2, 0, 1, 2]).to(x.device)),
    lambda x: F.embedding_bag(torch.tensor([[0, 1], [3, 3]]).to(x.device), x),
    lambda x: F.embedding_bag(
        *(torch.tensor([0, 1, 3, 3]).to(x.device), x, torch.tensor([0, 3, 3, 4]).to(x.device)),
        include_last_offset=True,
        padding_idx=1,
    ),
]


def through(function, device, block=nullcontext):
    x = torch.randn(4, 3, generator=torch.manual_seed(0)).to(device).requires_grad_()
    with block():
        result = function(x)
    return with_gradients(result, [x])


def test_ops_that_fell_back_stay_on_the_device_in_both_passes():
    for function in FALL_BACK:
        with counted() as counts:
            through(function, XLA)
        assert counts.fallbacks
    with counted() as counts:
        got = [through(function, XLA, helpers.decomposed) for function in FALL_BACK]
    assert (counts.executions, counts.fallbacks) == (0, [])
    torch_xla.sync()
    assert_same(got, [through(function, "cpu") for function in FALL_BACK])


def test_arguments_that_a_decomposition_refuses_go_to_the_original():
    def largest(x):
        return F.embedding_bag(torch.tensor([[0, 1], [3, 2]]).to(x.device), x, mode="max")

    assert_same(through(largest, XLA, helpers.decomposed), through(largest, "cpu"))


def test_an_op_with_no_decomposition_runs_as_it_did():
    code = "r = x.mode(0)"
    assert_same(run(code, helpers.decomposed("aten::mode"), XLA), run(code, nullcontext(), "cpu"))


CHANGING = """
r = x[i], x[i - 4], x[i : i + 1], x[:, i % 2 :: 2][:, :1].shape[0]
r = x.clone(); r[i] = 5; r[i : i + 1, 1:] += 1
r = x.abs() ** (i / 2), 1.5 ** x, (i + 0.5) ** x, (-x.abs()) ** i, k**i
r = x.roll(i, 0), x.roll(i), x.tril(i - 2), x.triu(i - 2)
r = torch.arange(i, i + 3, device=device), torch.arange(i / 2, i / 2 + 1, 0.5, device=device)
m, v = x[0].clone(), x[1].abs(); r = F.batch_norm(x, m, v, None, None, True, 1 / (i + 1)), m, v
x.requires_grad_(); r = torch.autograd.grad(x[i].square().sum() + x[i : i + 1].sum(), x)
""".strip().splitlines()


@pytest.mark.parametrize("code", CHANGING)
def test_a_number_that_changes_leaves_the_graph_alone(code):
    def graphs(block):
        results = [run(code, block(), XLA, i=i) for i in range(4)]
        return results, {graph_of(helpers.tensors_in(result)) for result in results[1:]}

    wanted, distinct = graphs(nullcontext)
    assert len(distinct) == 3
    results, distinct = graphs(helpers.numbers_as_inputs)
    assert len(distinct) == 1
    torch_xla.sync()
    assert_same(results, wanted)


def test_a_number_that_never_changes_stays_a_constant():
    blocks = [helpers.numbers_as_inputs(), helpers.numbers_as_inputs(), nullcontext()]
    assert len({graph_of(run("r = x[1] ** 2 + x[2]", block, XLA)) for block in blocks}) == 1


def test_an_index_out_of_range_still_raises():
    with pytest.raises(IndexError):
        [run("r = x[i]", helpers.numbers_as_inputs(), XLA, i=i) for i in range(5)]
