"""A detection loss that selects the foreground anchors with a mask, as torchvision's do."""

import torch
import torch_xla
from torch import nn

torch.manual_seed(0)
device = torch_xla.device()
head = nn.Linear(16, 4 + 5).to(device)
optimizer = torch.optim.SGD(head.parameters(), lr=0.01)


def detection_loss(output, boxes, labels):
    classes = nn.functional.cross_entropy(output[:, 4:], labels)
    foreground = torch.where(labels > 0)[0]
    errors = nn.functional.smooth_l1_loss(
        output[foreground, :4], boxes[foreground], reduction="sum"
    )
    return classes + errors / max(1, len(foreground))


for _ in range(10):
    features, boxes = torch.randn(256, 16).to(device), torch.rand(256, 4).to(device)
    labels = (torch.randint(1, 5, (256,)) * (torch.rand(256) < 0.3)).to(device)
    optimizer.zero_grad()
    detection_loss(head(features), boxes, labels).backward()
    optimizer.step()
    torch_xla.sync()
