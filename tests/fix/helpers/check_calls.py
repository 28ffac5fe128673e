"""on_cpu() and both_branches() on XLA, against plain torch on the CPU."""

import copy
import dataclasses
import logging
import random
import warnings

import pytest
import torch
import torch.nn.functional as F
import torch_xla
from helpers_support import XLA, assert_same, counted, graph_of, helpers, with_gradients
from torch import nn


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor):
        return tensor * 1

    @staticmethod
    def backward(ctx, grad):
        return -grad


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(3, 3), nn.BatchNorm1d(3)
        self.unused = nn.Parameter(torch.ones(1))
        self.register_buffer("book", torch.zeros(2, 3))
        self.register_buffer("total", torch.zeros(()))
        self.seen = []

    def forward(self, x):
        y = self.norm(self.linear(Reverse.apply(x)))
        self.book.data[0][y[0] > 0] = 1
        self.total = self.total + y.detach().abs().sum()
        self.seen.append(torch.arange(2, device=x.device))
        self.extra = self.linear.weight.square().sum()
        return {"kept": y[y > 0], "loss": y.pow(3).mean(), "count": int((y > 0).sum())}


def data(device):
    return torch.randn(4, 3, generator=torch.manual_seed(0)).to(device).requires_grad_()


def test_a_module_keeps_its_gradients_buffers_and_attributes():
    plain = Stateful()
    moved = copy.deepcopy(plain).to(XLA)

    def results(module, call, x):
        call(x)
        out = with_gradients([call(x * 2), module.extra], [x, *module.parameters()])
        return out, module.state_dict(), module.seen

    got = results(moved, helpers.on_cpu(moved), data(XLA))
    assert all(tensor.is_xla for tensor in helpers.tensors_in(got))
    assert_same(got, results(plain, plain, data("cpu")))


def written(x):
    x[x > 0] *= 3
    return x


def two_views(x, row):
    row.mul_(2)
    return x.sum()


@dataclasses.dataclass(frozen=True)
class Box:
    value: torch.Tensor


CALLS = {
    "writes its argument": lambda wrap, x: (wrap(written)(y := x * 1) is y, y),
    "views of one tensor": lambda wrap, x: (wrap(two_views)(y := x.detach() * 1, y[1]), y),
    "one argument twice": lambda wrap, x: wrap(torch.mul)(x, x),
    "a closure": lambda wrap, x: wrap(lambda: x.sort(1))(),
    "objects": lambda wrap, x: wrap(lambda box: Box(box.value.exp()))(Box(x)).value,
    "several losses": lambda wrap, x: wrap(lambda t: (t.sum(), t.norm(), t.max()))(x)[:2],
    "no_grad first": lambda wrap, x: wrap(lambda t: torch.no_grad()(t.exp)() * t)(x),
    "a penalty": lambda wrap, x: wrap(
        lambda t: torch.autograd.grad(t.pow(3).sum(), t, create_graph=True)[0].norm()
    )(x),
    "numpy": lambda wrap, x: wrap(
        lambda t: torch.from_numpy(t.detach().cpu().numpy() * 2).to(t.device) * t
    )(x),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_on_the_cpu_gives_the_same(name):
    x, plain = data(XLA), data("cpu")
    got = with_gradients(CALLS[name](helpers.on_cpu, x), [x])
    assert all(tensor.is_xla for tensor in helpers.tensors_in(got))
    assert_same(got, with_gradients(CALLS[name](lambda f: f, plain), [plain]))


def test_a_nan_in_an_argument_is_not_taken_for_a_write():
    x = data(XLA).detach().log()
    helpers.on_cpu(torch.nansum)(x)
    assert x._version == 0


def test_what_was_meant_for_the_cpu_stays_there():
    def function(x):
        return x.cpu(), torch.ones(1), torch.ones(1).to(x), x.new_ones(1), x.to(dtype=torch.int32)

    results = helpers.on_cpu(function)(data(XLA))
    assert [tensor.device.type for tensor in results] == ["cpu", "cpu", "xla", "xla", "xla"]


def test_a_loss_on_the_cpu_costs_one_execution():
    x = data(XLA)
    with counted() as counts:
        helpers.on_cpu(lambda a, b: (a[b > 0] ** 2).mean())(x * 2, x + 1).backward()
    assert (counts.executions, counts.fallbacks) == (1, [])


def test_random_numbers_are_the_same_ones():
    def function(x):
        return F.dropout(x), torch.rand(2), torch.rand(2, device=x.device), x.new(2).normal_()

    def results(call):
        x = data(XLA)
        torch_xla.manual_seed(1)
        return F.dropout(x), call(x * 2), F.dropout(x), torch.rand(1)

    assert_same(results(helpers.on_cpu(function)), results(function))


def test_a_shuffling_loader_inside_draws_as_it_did():
    def results(wrap):
        torch.manual_seed(0)
        model = nn.Linear(3, 1).to(XLA)

        @torch.no_grad()
        def evaluate(rows):
            loader = torch.utils.data.DataLoader(rows, batch_size=2, shuffle=True)
            return [model(batch.to(XLA)).sum().item() for batch in loader]

        return wrap(evaluate)(torch.randn(6, 3)), torch.rand(1)

    (got, after), (wanted, after_plain) = results(helpers.on_cpu), results(lambda f: f)
    assert got == pytest.approx(wanted, abs=1e-5) and after == after_plain


def test_an_optimizer_step():
    def results(wrap, device):
        x = data(device)
        optimizer = torch.optim.Adafactor([x], lr=0.1)
        for _ in range(2):
            x.square().sum().backward()
            wrap(optimizer.step)()
            wrap(optimizer.zero_grad)()
        return x, x.grad, optimizer.state[x]["row_var"].device == x.device

    assert_same(results(helpers.on_cpu, XLA), results(lambda f: f, "cpu"))


def test_backward_inside_is_refused():
    with pytest.raises(RuntimeError, match="backward"):
        helpers.on_cpu(lambda x: x.sum().backward())(data(XLA))


def branching(x, limit):
    if (x > limit).any() and x.sum() != 0:
        return (x - limit).clamp(min=0).sum().log(), "same"
    if x.max() < limit - 5:
        return (limit - 5 - x).log().sum(), "same"
    return x.sum() * 0, "same"


def test_each_branch_gives_its_value_and_gradient_from_one_graph():
    graphs = set()
    for limit in (0.5, 4.0, 9.0):
        x, plain = data(XLA), data("cpu")
        with counted() as counts:
            got = with_gradients(
                helpers.both_branches(branching)(x, torch.tensor(limit).to(XLA)), [x]
            )
        assert counts.executions == 0
        graphs.add(graph_of(helpers.tensors_in(got)))
        torch_xla.sync()
        assert_same(got, with_gradients(branching(plain, limit), [plain]))
    assert len(graphs) == 1


def checked(x):
    if (x > 5).any():
        warnings.warn("large", stacklevel=1)
    assert x.isfinite().all(), "not finite"
    return x * 2


def test_errors_and_warnings_come_at_the_sync_and_only_if_they_are_due():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(UserWarning, match="large"):
            helpers.both_branches(checked)(data(XLA) + 9)
            torch_xla.sync()
        helpers.both_branches(checked)(data(XLA))
        torch_xla.sync()
    with pytest.raises(AssertionError, match="not finite"):
        helpers.both_branches(checked)(data(XLA).log())
        torch_xla.sync()


def test_the_checks_of_a_distribution_read_nothing_unless_they_fail():
    normal = helpers.both_branches(lambda x: torch.distributions.Normal(0, x).log_prob(x))
    with counted() as counts:
        got = normal(data(XLA).exp())
    assert counts.executions == 0
    torch_xla.sync()
    assert_same(got, normal(data("cpu").exp()))
    with pytest.raises(ValueError, match=r"invalid values:\s+tensor\(\[\[ 1.54"):
        normal(data(XLA) * 1)
        torch_xla.sync()


def guarded(x):
    return x.sum() * 0 if (x > 1).sum() == 0 else x[x > 1].log().mean()


@pytest.mark.parametrize("shift", [0, -9])
def test_branches_with_deferred_masks(shift):
    x, plain = data(XLA), data("cpu")
    with counted() as counts, helpers.deferred_masks():
        got = with_gradients(helpers.both_branches(guarded)(x + shift), [x])
    assert (counts.executions, counts.fallbacks) == (0, [])
    assert_same(got, with_gradients(guarded(plain + shift), [plain]))


@pytest.mark.parametrize("shift", [0, -9])
@pytest.mark.parametrize("is_made_inside", [True, False])
def test_a_term_that_one_way_skips(shift, is_made_inside):
    def results(wrap, x):
        def mean_of_large():
            return (out * large).sum() / large.sum()  # 0 / 0 if there are none.

        def either_way(loss):
            if large.any():
                loss = loss + (mean_of_large() if is_made_inside else term)
            return loss

        out = x * 2 + shift
        large = out > 1
        term = mean_of_large()
        return with_gradients(wrap(either_way)(out.square().mean()), [x])

    with counted() as counts:
        got = results(helpers.both_branches, data(XLA))
    assert counts.executions == (0 if is_made_inside else 1)
    assert_same(got, results(lambda f: f, data("cpu")))


def test_the_helpers_nest():
    x, plain = data(XLA), data("cpu")
    with helpers.host_copies(), helpers.deferred_masks(), helpers.numbers_as_inputs():
        got = with_gradients(helpers.on_cpu(guarded)(x[x > 0]), [x])
    assert_same(got, with_gradients(guarded(plain[plain > 0]), [plain]))


EFFECTS = {
    "counts": "self.count += 1",
    "counts in a global": "global calls; calls += 1",
    "adds to a set": "self.seen.add(1)",
    "appends": "self.log.append(1)",
    "writes": "self.total.add_(1)",
    "writes a view": "self.total[:1] += 1",
    "writes data": "self.total.data.fill_(4)",
    "normalizes": "self.norm(x)",
    "quotes": "x = x * len(f'{x.sum():.1f}')",
    "prints": "print('here')",
    "logs": "logging.getLogger('job').error('here')",
    "draws": "x = x + torch.rand(1).item()",
    "draws in Python": "x = x + random.random()",
    "changes shape": "x = x[:1]",
    "detaches": "x = x.detach()",
    "uses a weight": "x = x * self.norm.weight",
}


@pytest.mark.parametrize("taken", [False, True])
@pytest.mark.parametrize("effect", EFFECTS)
def test_a_branch_with_an_effect_runs_as_usual(effect, taken, capsys, caplog):
    names = {"torch": torch, "random": random, "logging": logging}
    exec(f"def f(self, x):\n if x.sum() > 0:\n  {EFFECTS[effect]}\n return x * 2", names)

    def results(wrap, device):
        module, x = nn.Module(), data(device)
        module.count, module.log, module.total = 0, [], torch.zeros(2).to(device)
        module.norm = nn.BatchNorm1d(3).to(device)
        module.seen, names["calls"] = set(), 0
        random.seed(0)
        caplog.clear()
        out = wrap(names["f"])(module, x + (9 if taken else -9))
        state = (
            module.count,
            module.log,
            module.total,
            module.state_dict(),
            len(module.seen),
            names["calls"],
        )
        outside = capsys.readouterr().out, caplog.messages, random.random(), torch.rand(1)
        return with_gradients(out, [x, module.norm.weight]), state, outside

    got, wanted = results(helpers.both_branches, XLA), results(lambda f: f, XLA)
    torch_xla.sync()
    assert_same(got, wanted)


def test_a_loop_on_a_tensor_runs_as_usual():
    def halve(x):
        while x.abs().max() > 0.5:
            x = x / 2
        return x

    assert_same(helpers.both_branches(halve)(data(XLA)), halve(data("cpu")))
