"""A read for each parameter in every step: many graphs, but the same ones each time."""

import torch
import torch_xla
from torch import nn

device = torch_xla.device()
model = nn.Sequential(nn.Linear(6, 5), nn.Tanh(), nn.Linear(5, 4), nn.Tanh(), nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.to(device).parameters(), lr=0.1)
for _ in range(8):
    optimizer.zero_grad()
    model(torch.randn(4, 6).to(device)).square().mean().backward()
    print([weight.grad.norm().item() for weight in model.parameters()])  # expect host-sync
    optimizer.step()
    torch_xla.sync()
