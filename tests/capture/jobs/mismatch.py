"""Fails before its first graph, on an operand that was left on the CPU."""

import torch
import torch_xla


class Head(torch.nn.Linear):
    def forward(self, batch):
        return torch.mm(batch["ids"], self.weight)


Head(3, 2).to(torch_xla.device())({"ids": torch.ones(4, 2)})
