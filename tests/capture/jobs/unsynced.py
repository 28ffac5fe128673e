"""Forks one process for each kind of endless loop. Each prints how far it got when stopped."""

import atexit
import itertools
import os
import sys

import torch
import torch_xla


def optimizer():
    weight = torch.ones(4, device="xla", requires_grad=True)
    return torch.optim.SGD([weight], lr=0.01), weight


def update(sgd, weight):
    weight.pow(2).sum().backward()
    sgd.step()  # the update
    sgd.zero_grad()


def trains():
    pair = optimizer()
    torch_xla.sync()
    while True:
        yield update(*pair)


def reads_in_each_step():
    sgd, weight = optimizer()
    while True:
        update(sgd, weight)
        yield weight.sum().item()


def has_two_optimizers():
    first, second = optimizer(), optimizer()
    while True:
        update(*first)
        done.append("first")
        yield update(*second)


def syncs_after_reading_in_a_loop():
    sgd, weight = optimizer()
    while True:
        for _ in range(9):
            (weight * 2).sum().item()
        update(sgd, weight)
        done.append("updated")
        yield torch_xla.sync()


class Experts(torch.nn.Module):
    def forward(self, x):
        return [(x + 1).sum().item() for _ in range(9)]


def only_infers():
    model, x = Experts(), torch.ones(4).to("xla")
    while True:
        yield model(x)


loops = [globals()[name] for name in sys.argv[1:]]
for loop in loops:
    if not os.fork():
        done = []
        try:
            for _ in itertools.islice(loop(), 100_000):
                done.append("step")
        except SystemExit:
            sys.stdout.write(f"{loop.__name__} {' '.join(done)}\n")
            sys.stdout.flush()
        atexit._run_exitfuncs()
        os._exit(0)
for _ in loops:
    os.wait()
