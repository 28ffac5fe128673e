"""Tiny jobs, each run in a fork of its own, so that torch_xla is imported only once.

    python numbers_jobs.py NAME[:VARIANT] ...

jobs.txt then has each one's process id.
"""

import _thread
import copy
import functools
import multiprocessing
import os
import pickle
import signal
import sys
import threading

import numpy as np
import torch
import torch.nn.functional as F
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met
from torch import nn
from torch_xla.utils.checkpoint import checkpoint

STEPS = 4
ODD = 2  # The third step has the batch that goes wrong.


def train(loss_of, model=None, steps=STEPS):
    """`loss_of` gets the model, a batch, and a column that has a 0 in the odd step."""
    device = torch_xla.device()
    model = (model or nn.Linear(4, 4)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(steps):
        real = torch.ones(3, 1)
        real[1] = step != ODD
        loss = loss_of(model, torch.randn(3, 4).to(device), real.to(device))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        torch_xla.sync()


# Each of these goes wrong at the line that ends in "# here", unless it is cured.


def root_at_zero(cured, model, batch, real):
    x = (model(batch) * real).square().sum(1)
    return (x.clamp_min(1e-12).sqrt() if cured else x.sqrt()).mean()  # here


def norm_at_zero(cured, model, batch, real):
    x = model(batch) * real
    if cured:
        return x.square().sum(-1).clamp_min(1e-12).sqrt().mean()
    return (x.square().sum(-1) ** 0.5).mean()  # here


def log_of_zero(cured, model, batch, real):
    x = model(batch).sigmoid() * real
    return (x.clamp_min(1e-12).log() if cured else x.log()).mean() * 1e-12  # here


def division_by_zero(cured, model, batch, real):
    x = model(batch) * real
    n = x.detach().norm(dim=1, keepdim=True)
    return (x / n.clamp_min(1e-12) if cured else x / n).sum()  # here


def overflow_in_exp(cured, model, batch, real):
    x = model(batch) + 200 * (1 - real)
    return (x.clamp_max(80).exp() if cured else x.exp()).log().mean()  # here


def all_masked(cured, model, batch, real):
    fill = torch.finfo(torch.bfloat16).min if cured else float("-inf")
    scores = model(batch).masked_fill(real == 0, fill)
    return (scores.softmax(-1) * batch).mean()  # here


def mask_times_zero(cured, model, batch, real):
    x, hidden, value = model(batch), torch.eye(3, 4).to(batch.device), float("-inf")
    mask = hidden.bool()
    scores = x.masked_fill(mask, value) if cured else x + hidden * value  # here
    return (scores.softmax(-1) * batch).mean()


def bfloat16_minimum(cured, model, batch, real):
    least = torch.finfo(torch.bfloat16).min if cured else torch.finfo(torch.float32).min
    penalty = (1 - real).bfloat16() * least  # here
    return ((model(batch).bfloat16() + penalty).softmax(-1) * batch).mean()


def no_labels(cured, model, batch, real):
    ignore_index = -100
    labels = torch.where(real.min() == 0, ignore_index, batch.argmax(1))
    if cured:
        total = F.cross_entropy(model(batch), labels, reduction="sum")
        return total / (labels != ignore_index).sum().clamp_min(1)
    return F.cross_entropy(model(batch), labels)  # here


def bad_batch(cured, model, batch, real):
    batch = torch.ones(3, 4) * real.cpu() / real.cpu()
    uploaded = (batch.nan_to_num(0, 0, 0) if cured else batch).to(real.device)  # here
    return model(uploaded).square().mean()


def id_in_range(cured, model, batch, real):
    ids = (4 - real[:, 0]).long()
    table = torch.cat([model.weight, model.bias[None]]) if cured else model.weight
    return F.embedding(ids, table).mean()  # here


def label_in_range(cured, model, batch, real):
    labels = (real[:, 0] - 1).long()
    if cured:
        return F.cross_entropy(model(batch), labels, ignore_index=-1)
    return F.cross_entropy(model(batch), labels)  # here


def index_in_range(cured, model, batch, real):
    index = (4 - real).long()
    return model(batch).gather(1, index.clamp(0, 3) if cured else index).mean()  # here


STRAYS = [id_in_range, label_in_range, index_in_range]
FAULTS = [
    *(root_at_zero, norm_at_zero, log_of_zero, division_by_zero, overflow_in_exp, all_masked),
    *(mask_times_zero, bfloat16_minimum, no_labels, bad_batch, *STRAYS),
]


def fault(name):
    train(functools.partial(globals()[name], False))


def on_purpose(model, batch, real):
    x = model(batch)
    masked = x.masked_fill(torch.eye(3, 4, dtype=torch.bool).to(x.device), float("-inf"))
    replaced = (real / real).nan_to_num(0)
    torch.minimum(
        torch.tensor(float("inf")).to(x.device), 1 / real.new_full((), float("inf"))
    ).item()
    torch.tensor(float("inf")).to(x.device).item()
    return (masked.softmax(-1) * replaced * x[:, torch.tensor([-1, 0, 1, -4])]).mean()


def every_cure():
    losses = [on_purpose, *(functools.partial(one, True) for one in FAULTS)]
    train(lambda *arguments: sum(one(*arguments) for one in losses))


def strays_as_on_the_cpu():
    """The CPU refuses each. Once cured, it gives the loss that the device gives."""
    model, batch, real = nn.Linear(4, 4), torch.randn(3, 4), torch.tensor([[1.0], [0.0], [1.0]])
    moved = [copy.deepcopy(one).to(torch_xla.device()) for one in (model, batch, real)]
    for loss_of in STRAYS:
        torch.testing.assert_close(loss_of(True, *moved).cpu(), loss_of(True, model, batch, real))
        try:
            loss_of(False, model, batch, real)
        except (IndexError, RuntimeError):
            continue
        raise AssertionError(f"the CPU accepts {loss_of.__name__}")


def slow(variant):
    """Jobs that have a problem of speed, and none of numbers."""
    bag, device = nn.EmbeddingBag(20, 4), torch_xla.device()
    rows = iter(range(2, 20))

    def loss_of(model, batch, real):
        if variant == "falls-back":
            return model[1](torch.randint(20, (4, 3)).to(device)).square().mean()
        if variant == "recompiles":
            return model[0](torch.randn(next(rows), 4).to(device)).square().mean()
        output = model[0](batch)
        output.sum().item()
        return output.square().mean()

    train(loss_of, nn.ModuleList([nn.Linear(4, 4), bag]), steps=8)


def times_out_as_it_drops(what):
    """The signal is waiting when the object dies, so its handler runs in the next Python code."""

    def time_out(*_):
        raise TimeoutError

    model = nn.Linear(4, 4).to(torch_xla.device())
    held = {"model": model, "optimizer": torch.optim.SGD(model.parameters(), 0.1)}
    model(torch.ones(4).to(torch_xla.device())).sum().backward()
    held["optimizer"].step()
    torch_xla.sync()
    del model
    signal.signal(signal.SIGALRM, time_out)
    arrive = map(_thread.interrupt_main, [signal.SIGALRM])
    try:
        list(zip(arrive, map(held.__delitem__, [what]), strict=False))
        torch_xla.sync()
    except TimeoutError:
        return
    raise AssertionError("the handler's exception was lost")


def drops_its_model():
    """With an update that no sync has run. The next sync must not run it either."""
    model = nn.Linear(4, 4).to(torch_xla.device())
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    model(torch.ones(4).to(torch_xla.device())).sum().backward()
    optimizer.step()
    with Calls() as mode:
        del model, optimizer
    assert mode.seen == []
    torch_xla.sync()
    assert met.metric_data("ExecuteTime") is met.metric_data("CompileTime") is None
    train(lambda model, batch, real: model(batch).mean())


class Calls(torch.overrides.TorchFunctionMode):
    def __init__(self):
        self.seen = []

    def __torch_function__(self, function, types, arguments=(), options=None):
        self.seen.append(function)
        return function(*arguments, **(options or {}))


def reads(x: torch.Tensor):
    with torch.autocast("cpu", enabled=False):
        return x.cpu() * x.sum().item() + float(x[0]) + int(x[1])


def looks_at_torch(variant):
    """What a job can do with the methods that read a tensor."""
    names = ["item", "tolist", "cpu", "__float__", "__int__"]
    originals = [getattr(torch._C.TensorBase, name) for name in names]
    if variant == "closely":
        assert not vars(torch.Tensor).keys() & set(names)
        assert vars(torch.autocast)["__enter__"].__module__ == "torch.amp.autocast_mode"
    methods = [getattr(torch.Tensor, name) for name in names]
    assert pickle.loads(pickle.dumps(methods)) == originals
    x = torch.ones(2)
    assert pickle.loads(pickle.dumps(x.tolist))() == [1, 1]
    assert torch.jit.script(reads)(x).tolist() == [4, 4]
    assert torch.compile(reads, backend="eager")(x).tolist() == [4, 4]
    assert torch.compile(lambda x: x.cpu() + 1, backend="eager", fullgraph=True)(x)[0] == 2
    one = torch.ones(()).to(torch_xla.device())
    with Calls() as mode:
        assert [one.item(), one.tolist(), one.cpu() is one, float(one), int(one)] == [1, 1, 0, 1, 1]
    assert mode.seen == originals


class Length(nn.Module):
    def forward(self, x):
        return x.float().square().sum(1).sqrt()  # in a module


def checkpointed():
    def loss_of(model, batch, real):
        with torch.autocast("xla", torch.bfloat16):
            return checkpoint(model[1], model[0](batch) * real, preserve_rng_state=False).mean()

    train(loss_of, nn.Sequential(nn.Linear(4, 4), Length()))


def log_of_negatives():
    train(lambda model, batch, real: (model(batch).sigmoid() - 2 * (1 - real)).log().mean())


def guarded():
    def loss_of(*arguments):
        loss = log_of_zero(False, *arguments)
        if not loss.isfinite():
            raise SystemExit("the loss is not finite")
        return loss

    train(loss_of)


def compiled():
    inner = torch.compile(lambda x: x.log().mean(), backend="openxla")
    train(lambda model, batch, real: model(batch).mean() + inner(real), steps=12)


def sharded():
    import torch_xla.distributed.spmd as xs

    os.environ["CPU_NUM_DEVICES"] = "2"
    torch_xla.runtime.use_spmd()
    model = nn.Linear(4, 4).to(torch_xla.device())
    xs.mark_sharding(model.weight, xs.Mesh(np.arange(2), (2,), ("x",)), ("x", None))
    train(functools.partial(log_of_zero, False), model)


def in_threads():
    """As `xmp.spawn` runs the two replicas of a TPU v3's chip. Only the second goes wrong."""

    def replica(index):
        torch_xla._XLAC._xla_set_default_device(f"xla:{index}")
        train(lambda model, batch, real: log_of_zero(False, model, batch, real + (1 - index)))

    os.environ["CPU_NUM_DEVICES"] = "2"
    threads = [threading.Thread(target=replica, args=(index,)) for index in range(2)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))


def wiring(variant):
    device = torch_xla.device()
    model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(4)))
    if variant in ("untied", "tied-again", "frozen"):
        model[1].weight = model[0].weight
    if variant == "frozen":
        model[:2].requires_grad_(False)
    if variant == "early":
        optimizer = torch.optim.SGD(model.parameters(), 0.1)  # made early
    model.to(device)  # the move
    if variant == "tied-again":
        model[1].weight = model[0].weight
    if variant != "early":
        optimizer = torch.optim.SGD(model[variant == "left-out" :].parameters(), 0.1)  # made late
    if variant == "new-head":
        model[2] = nn.Linear(4, 2).to(device)
    for _ in range(STEPS):
        optimizer.zero_grad()
        model[:3](torch.randn(3, 4).to(device)).square().mean().backward()
        optimizer.step()
        torch_xla.sync()


def edited(variant):
    """One job, and edits of it. Its attention has a bias whose gradient is only rounding."""
    device = torch_xla.device()
    torch.manual_seed(1 if variant == "other-seed" else 0)
    attention, norm = nn.MultiheadAttention(8, 2), nn.BatchNorm1d(8)
    model = nn.ModuleList([attention, nn.Linear(8, 8), norm]).to(device)
    reference = copy.deepcopy(model[1]).requires_grad_(False)
    norm.momentum = 0 if variant == "frozen-statistics" else 0.1
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.1 * (variant != "no-decay"))
    for _ in range(STEPS):
        x = torch.randn(6, 8).to(device)
        y = F.dropout(norm(model[1](attention(x, x, x)[0])), 0.1)
        errors = (y - reference(x)).square()
        loss = errors.sum(0).sum() / 48 if variant == "reordered" else errors.mean()
        logged = errors.detach().max() if variant != "wrong-metric" else errors.detach().min()
        if variant == "closure":
            xm.add_step_closure(float, (logged,))
        elif variant != "no-sync":
            logged.item()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if variant != "no-sync":
            torch_xla.sync()
    print(loss.item())


def reading(variant):
    """Its one result is read and never printed."""
    model = nn.Linear(4, 4).to(torch_xla.device())
    for _ in range(STEPS):
        with torch.autocast("xla", torch.bfloat16):
            output = model(torch.randn(3, 4).to(torch_xla.device())).detach().float()
        float(output.max()) if variant == "float" else getattr(output, variant)().cpu()
        torch_xla.sync()


def run(name, *variant):
    torch.manual_seed(0)
    globals()[name](*variant)
    xm.wait_device_ops()
    names = ("CompileTime", "ExecuteTime", "TransferFromDeviceTime")
    print(":".join((name, *variant)), *((met.metric_data(one) or [0])[0] for one in names))


if __name__ == "__main__":
    with open("jobs.txt", "w", buffering=1) as listing:
        for job in sys.argv[1:]:
            process = multiprocessing.get_context("fork").Process(target=run, args=job.split(":"))
            process.start()
            process.join()
            print(job, process.pid, file=listing)
