"""Two faults that lie in no line of the loop: an option of torch's, and a collate function."""

import sys

import torch
import torch_xla
from torch import nn
from torch_xla.distributed.parallel_loader import MpDeviceLoader


def collate(rows):
    unrelated = "a line that no report quotes"  # noqa: F841
    total = 0
    total += 1
    total += 2
    signal = nn.utils.rnn.pad_sequence(rows, batch_first=True)
    return {"signal": signal, "label": torch.zeros(len(rows))}


device = torch_xla.device()
table = nn.Embedding(4, 2, max_norm=1.0).to(device).requires_grad_(False)
rows = [torch.ones(2 + at // 2) for at in range(14)]
loader = torch.utils.data.DataLoader(rows, batch_size=2, collate_fn=collate, num_workers=1)
total = torch.zeros(()).to(device)
for batch in MpDeviceLoader(loader, device):
    total = total + batch["signal"].sum()
    looked_up = table(torch.tensor([1, 2]).to(device))
for _ in range(3):
    torch_xla.sync()
print(total.item(), sys.gettrace())
