"""Images of one size, cropped to a size that grows; the crop is the origin."""

import torch
import torch_xla
from torch import nn

device = torch_xla.device()
model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1)).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for side in range(6, 13):
    images = torch.randn(2, 1, 16, 16).to(device)
    crop = images[:, :, :side, :side]  # expect recompile shape
    optimizer.zero_grad()
    model(crop).sum().backward()
    optimizer.step()
    torch_xla.sync()
