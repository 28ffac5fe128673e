"""Triggers graphs in every way that has a cause string, and prints exact results."""

import threading

import torch
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.distributed.parallel_loader as pl
from network import Trainer

print("started by the import:", torch_xla._XLAC._xla_runtime_is_initialized())
trainer = Trainer(torch_xla.device())
print("threads:", threading.active_count())
for rows in range(2, 10):
    loss = trainer.step(trainer.batch(rows))
    torch_xla.sync()
for _ in range(6):
    loss = trainer.step(trainer.batch())
    print(loss.item().hex())
    middle = torch.median(trainer.model.weight.detach() * 2)
    torch_xla.sync()
xm.add_step_closure(lambda: print((middle + 1).item().hex()))
torch_xla.sync()
for batch in pl.MpDeviceLoader([torch.ones(4, 8)] * 2, trainer.device):
    trainer.step(batch)
with torch_xla.compile(name="my_step"):
    trainer.step(trainer.batch(3))
print([value.hex() for value in trainer.model.weight.cpu().flatten().tolist()])
