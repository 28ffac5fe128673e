"""A schedule that feeds a Python integer to an op which bakes it in."""

import torch
import torch_xla
from torch import nn

device = torch_xla.device()
model = nn.Linear(12, 12).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
for step in range(9):
    scores = model(torch.randn(12, 12).to(device))
    visible = torch.tril(scores, diagonal=step)  # expect recompile constant
    optimizer.zero_grad()
    visible.square().mean().backward()
    optimizer.step()
    torch_xla.sync()
