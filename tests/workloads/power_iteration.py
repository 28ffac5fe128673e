"""An iteration that tests for convergence and never syncs."""

import torch
import torch_xla

device = torch_xla.device()
matrix = torch.rand(8, 8).to(device)
vector = torch.rand(8).to(device)
for _ in range(8):
    product = matrix @ vector
    change = (product / product.norm() - vector).abs().max()
    vector = product / product.norm()
    if float(change) < 0:  # expect recompile growth
        break
