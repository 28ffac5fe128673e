"""Augmentations chosen in Python: a different set of ops in every step."""

import random

import torch
import torch_xla

device = torch_xla.device()
random.seed(1)
changes = [torch.sin, torch.tanh, torch.exp, torch.abs, torch.neg, torch.sigmoid]
for _ in range(12):
    images = torch.randn(2, 4).to(device)
    for change in changes:
        if random.random() < 0.6:
            images = change(images)  # expect recompile structure
    total = images.sum()
    torch_xla.sync()
