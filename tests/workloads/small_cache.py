"""Two graphs in turn, and a compile cache that holds one."""

import os

import torch
import torch_xla

os.environ["XLA_COMPILATION_CACHE_SIZE"] = "1"
device = torch_xla.device()
for step in range(16):
    total = torch.ones(4 + step // 2 % 2, 8).to(device).tanh().sum()
    torch_xla.sync()  # expect recompile evicted
