"""Uses `xlalog.expect` in many ways, long after importing torch_xla, and prints what came of each.

A comment such as `# @batch` names its line for the tests.
"""

import contextlib
import gc
import json
import sys

import torch
import torch_xla
from torch._dynamo.utils import counters as dynamo_counters
from torch_xla.core import xla_model
from torch_xla.debug import metrics

import xlalog

seen = {}
unhashable = type("Odd", (type,), {"__eq__": lambda *_: False})("Thing", (), {})()
model = torch.nn.Linear(4, 4).to("xla")
optimizer = torch.optim.SGD(model.parameters(), 0.01)


def batch(rows):
    return torch.ones(rows, 4).to("xla")  # @batch


def step(inputs, keep=None):
    optimizer.zero_grad()
    outputs = model(inputs)
    if keep:
        outputs = outputs[:keep]  # @slice
    loss = outputs.sum()
    loss.backward()
    optimizer.step()
    torch_xla.sync()  # @sync
    return loss.detach()


@contextlib.contextmanager
def case(name):
    seen[name] = None
    try:
        yield
    except (AssertionError, KeyError) as error:
        seen[name] = f"{type(error).__name__}: {error}"


def all_counts():
    xla_model.wait_device_ops()
    found = {name: metrics.counter_value(name) for name in metrics.counter_names()}
    found |= {name: metrics.metric_data(name)[0] for name in metrics.metric_names()}
    # The garbage collector decides when a tensor is freed, and a guard waits for the device's lock.
    left_out = ("Destroy", "DeviceLockWait")
    return {name: value for name, value in found.items() if not name.startswith(left_out)}


def effects(guard):
    """What some steps with a stale view add to each counter, and compute."""
    torch.nn.init.ones_(model.weight), torch.nn.init.ones_(model.bias)
    torch_xla.sync()
    before = all_counts()
    with guard:
        base = batch(2)
        view = base[0]
        base += 1
        losses = [step(batch(2)).item() for _ in range(2)] + view.tolist()
    after = all_counts()
    return losses, {name: after[name] - before.get(name, 0) for name in after}


step(batch(2)), step(batch(2))
with case("no earlier graph"), xlalog.expect(compilations=0):
    step(batch(3))
with case("settled"), xlalog.expect(compilations=0, reads=0, fallbacks=0):
    step(batch(2))
with case("after an earlier block"), xlalog.expect(compilations=0):
    step(batch(2), keep=1)
with case("at the limit"), xlalog.expect(compilations=2):
    step(batch(4)), step(batch(5))
with case("shape"), xlalog.expect(compilations=1):
    step(batch(5)), gc.collect(), step(batch(6)), step(batch(7))

with case("reads"), xlalog.expect(reads=6, fallbacks=1) as block:
    for _ in range(2):
        loss = step(batch(2))
        if loss:  # @branch
            metrics.clear_all()
        loss.cpu(), loss.tolist()  # @two-reads
        batch(2).nonzero()  # @fallback
    xla_model.add_step_closure(lambda: loss.item())  # @closure
    torch_xla.sync()
seen["counts"] = [block.compilations, block.reads, block.fallbacks]

with case("outer"), xlalog.expect(reads=2) as outer:
    loss.item()
    with case("inner"), xlalog.expect(reads=0) as inner:
        loss.item()  # @inner
    loss.item()  # @outer
seen["nested"] = [outer.reads, inner.reads]

with case("own exception"), xlalog.expect(reads=0):
    raise KeyError(loss.cpu().dim())

with case("decorator"):
    xlalog.expect(reads=0)(lambda: loss.item())()  # @decorated

with case("never syncs"), xlalog.expect(compilations=0, reads=0):
    for _ in range(20):
        model(batch(2)).sum().backward()
        optimizer.step()
model = torch.nn.Linear(4, 4).to("xla")
optimizer = torch.optim.SGD(model.parameters(), 0.01)
step(batch(2)), step(batch(2))
with case("last step not synced"), xlalog.expect(compilations=9):
    step(batch(2))
    model(batch(2)).sum().backward()
    optimizer.step()
with case("a total left over"), xlalog.expect(compilations=9):
    total = step(batch(2)) + 1
with case("only reads are limited"), xlalog.expect(reads=0):
    total = total * 2
del total

with case("falls back only on the CPU"), xlalog.expect(fallbacks=0) as block:
    picture = torch.ones(1, 1, 2, 2).to("xla").requires_grad_()
    torch.nn.functional.interpolate(picture, scale_factor=2).sum().backward()
seen["cpu's own fallbacks"] = block.report.to_dict()["fallback_ops"]
del picture
torch_xla.sync()


class Calls(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        self.names.append(function.__name__)
        return function(*arguments, **(options or {}))


for name, guard in (
    ("unguarded", contextlib.nullcontext()),
    ("guarded", xlalog.expect(compilations=9)),
):
    with Calls() as mode:
        mode.names = seen[f"{name} mode"] = []
        with guard:
            doubled = batch(2) * 2
            torch_xla.sync()
del doubled

compiled = torch.compile(lambda x: x.sin() + 1, backend="openxla")
with xlalog.expect(compilations=1, reads=0, fallbacks=0) as block:
    compiled(batch(2)), compiled(batch(2))
seen["dynamo"] = [block.compilations, dynamo_counters["frames"]["total"]]

effects(contextlib.nullcontext())
seen["unguarded"] = effects(contextlib.nullcontext())
seen["guarded"] = effects(xlalog.expect(compilations=0))


def note_lines(frame, event, _):
    if frame.f_code.co_name == "batch" and event == "line":
        seen["other tracer saw"] = frame.f_lineno
    return note_lines


sys.settrace(note_lines)
with case("beside a tracer"), xlalog.expect(reads=0):
    batch(2).cpu()  # @traced
seen["other tracer is back"] = sys.gettrace() is note_lines
sys.settrace(None)

state = sys.gettrace(), torch_xla._XLAC._get_ir_debug(), list(gc.callbacks)
with xlalog.watch() as block:
    for rows in range(10, 16):
        step(batch(rows))
seen["left as found"] = state == (sys.gettrace(), torch_xla._XLAC._get_ir_debug(), gc.callbacks)
seen["watched"] = block.report.to_dict()
print(json.dumps(seen))
