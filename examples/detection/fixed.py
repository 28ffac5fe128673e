"""broken.py with the mask multiplied in, so that no size depends on the data."""

import torch
import torch_xla
from torch import nn

torch.manual_seed(0)
device = torch_xla.device()
head = nn.Linear(16, 4 + 5).to(device)
optimizer = torch.optim.SGD(head.parameters(), lr=0.01)


def detection_loss(output, boxes, labels):
    classes = nn.functional.cross_entropy(output[:, 4:], labels)
    foreground = (labels > 0).float()
    errors = nn.functional.smooth_l1_loss(output[:, :4], boxes, reduction="none").sum(1)
    return classes + (errors * foreground).sum() / foreground.sum().clamp(min=1)


for _ in range(10):
    features, boxes = torch.randn(256, 16).to(device), torch.rand(256, 4).to(device)
    labels = (torch.randint(1, 5, (256,)) * (torch.rand(256) < 0.3)).to(device)
    optimizer.zero_grad()
    detection_loss(head(features), boxes, labels).backward()
    optimizer.step()
    torch_xla.sync()
