"""The helpers as a patch carries them, and ways to hold them against plain torch."""

import importlib.util
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import torch
import torch_xla
import torch_xla.debug.metrics as metrics
from torch.utils._pytree import tree_leaves

from xlalog.fixer.helpers import HELPERS, MODULE, assemble

FOLDER = tempfile.TemporaryDirectory()
FILE = Path(FOLDER.name, f"{MODULE}.py")
FILE.write_text(assemble(HELPERS))
spec = importlib.util.spec_from_file_location(MODULE, FILE)
helpers = importlib.util.module_from_spec(spec)
spec.loader.exec_module(helpers)

XLA = torch_xla.device()


@contextmanager
def counted():
    """What the runtime did during the block."""
    counts = SimpleNamespace()
    torch_xla.sync(wait=True)
    metrics.clear_all()
    yield counts
    torch_xla._XLAC._xla_wait_device_ops([])
    counts.executions = (metrics.metric_data("ExecuteTime") or [0])[0]
    counts.fallbacks = [name for name in metrics.counter_names() if name.startswith("aten::")]


def graph_of(tensors):
    return torch_xla._XLAC._get_graph_hash(tree_leaves(tensors))


def with_gradients(results, inputs):
    """The results, and the inputs' gradients of an uneven sum of them."""
    results = [helpers.actual(r) if torch.is_tensor(r) else r for r in tree_leaves(results)]
    total = sum(
        (r * torch.linspace(1, 2, r.numel()).view(r.shape).to(r.device)).sum()
        for r in results
        if torch.is_tensor(r) and r.requires_grad
    )
    inputs = [tensor for tensor in inputs if tensor.requires_grad]
    if not torch.is_tensor(total):
        return results
    return [*results, *torch.autograd.grad(total, inputs, allow_unused=True)]


def assert_same(got, wanted, tolerance=1e-4):
    got, wanted = tree_leaves(got), tree_leaves(wanted)
    assert len(got) == len(wanted)
    for mine, other in zip(got, wanted, strict=True):
        if torch.is_tensor(other):
            torch.testing.assert_close(
                mine.cpu(), other.cpu(), rtol=tolerance, atol=tolerance, equal_nan=True
            )
        else:
            assert mine == other
