"""Does all that a probe could disturb, while its uploads are watched, and prints what it saw."""

import collections
import json
import os
import pickle
import signal
import sys
import threading
import weakref

import numpy as np
import torch
import torch_xla


class Calls(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        calls[getattr(function, "__name__", "?")] += 1
        return function(*arguments, **(options or {}))


class Head(torch.nn.Module):
    def forward(self, x):
        return x + torch.tensor([1.0])


def time_out(*_):
    seen["raised"] += 1
    raise TimeoutError


def alarm_in_the_probe(event, arguments):
    """A signal at the worst moment: the probe is opening one of its files on this thread."""
    is_ours = event == "open" and str(arguments[0]).startswith(os.environ["XLALOG_FOLDER"])
    if is_ours and armed and threading.current_thread() is threading.main_thread():
        armed.pop()
        signal.raise_signal(signal.SIGALRM)


def functions():
    return [vars(torch.Tensor).get("to"), vars(torch.Tensor).get("type_as"), torch.tensor]


def train():
    for _ in range(8):
        hidden = torch.tensor(array, device="xla")[0]  # from NumPy
        gone = weakref.ref(hidden)
        kept.append(table.to("xla")[0] + hidden)  # from torch
        del hidden
        seen["replaced"] += functions() != originals
        armed.append(True)
        try:
            torch_xla.sync()
        except TimeoutError:
            seen["caught"] += 1
        armed.clear()
        seen["kept alive"] += gone() is not None
        pickle.dumps(torch.tensor)


seen, calls, armed, kept = collections.Counter(), collections.Counter(), [], []
originals = functions()
array, table = np.ones((2048, 1024), "float32"), torch.ones(2047, 1024)
signal.signal(signal.SIGALRM, time_out)
sys.addaudithook(alarm_in_the_probe)
norm = torch.nn.Sequential(
    torch.nn.BatchNorm1d(2, momentum=None),  # built
).to("xla")
train()

wide = torch.ones(1024, 1300)
with Calls():
    for _ in range(4):
        kept.append(wide.to("xla").mean())
        torch_xla.sync()
for step in range(4):
    if step == 1:
        torch.jit.script(Head())
    result = norm(torch.tensor(array[:4, :2], device="xla"))
    torch_xla.sync()
for kind in (torch.optim.SGD,):
    optimizer = kind(norm.parameters(), torch.tensor(0.1).to("xla"))  # made
for _ in range(4):
    norm(torch.tensor(array[:4, :2], device="xla")).sum().backward()
    optimizer.step()
    torch_xla.sync()
is_as_found = signal.getsignal(signal.SIGALRM) is time_out and sys.getprofile() is None
print(json.dumps({**seen, "calls": calls, "as found": is_as_found}))
