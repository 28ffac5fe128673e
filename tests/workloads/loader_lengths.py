"""Batches of different lengths that a loader's thread moves to the device."""

import torch
import torch_xla
from torch import nn
from torch_xla.distributed.parallel_loader import MpDeviceLoader

device = torch_xla.device()
model = nn.Sequential(nn.Embedding(30, 4), nn.Linear(4, 30)).to(device)
optimizer = torch.optim.AdamW(model.parameters())
batches = [torch.randint(30, (2, length)) for length in (9, 9, 14, 5, 12, 7, 20, 11)]
for tokens in MpDeviceLoader(batches, device):
    scores = model(tokens)  # expect recompile shape
    optimizer.zero_grad()
    nn.functional.cross_entropy(scores.flatten(0, 1), tokens.flatten()).backward()
    optimizer.step()
