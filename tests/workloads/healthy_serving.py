"""Inference that fetches each answer: the read is the step's only execution."""

import torch
import torch_xla
from torch import nn

device = torch_xla.device()
model = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3)).to(device).eval()
with torch.no_grad():
    answers = [model(torch.randn(4, 6).to(device)).argmax(1).cpu() for _ in range(10)]
