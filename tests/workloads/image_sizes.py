"""Two sizes change at once, so the count that a mean divides by moves with their product."""

import torch
import torch_xla
from torch import nn

device = torch_xla.device()
model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1)).to(device)
with torch.no_grad():
    for size in (8, 12, 10, 16, 14, 9):
        images = torch.randn(2, 3, size, size).to(device)  # expect recompile shape
        features = model(images)
        torch_xla.sync()
