"""A list of every loss so far, stacked in every step."""

import torch
import torch_xla
from torch import nn

device = torch_xla.device()
model = nn.Linear(6, 1).to(device)
losses = []
with torch.no_grad():
    for _ in range(9):
        losses.append(model(torch.randn(4, 6).to(device)).square().mean())
        running = torch.stack(losses).mean()  # expect recompile structure
        torch_xla.sync()
