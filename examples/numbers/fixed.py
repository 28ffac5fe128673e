"""As broken.py, with the distances kept away from 0."""

import torch
import torch_xla
from torch import nn

torch.manual_seed(0)
device = torch_xla.device()
model = nn.Linear(16, 8).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

for step in range(1, 13):
    rows, real = torch.randn(4, 16), torch.ones(4, 1)
    real[3] = step != 7
    rows, real = rows.to(device), real.to(device)
    errors = (model(rows) - rows[:, :8]) * real
    distances = errors.square().sum(1).clamp_min(1e-12).sqrt()
    loss = distances.mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    torch_xla.sync()
    if step % 4 == 0:
        print(f"step {step} loss {loss.item():.4f}")
