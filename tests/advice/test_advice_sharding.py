"""The cures for shardings, applied for real on four CPU devices."""

from advice_support import Case, applied

SCRIPT = """
import os
import torch_xla.distributed.spmd as xs
os.environ["CPU_NUM_DEVICES"] = "4"
torch_xla.runtime.use_spmd()
mesh = xs.Mesh(range(4), (4,), ("x",))
first, second = nn.Linear(256, 256).to("xla"), nn.Linear(256, 4096).to("xla")
{setup}
for step in range(5):
    x = torch.randn(256, 256).to("xla")
    {body}
    torch_xla.sync()
"""
BATCH = 'xs.mark_sharding(x, mesh, ("x", None)); '
WRONG_MARK = SCRIPT.format(
    setup="", body=BATCH + 'h = first(x); xs.mark_sharding(h, mesh, (None, "x")); result = h.sum(1)'
)

test_cure = applied(
    [
        Case(
            "unused",
            SCRIPT.format(setup="pass  # weights", body="result = second(first(x))"),
            "sharding",
            says=("xs.mark_sharding(batch, mesh, (AXIS, None))", "mark each large weight"),
            change={
                "result =": BATCH + "result =",
                "pass  # weights": "for layer in first, second: "
                'xs.mark_sharding(layer.weight, mesh, ("x", None))',
            },
        ),
        Case(
            "weight",
            SCRIPT.format(
                setup='xs.mark_sharding(first.weight, mesh, ("x", None))  # more',
                body=BATCH + "result = second(first(x))",
            ),
            "sharding",
            says=("xs.mark_sharding(weight, mesh, (AXIS, None))",),
            change={"  # more": '; xs.mark_sharding(second.weight, mesh, ("x", None))'},
            origin="nn.Linear(256, 4096)",
        ),
        Case(
            "input",
            SCRIPT.format(
                setup="",
                body=BATCH + 'y = torch.randn(256, 4096).to("xla"); result = second(x) - y',
            ),
            "sharding",
            says=("xs.mark_sharding(tensor, mesh, (AXIS, None))",),
            change={"; result": '; xs.mark_sharding(y, mesh, ("x", None)); result'},
        ),
        Case(
            "input_sharding",
            SCRIPT.format(
                setup="""\
from torch_xla.distributed.parallel_loader import MpDeviceLoader
spec = xs.ShardingSpec(mesh, ("x", None))
data = [{"x": torch.randn(256, 256), "y": torch.randn(256, 1, 4096)} for _ in range(5)]
batches = iter(MpDeviceLoader(data, torch_xla.device(), input_sharding=spec))""",
                body='batch = next(batches); result = second(batch["x"]) - batch["y"][:, 0]',
            ),
            "sharding",
            says=("input_sharding",),
            change={"=spec": '={"x": spec, "y": xs.ShardingSpec(mesh, ("x", None, None))}'},
        ),
        Case(
            "mark",
            WRONG_MARK,
            "sharding",
            says=("Mark it as it arrives, (AXIS, None)",),
            change={'(None, "x")': '("x", None)'},
        ),
        Case(
            "no_mark",
            WRONG_MARK,
            "sharding",
            says=("remove this mark_sharding",),
            change={'xs.mark_sharding(h, mesh, (None, "x")); ': ""},
        ),
        Case(
            "operands",
            SCRIPT.format(
                setup="",
                body=BATCH + 'y = torch.randn(256, 256).to("xla"); '
                'xs.mark_sharding(y, mesh, (None, "x")); result = x * y',
            ),
            "sharding",
            says=("same partition spec",),
            change={'(None, "x")': '("x", None)'},
        ),
    ]
)
