"""The same loop, with its data made ahead of time by workers and its table moved once."""

import time

import torch
import torch_xla
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Reviews(Dataset):
    def __len__(self):
        return 96

    def __getitem__(self, index):
        time.sleep(0.05)  # stands for a download
        return torch.arange(index, index + 16), torch.tensor([index % 2.0])


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("vectors", torch.randn(32768, 128), persistent=False)
        self.head = nn.Linear(128, 1)

    def forward(self, words):
        return self.head(self.vectors[words].mean(1))


torch.manual_seed(0)
device = torch_xla.device()
model = Classifier().to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for words, labels in DataLoader(Reviews(), batch_size=4, num_workers=8, persistent_workers=True):
    optimizer.zero_grad()
    loss = nn.functional.mse_loss(model(words.to(device)), labels.to(device))
    loss.backward()
    optimizer.step()
    torch_xla.sync()
print(f"loss {loss.item():.4f}")
