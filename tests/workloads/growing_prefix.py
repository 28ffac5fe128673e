"""Greedy decoding that feeds the whole prefix back in, with a sync for each token."""

import torch
import torch_xla
from torch import nn

device = torch_xla.device()
embed, head = nn.Embedding(20, 8).to(device), nn.Linear(8, 20).to(device)
tokens = torch.ones(1, 2, dtype=torch.long).to(device)
with torch.no_grad():
    for _ in range(8):
        hidden = embed(tokens).mean(1)  # expect recompile shape
        tokens = torch.cat([tokens, head(hidden).argmax(-1, keepdim=True)], 1)
        torch_xla.sync()
