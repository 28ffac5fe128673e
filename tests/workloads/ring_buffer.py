"""A write at a Python position, on top of a batch whose size changes."""

import torch
import torch_xla
from torch import nn

device = torch_xla.device()
model = nn.Linear(6, 6).to(device)
history = torch.zeros(16, 6).to(device)
with torch.no_grad():
    for slot, rows in enumerate((5, 9, 4, 13, 7, 17, 11, 20)):
        batch = torch.randn(rows, 6).to(device)  # expect recompile shape
        summary = model(batch).mean(0)
        history[slot] = summary  # expect recompile constant
        torch_xla.sync()
