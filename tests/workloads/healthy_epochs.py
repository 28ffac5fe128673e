"""Training and evaluation, each with a short last batch, and a metric read per epoch."""

import torch
import torch_xla
from torch import nn

device = torch_xla.device()
model = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 3)).to(
    device
)
optimizer = torch.optim.AdamW(model.parameters())
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20)


def run(sizes, training):
    model.train(training)
    total = torch.zeros(()).to(device)
    for rows in sizes:
        inputs, labels = torch.randn(rows, 6).to(device), torch.randint(3, (rows,)).to(device)
        with torch.set_grad_enabled(training):
            loss = nn.functional.cross_entropy(model(inputs), labels)
        if training:
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
        total += loss.detach()
        torch_xla.sync()
    return (total / len(sizes)).item()


for _ in range(3):
    print(run((8, 8, 8, 8, 5), training=True), run((16, 16, 3), training=False))
