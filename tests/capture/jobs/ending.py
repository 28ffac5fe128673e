"""Trains for four steps, then ends in the way that its argument names."""

import os
import sys
import time

import torch_xla
from network import Trainer

trainer = Trainer(torch_xla.device())
for _ in range(4):
    trainer.step(trainer.batch())
    torch_xla.sync()
if sys.argv[1] == "raise":
    raise ValueError("the loss is not a number")
if sys.argv[1] == "abort":
    os.abort()
print(os.getpid(), flush=True)
time.sleep(600)
