"""Tiny jobs, each run in a fork of its own, so that torch_xla is imported only once.

    python numbers_jobs.py NAME[:VARIANT] ...

jobs.txt then has each one's process id.
"""

import copy
import functools
import multiprocessing
import os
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


FAULTS = [
    *(root_at_zero, norm_at_zero, log_of_zero, division_by_zero, overflow_in_exp, all_masked),
    *(mask_times_zero, bfloat16_minimum, no_labels, bad_batch, id_in_range, label_in_range),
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


class Length(nn.Module):
    def forward(self, x):
        return x.float().square().sum(1).sqrt()  # in a module


def checkpointed():
    def loss_of(model, batch, real):
        with torch.autocast("xla", torch.bfloat16):
            return checkpoint(model[1], model[0](batch) * real, preserve_rng_state=False).mean()

    train(loss_of, nn.Sequential(nn.Linear(4, 4), Length()))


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
