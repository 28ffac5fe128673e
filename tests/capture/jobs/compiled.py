"""Three functions under torch.compile: one for each way in which it goes wrong."""

import torch
import torch_xla

device = torch_xla.device()
torch._dynamo.config.recompile_limit = 3


class Clock:
    def __init__(self):
        self.ticks = 2


clock = Clock()


@torch.compile(backend="openxla")
def pool(rows):
    return rows.sin().sum()


@torch.compile(backend="openxla")
def tick(value):
    value = value.cos()
    clock.ticks += 1  # depends
    return value * clock.ticks


@torch.compile(backend="openxla")
def check(value):
    value = value.exp()
    if value.isnan().any():  # breaks
        raise ValueError("nan")
    return value.tanh()


for size in range(2, 11):
    rows = torch.ones(size).to(device)
    pooled = pool(rows)  # passes
    torch_xla.sync()
    print(pooled.item())
for _ in range(5):
    tick(torch.ones(2).to(device))
for _ in range(5):
    check(torch.ones(2).to(device))
