"""Trains in the mode that its argument names."""

import sys

import torch
import torch_xla
import torch_xla.debug.metrics as met
import torch_xla.distributed.parallel_loader as pl
import torch_xla.distributed.spmd as xs
import torch_xla.runtime as xr
from network import Trainer


def spmd():
    xr.use_spmd()
    mesh = xs.Mesh([0, 1], (2, 1), ("data", "model"))
    trainer = Trainer(torch_xla.device())
    for _ in range(4):
        batch = trainer.batch()
        xs.mark_sharding(batch, mesh, ("data", None))
        trainer.step(batch)
        torch_xla.sync()
    print(batch.cpu().shape)


def dynamo():
    values = torch.ones(4).to(torch_xla.device())
    torch.median(values)

    @torch.compile(backend="openxla")
    def double(values):
        doubled = values * 2
        torch_xla.sync()
        return doubled + 1

    for _ in range(4):
        print(double(values).tolist())


def eager():
    torch_xla.experimental.eager_mode(True)
    trainer = Trainer(torch_xla.device())
    for _ in range(2):
        trainer.step(trainer.batch())


def loader_and_clear():
    trainer = Trainer(torch_xla.device())
    for batch in torch.utils.data.DataLoader(torch.ones(10, 8), batch_size=4, num_workers=2):
        trainer.step(batch.to(trainer.device))
        torch_xla.sync(wait=True)
        met.clear_all()


def long_epoch():
    trainer = Trainer(torch_xla.device())
    batches = torch.utils.data.DataLoader(torch.ones(10**5, 8), batch_size=4, num_workers=2)
    for batch in pl.MpDeviceLoader(batches, trainer.device):
        trainer.step(batch)


globals()[sys.argv[1]]()
