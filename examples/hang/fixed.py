"""A thread prefetches ten batches, and then tells the training loop that there are no more."""

import queue
import threading

import torch
import torch_xla

device = torch_xla.device()
model = torch.nn.Linear(8, 1).to(device)
batches = queue.Queue(maxsize=2)


def prefetch():
    for _ in range(10):
        batches.put(torch.randn(4, 8))
    batches.put(None)


threading.Thread(target=prefetch, daemon=True).start()
while (batch := batches.get()) is not None:
    loss = model(batch.to(device)).square().mean()
    torch_xla.sync()
print(loss.item())
