"""A count that one line reads, and the next slices by."""

import torch
import torch_xla

device = torch_xla.device()
torch.manual_seed(0)
for _ in range(8):
    rows = torch.randn(24, 4).to(device)
    count = int((rows[:, 0] > 0).sum())  # expect host-sync
    total = rows[:count].sum()  # expect recompile shape
    torch_xla.sync()
