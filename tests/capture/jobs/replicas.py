"""Trains on every device, through the launcher that its first argument names."""

import sys

import torch_xla
import torch_xla.distributed.xla_multiprocessing as xmp
from network import Trainer


def _mp_fn(index):
    trainer = Trainer(torch_xla.device())
    try:
        for _ in range(int(sys.argv[2])):
            trainer.step(trainer.batch())
            torch_xla.sync()
    finally:
        sys.stdout.write(f"cleaned up {index}\n")


if __name__ == "__main__":
    if sys.argv[1] == "spawn":
        xmp.spawn(_mp_fn)
    elif sys.argv[1] == "fork":
        torch_xla.launch(_mp_fn, start_method="fork")
    else:
        _mp_fn(0)
