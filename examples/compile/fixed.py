"""broken.py with every batch padded to one size, and the padding cut off on the CPU."""

import torch
import torch_xla
from torch import nn

device = torch_xla.device()
model = nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 4)).to(device).eval()
compiled = torch.compile(model, backend="openxla")

with torch.no_grad():
    for rows in (3, 7, 2, 12, 5, 9, 14, 6, 11, 4):
        batch = nn.functional.pad(torch.randn(rows, 8), (0, 0, 0, 16 - rows))
        scores = compiled(batch.to(device)).cpu()[:rows]
