"""The cures for memory, applied for real.

The CPU cannot be given a small device's memory. So the cures for a graph that is too large are
checked on graphs that fit: the advice is the one that they would get, and the peak must shrink.
"""

import textwrap

import pytest
from advice_support import PREAMBLE, QUICK_COMPILES, Case, applied, run_scripts

import xlalog
from xlalog.analysis.code.stacks import StackOptions
from xlalog.analysis.context import Context
from xlalog.analysis.memory import peak_memory
from xlalog.analysis.memory.peak import peak_of
from xlalog.analysis.roots.memory import cures_for
from xlalog.analysis.wording import advice_for

KEPT = """
import collections
import torch_xla.core.xla_model as xm
model = nn.Linear(32, 2048).to("xla")
history = []
total = 0
for step in range(10):
    logits = model(torch.randn(128, 32).to("xla"))
    {body}
    torch_xla.sync()
result = {result}
"""
KEEPS_LOGITS = KEPT.format(body="history.append(logits.detach())", result="list(history)[-2:]")
KEEPS_HISTORY = KEPT.format(body="total = total + logits.square().mean()", result="total")
CLOSURE = "xm.add_step_closure(lambda t: history.append(t.detach().cpu()), (logits,))"

test_growth_cure = applied(
    [
        Case(
            "closure",
            KEEPS_LOGITS,
            "memory-growth",
            says=("xm.add_step_closure", ".detach().cpu()"),
            change={"history.append(logits.detach())": CLOSURE},
            origin="history.append",
        ),
        Case(
            "deque",
            KEEPS_LOGITS,
            "memory-growth",
            says=("collections.deque(maxlen=N)",),
            change={"history = []": "history = collections.deque(maxlen=4)"},
        ),
        Case(
            "detach",
            KEEPS_HISTORY,
            "memory-growth",
            says=(".detach()",),
            change={".mean()": ".mean().detach()"},
            origin="total = total +",
        ),
        Case(
            "no_grad",
            KEEPS_HISTORY,
            "memory-growth",
            says=("torch.no_grad()",),
            change={"total = 0": "total = 0; torch.no_grad().__enter__()"},
        ),
    ]
)

DEEP = """
import torch_xla.utils.checkpoint
def make():
    return nn.Sequential(*(m for _ in range(4) for m in (nn.Linear(64, 64), nn.Tanh())))
blocks = nn.ModuleList(make() for _ in range(6)).to("xla")
x = torch.randn(4096, 64).to("xla").requires_grad_()
for block in blocks:
    x = block(x)
x.square().mean().backward()
del x
torch_xla.sync(wait=True)
result = blocks[0][0].weight.grad
"""
WIDE = """
x = torch.randn(2048, 16).to("xla")
result = (x @ x.T).softmax(-1) @ x
torch_xla.sync(wait=True)
"""
HEAVY = """
model = nn.Sequential(*(nn.Linear(512, 512) for _ in range(8))).to("xla")
x = torch.randn(4, 512).to("xla")
model(x).square().mean().backward()
torch_xla.sync(wait=True)
"""
HELD = """
model = nn.Sequential(*(m for _ in range(12) for m in (nn.Linear(64, 64), nn.Tanh()))).to("xla")
result = model(torch.randn(4096, 64).to("xla"))
torch_xla.sync(wait=True)
"""
CHECKPOINT = "torch_xla.utils.checkpoint.checkpoint(block, x, use_reentrant=True)"
SLICES = "torch.cat([(rows @ x.T).softmax(-1) @ x for rows in x.split(256)])"
SHARD = """\
import os, torch_xla.distributed.spmd as xs
os.environ["CPU_NUM_DEVICES"] = "4"
torch_xla.runtime.use_spmd()
model = """
MARK = """\
for weight in model.parameters():
    xs.mark_sharding(weight, xs.Mesh(range(4), (4,), ("x",)), ("x", None)[: weight.dim()])
x = """

# The script, words of its advice, the change, and whether the result must stay the same.
SHRINKS = {
    "checkpoint": (DEEP, CHECKPOINT, {"block(x)": CHECKPOINT}, True),
    "batch": (DEEP, "Lower the batch size", {"4096": "2048"}, False),
    "slices": (WIDE, "compute it in slices", {"(x @ x.T).softmax(-1) @ x": SLICES}, True),
    "shard": (HEAVY, "Shard them", {"model = ": SHARD, "x = ": MARK}, False),
    "no_grad": (HELD, "torch.no_grad()", {"result = ": "with torch.no_grad(): result = "}, True),
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    texts = {}
    for name, (script, _, change, _) in SHRINKS.items():
        texts[f"{name}-broken"] = fixed = PREAMBLE + textwrap.dedent(script)
        for old, new in change.items():
            assert old in fixed
            fixed = fixed.replace(old, new)
        texts[f"{name}-fixed"] = fixed
    # The CPU's compiler drops the barriers that make a checkpoint recompute late, unless told.
    flags = f"{QUICK_COMPILES} --xla_disable_hlo_passes=cse_barrier_expander"
    return run_scripts(texts, tmp_path_factory.mktemp("peaks"), {"XLA_FLAGS": flags})


@pytest.mark.advice
@pytest.mark.parametrize("name", SHRINKS)
def test_the_cure_for_a_large_graph_shrinks_its_peak(outcomes, name):
    import torch

    _, words, _, is_same = SHRINKS[name]
    broken, fixed = outcomes[f"{name}-broken"], outcomes[f"{name}-fixed"]
    assert broken.status == fixed.status == 0, fixed.printed
    context = Context(xlalog.load(broken.capture), StackOptions(), None)
    before, after = peak_memory(context), fixed.report().peak_memory
    assert words in " ".join(map(advice_for, cures_for(None, peak_of(context, before.graph))))
    assert after.bytes < 0.7 * before.bytes
    if is_same:
        torch.testing.assert_close(fixed.result(), broken.result(), rtol=1e-3, atol=1e-5)
