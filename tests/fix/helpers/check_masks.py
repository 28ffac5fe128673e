"""deferred_masks() against plain torch."""

import copy  # noqa: F401
import pickle  # noqa: F401
from contextlib import nullcontext
from unittest import mock

import pytest
import torch
import torch.nn.functional as F  # noqa: F401
import torch_xla
from helpers_support import XLA, assert_same, counted, helpers, with_gradients
from hypothesis import example, given, settings
from hypothesis import strategies as st

ROWS = 6
masks = st.lists(st.booleans(), min_size=ROWS, max_size=ROWS)
EMPTY, FULL, ONE, SOME = [False] * ROWS, [True] * ROWS, [False] * 5 + [True], [True, False] * 3

# Each sets `r`. x and y are (6, 4), w is (4, 4), s is a scalar, k holds 6 labels and m is the mask.
DEFERRED = """
r = x[m]
r = x[m].sum(), x[m].mean(), x[m].sum(0), x[m].mean(1), x[m].mean((0, 1), keepdim=True)
r = x[m].prod(), x[m].logsumexp(0), x[m].norm(), x[m].norm(dim=1), x[m].norm(p=1)
r = x[m].var(), x[m].std(0, unbiased=False), x[m].var(dim=1)
r = (x[m] > 0).any(), (x[m] > 0).all(), (x[m] > 0).sum()
r = x[m].softmax(0), F.log_softmax(x[m], dim=1), x[m].argmax(1), x[m].max(dim=1), x[m].topk(2)
d = x[m].abs().log() - y[m].abs().log(); r = (d**2).mean() - 0.85 * d.mean() ** 2
r = (x[m] * s + w[0]).sum(), (1 - x[m] / w[:1]).sum(), (2 ** x[m]).sum(), (-x[m] % 2).sum()
r = (x[m] - x[m].mean(0)).pow(2).sum()
r = torch.where(x[m] > 0, y[m], 0.0), torch.max(x[m], y[m]), x[m].clamp(min=s)
r = x[k > 1] - y[k > 1], x[~m] * y[~m]
r = x[m] + y[m.flip(0)]
r = x[m] * y[torch.arange(6, device=m.device) == 2]
r = x[y > 0].sum(), x.masked_select(y > 0).mean(), torch.masked_select(x, m[:, None]).sum()
r = x.T[:, m].sum(1), x[m, 1:], x[m, 0], x[None, m], x.T[..., m], x[m][:, None, 2:]
r = x[m][y[m] > 0].sum(), x[m][k[m] > 1].mean()
r = x[m].view(-1), x[m].reshape(-1, 2).sum(1), x[m].flatten(), x[m].T, x[m].unsqueeze(0)
r = x[m].detach(), x[m].data, x[m].double(), k[m].to(x), x[m][:, :1].squeeze(1), x[m].permute(1, 0)
r = x[m].unbind(1), x[m].chunk(2, dim=-1), torch.stack([x[m], y[m]]), torch.cat([x[m], y[m]], 1)
r = torch.cat([x[m], y[~m]]).mean(), torch.cat([x[m], w]).sum(0), torch.cat([w, x[m]])
r = x[m].gather(1, k[m][:, None]), F.one_hot(k[m], 4), F.embedding(k[m], w)
r = F.linear(x[m], w, w[0]), F.layer_norm(x[m], (4,), w[1]), F.gelu(x[m] @ w), w @ x[m].T
r = x[m].T @ y[m], x[m, 0].dot(y[m, 1]), F.normalize(x[m], dim=1), F.cosine_similarity(x[m], y[m])
r = F.mse_loss(x[m], y[m]), F.l1_loss(x[m], y[m], reduction="sum"), F.smooth_l1_loss(x[m], y[m])
r = F.binary_cross_entropy_with_logits(x[m], y[m].sigmoid(), pos_weight=w[0].detach().abs())
r = F.binary_cross_entropy(x[m].sigmoid(), (y[m] > 0).float(), reduction="none")
r = F.cross_entropy(x[m], k[m]), F.cross_entropy(x[m], k[m], reduction="none", ignore_index=1)
r = F.cross_entropy(x[m], k[m], w[0].detach().abs(), label_smoothing=0.1, reduction="sum")
r = F.nll_loss(x[m].log_softmax(1), k[m]), F.cross_entropy(x[m], y[m].softmax(1))
r = x.clone(); r[m] = 3
r = x.clone(); r[m] = w[0]; r[~m, 1] = s
r = x.clone(); r[m] = y[m].exp(); r[m] += 1; r[m] *= s
r = x.clone(); r[m.flip(0)] = y[m]
r = x.clone(); v = r[:, 1:]; v[m] = 0.0
r = k.clone(); r[r > 1] = -100
r = torch.zeros_like(x); r[m, k[m]] = 1.0
r = x[m]; r += 1; r.mul_(y[m]); r[r > 1] = 1; F.relu(r, inplace=True)
c = x.clone(); r = c[m]; c.zero_(); r = r.sum(), c[m].sum()
n = m.clone(); a = k[n]; n.data.logical_not_(); r = a.sum(), k[n].sum()
n = m.clone(); a = k[n]; n[:2].logical_not_(); r = a.sum(), k[n].sum()
r = m.nonzero(), (y > 0).nonzero(), torch.where(y > 0), k.nonzero(as_tuple=True)
i, j = torch.where(y > 0); r = torch.zeros_like(x); r[i, j] += x[i, j] * w[j, 0]
i = m.nonzero()[:, 0]; r = torch.zeros_like(x).index_add(0, i, x.index_select(0, i) @ w)
i = m.nonzero().view(-1); r = x.clone(); r[i - 6] = y[i]
r = torch.zeros_like(w[0]).scatter_add(0, k[m], x[m, 0])
r = k.unique(return_inverse=True, return_counts=True)
c, i = torch.unique(k, return_inverse=True); r = F.cross_entropy(y @ w[c].T, i)
r = F.dropout(x[m], 0.5, training=False), x[m].size(1), x[m].dim(), x[m].dtype
""".strip().splitlines()

# These need the size of the selection, or the selection itself.
NOT_DEFERRED = """
r = len(x[m]), tuple(x[m].shape), x[m].numel(), x[m].view(len(x[m]), 2, 2), m.nonzero().squeeze()
r = x[m].cumsum(0), x[m].sort(0), x[m][1:], x[m].flip(0), x[m] @ y[m].T, x[m].tolist(), list(x[m])
r = x[m] * torch.arange(int(m.sum()))[:, None]
r = F.dropout(x[m]), torch.rand_like(x[m]), torch.rand(2)
a = x[m]; v = a[:, 0]; v += 1; r = a, v
a = x[m]; v = a.view(-1); a.mul_(2); r = a, v
a = x[m]; a.detach().zero_(); r = a.sum()
a = x.detach()[m]; v = a.unbind(1)[2]; a.add_(1); r = v.sum()
a = x[m]; a.float().add_(1); r = a.sum()
a = x[m]; v = torch.no_grad()(lambda: a[:, 0])(); r = v.flip(0).sum() + a.sum()
r = x[m | True].gather(1, k[m][:, None]).sum()
a = x[m]; a[:1] = 0; r = a.sum()
a = x[m]; exec("with torch.no_grad(): a.flip(0)"); r = a.sum()
a = x[m]; exec("with torch.no_grad(): a.add_(1)"); r = a.sum()
a = x[m]; a.register_hook(lambda g: g * 2); r = a.sum()
r = x.clone(); r[m] = torch.ones(int(m.sum()), 4).cumsum(0)
r = Twice.apply(x[m]).sum(), twice(y[m]).sum(), TwiceSome.apply(x, m).sum()
r = TRACED(k[m])
r = torch.embedding(x[m | True], k.flip(0)).sum(0)
r = k[m].numpy().tolist(), repr(k[m]), torch.as_tensor(k[m], dtype=torch.float32)
r = pickle.loads(pickle.dumps(k[m])), copy.deepcopy(k[m])
r = x[m, torch.tensor([1])], x[torch.tensor(True)], x[:0][m[:0]], x[m.tolist()]
""".strip().splitlines()


class Twice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor):
        return tensor * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * 3


class TwiceSome(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor, mask):
        ctx.mask = mask
        return tensor[mask] * 2

    @staticmethod
    def backward(ctx, grad):
        return torch.zeros(ROWS, 4).index_put((ctx.mask,), grad), None


twice = Twice.apply
TRACED = torch.jit.trace(lambda tensor: tensor * 2, torch.ones(1))


def start(code, mask, block, device="cpu", poison=None):
    torch.manual_seed(0)
    floats = {"x": torch.randn(ROWS, 4), "y": torch.randn(ROWS, 4), "w": torch.randn(4, 4)}
    floats["s"] = torch.tensor(0.3)
    if poison is not None:
        floats["x"][~torch.tensor(mask)] = poison
    floats = {name: tensor.to(device).requires_grad_() for name, tensor in floats.items()}
    others = {"m": torch.tensor(mask), "k": torch.tensor([3, 1, 0, 3, 2, 1])}
    names = {**globals(), **floats, **{name: t.to(device) for name, t in others.items()}}
    with block:
        exec(code, names)
    return names["r"], floats.values()


def compare(code, mask, poison=None, stays_deferred=False):
    wanted = with_gradients(*start(code, mask, nullcontext(), poison=poison))
    reads = {"selected": None, "count": None} if stays_deferred else {"__doc__": ""}
    with mock.patch.multiple(helpers.Rows, **reads):
        got = start(code, mask, helpers.deferred_masks("cpu"), poison=poison)
    assert_same(with_gradients(*got), wanted)


pytestmark = pytest.mark.filterwarnings("ignore:.*degrees of freedom")


@pytest.mark.parametrize("code", DEFERRED + NOT_DEFERRED)
@settings(max_examples=3)
@given(mask=masks)
@example(mask=FULL)
@example(mask=ONE)
@example(mask=SOME)
@example(mask=EMPTY)
def test_values_and_gradients(code, mask):
    compare(code, mask, stays_deferred=code in DEFERRED)


@pytest.mark.parametrize("poison", [float("nan"), float("inf")])
def test_what_dropped_rows_hold_reaches_nothing(poison):
    for code in DEFERRED:
        compare(code, SOME, poison)


@pytest.mark.parametrize("rule", sorted({one.__name__ for one in helpers.RULES.values()}))
def test_a_file_that_lacks_a_rule_gives_the_same(rule):
    others = {name: one for name, one in helpers.RULES.items() if one.__name__ != rule}
    with mock.patch.dict(helpers.RULES, others, clear=True):
        for code in DEFERRED:
            compare(code, SOME)


def test_extremes():
    compare(
        "r = x[m].max(), x[m].amin(0), k[m].max(), k[m].min(), k[m].count_nonzero()",
        SOME,
        stays_deferred=True,
    )


def test_a_mean_in_16_bits_does_not_overflow():
    compare("r = (x[m].abs() + 3e4).half().mean()", FULL, stays_deferred=True)


def test_a_scalar_weight_does_not_widen_the_result():
    compare("r = (x[m].bfloat16() * s.double()).dtype", SOME, stays_deferred=True)


def test_inference_mode():
    with torch.inference_mode():
        compare("r = x[m].mean().detach(), x[m].flip(0).detach()", SOME)


STEPS = (
    """
a * s|a + y[m]|a.abs().log()|a / y[m]|a.abs().sqrt()|a - a.mean()|a @ w|a.softmax(0)|a.softmax(1)
a.relu()|a.flip(0)|a * w[0]|a.clone().mul_(y[m])|a.T.T|a.view(-1).view(-1, 4)|a / a.norm()
a * y[m.roll(1)]|torch.cat(a.chunk(2, 1)[::-1], 1)|F.dropout(a)|a.detach() + a
""".strip()
    .replace("\n", "|")
    .split("|")
)


@settings(max_examples=150)
@given(masks, st.lists(st.sampled_from(STEPS), max_size=5), st.sampled_from(["a", "a.sum(0)"]))
def test_chains_of_ops(mask, steps, end):
    code = "a = x[m].double(); y = y.double(); w = w.double()\n"
    compare(code + "".join(f"a = {step}\n" for step in steps) + f"r = {end}", mask, float("nan"))


@pytest.mark.parametrize("code", ["r = x[m[:3]]", "r = x[m].sum(5)", "r = x[m] + w[0, :3]"])
def test_a_mistake_raises_torchs_own_error(code):
    with pytest.raises((IndexError, RuntimeError)) as wanted:
        start(code, SOME, nullcontext())
    with pytest.raises(wanted.type) as got:
        start(code, SOME, helpers.deferred_masks("cpu"))
    assert str(got.value) == str(wanted.value)


def test_a_gradient_is_never_lost_silently():
    with pytest.raises(RuntimeError):
        start("r = TRACED(x[m])", SOME, helpers.deferred_masks("cpu"))


def test_cpu_tensors_are_left_alone():
    assert type(start("r = x[m]", SOME, helpers.deferred_masks())[0]) is torch.Tensor


def test_equal_masks_are_combined_without_sorting():
    with mock.patch.object(helpers.Rows, "order", None):
        compare("r = x[k > 1] - y[k > 1], x[~m] * y[~m]", SOME, stays_deferred=True)


@pytest.mark.parametrize("mask", [SOME, EMPTY])
def test_on_xla_nothing_is_read_and_the_numbers_agree(mask):
    with counted() as counts:
        started = [start(code, mask, helpers.deferred_masks(), XLA) for code in DEFERRED]
    assert (counts.executions, counts.fallbacks) == (0, [])

    # The rows to compare are picked on the host, so that one graph computes every case.
    def selected(rows, whole, axis):
        return whole.index_select(axis, rows.mask.cpu().nonzero()[:, 0].to(XLA))

    torch_xla.sync()
    with mock.patch.object(helpers.Rows, "selected", selected):
        results = [with_gradients(*one) for one in started]
    torch_xla.sync()
    for code, got in zip(DEFERRED, results, strict=True):
        assert_same(got, with_gradients(*start(code, mask, nullcontext())))
