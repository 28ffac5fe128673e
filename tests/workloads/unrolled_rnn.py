"""A recurrent cell unrolled in Python, over sequences of different lengths."""

import torch
import torch_xla
from torch import nn

device = torch_xla.device()
cell = nn.RNNCell(5, 5).to(device)
optimizer = torch.optim.Adam(cell.parameters())
for length in (3, 6, 2, 8, 5, 7, 4):
    state = torch.zeros(2, 5).to(device)
    token = torch.randn(2, 5).to(device)
    for _ in range(length):
        state = cell(token, state)  # expect recompile structure
    optimizer.zero_grad()
    state.sum().backward()
    optimizer.step()
    torch_xla.sync()
