"""broken.py with a moving average, which needs no count of the batches."""

import torch
import torch_xla
from torch import nn

torch.manual_seed(0)
device = torch_xla.device()
norm = nn.BatchNorm1d(8, momentum=0.1)
model = nn.Sequential(nn.Linear(8, 8), norm, nn.Linear(8, 1)).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

for _ in range(10):
    loss = model(torch.randn(4, 8).to(device)).pow(2).mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    torch_xla.sync()
