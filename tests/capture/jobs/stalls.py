"""Forks one rank for each way of standing still. Its argument is the folder of examples/hang."""

import atexit
import ctypes
import os
import runpy
import sys
import time

import torch
import torch_xla
from torch_xla.core import xla_builder


def train(steps=4):
    x = torch.ones(4).to(torch_xla.device())
    for _ in range(steps):
        x = x * 2
        torch_xla.sync()
    torch_xla._XLAC._xla_wait_device_ops([])
    return x


def in_python():
    runpy.run_path(f"{sys.argv[1]}/broken.py")


def holding_the_gil():
    train()
    time.sleep(1.5)
    ctypes.PyDLL(None).sleep(600)
    print("the sleep was cut short", flush=True)


def in_a_compile():
    """The runtime opens this file once it has begun to compile, and nobody reads the pipe."""
    os.mkfifo("unread")
    os.environ["PT_XLA_DEBUG_FILE"] = "unread"
    train()


def on_the_device():
    def loop_for_ever(x):
        return x.mkwhile([x], lambda y: y == y, lambda y: xla_builder.Op.tuple([y.tanh()]))

    x = train().sum()
    endless = xla_builder.create_computation(
        "endless", lambda x: loop_for_ever(x).get_tuple_element(0), [xla_builder.tensor_shape(x)]
    )
    (x,) = torch_xla._XLAC._xla_user_computation("xla::endless", [x], endless)
    print(x.item())


def after_a_checkpoint():
    train()
    time.sleep(8)
    train()
    time.sleep(8)


def cured():
    runpy.run_path(f"{sys.argv[1]}/fixed.py")


WAYS = (in_python, holding_the_gil, in_a_compile, on_the_device, after_a_checkpoint, cured)
for rank, way in enumerate(WAYS):
    os.environ["RANK"] = str(rank)
    if not os.fork():
        way()
        atexit._run_exitfuncs()
        os._exit(0)
del os.environ["RANK"]
for _ in WAYS:
    os.wait()
