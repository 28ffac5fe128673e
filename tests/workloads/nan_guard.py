"""A Python condition on a tensor, and a fallback whose op the line does not name."""

import torch
import torch_xla
from torch import nn

device = torch_xla.device()
model = nn.Linear(6, 3).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(8):
    scores = model(torch.randn(4, 6).to(device))
    commonest = scores.detach().flatten().mode().values  # expect cpu-fallback
    loss = (scores - commonest).square().mean()
    if not torch.isfinite(loss):  # expect host-sync
        break
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    torch_xla.sync()
