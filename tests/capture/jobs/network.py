import torch
from torch import nn


class Trainer:
    def __init__(self, device):
        torch.manual_seed(0)
        self.device = device
        self.model = nn.Linear(8, 1).to(device)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01)

    def batch(self, rows=4):
        return torch.randn(rows, 8).to(self.device)

    def step(self, batch):
        self.optimizer.zero_grad()
        loss = self.model(batch).pow(2).mean()
        loss.backward()
        self.optimizer.step()
        return loss
