"""The advice for the user's own code."""

import textwrap

from advice_support import Case, applied

TRAINING = """
device = torch_xla.device()
model = nn.Linear(8, 4).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
{setup}
for step in range({steps}):
    x = torch.randn(16, 8).to(device)
{body}
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    torch_xla.sync()
result = {result}
"""


def training(*body, setup="", steps=8, result="model.weight"):
    lines = textwrap.indent("\n".join(body), "    ")
    return TRAINING.format(setup=textwrap.dedent(setup), body=lines, steps=steps, result=result)


LOSS = "loss = model(x).pow(2).mean()"
LABELS = "labels = torch.cat([torch.randint(4, (15,)), torch.tensor([3])]).to(device)"
RUNNING_TOTAL = training(LOSS, "total += loss.item()", setup="total = 0.0", result="float(total)")
CONDITION = training(LOSS, "if loss > 0.3:", "    loss = loss * 0.5")
MASKED = training("y = model(x)[:, 0]", "loss = y[y > 0].pow(2).mean()")
MASK = "mask = y > 0\n    loss = {}.pow(2).sum() / mask.sum()"
WINDOW = training("loss = model(x)[step : step + 4].pow(2).mean()")
ROUNDS = training(
    "y = model(x)",
    "for turn in range(step + 1):",
    "    y = y.tanh()",
    "loss = y.pow(2).mean()",
)
NO_SYNC = """
device = torch_xla.device()
layer = nn.Linear(8, 8).to(device).requires_grad_(False)
state = torch.randn(4, 8).to(device)
for step in range(8):
    state = layer(state).tanh()
    total = state.sum()
    print(total.item())
result = state
"""
ROWS = """
from torch_xla.distributed.parallel_loader import MpDeviceLoader

device = torch_xla.device()
model = nn.Linear(1, 1, bias=False).to(device).requires_grad_(False)


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 16

    def __getitem__(self, at):
        return {"signal": torch.ones(3 + at // 2, 1)}


def collate(rows):
    signal = nn.utils.rnn.pad_sequence([row["signal"] for row in rows], batch_first=True)
    return {"signal": signal}


loader = torch.utils.data.DataLoader(Rows(), batch_size=2, num_workers=1, collate_fn=collate)
result = torch.zeros(()).to(device)
for batch in MpDeviceLoader(loader, device):
    result = result + model(batch["signal"]).sum()
"""
SHARDS = """
device = torch_xla.device()
result = torch.zeros(()).to(device)
for rows in range(9, 16):
    for batch in torch.utils.data.DataLoader(torch.ones(rows, 2), batch_size=8):
        result = result + batch.to(device).sum()
        torch_xla.sync()
"""
TICKS = """
device = torch_xla.device()
weights, ticks = torch.linspace(0.5, 0.05, 100).to(device), torch.arange(95, 0, -10)
result = torch.ones(4).to(device)
torch_xla.sync()
for tick in ticks.to(device):
    result = result - result * weights[tick]
    torch_xla.sync()
"""

CASES = [
    Case(
        "running-total",
        RUNNING_TOTAL,
        "host-sync",
        ("total += loss.detach()",),
        {"loss.item()": "loss.detach()"},
    ),
    Case(
        "step-closure",
        training(LOSS, "seen.append(loss.item())", setup="seen = []", result="seen"),
        "host-sync",
        ("xm.add_step_closure",),
        {
            "seen = []": "import torch_xla.core.xla_model as xm\nseen = []",
            "seen.append(loss.item())": "xm.add_step_closure("
            "lambda value: seen.append(value.item()), [loss])",
        },
    ),
    Case(
        "read-after-the-sync",
        training(LOSS, "seen.append(loss.item())", setup="seen = []", result="seen"),
        "host-sync",
        ("torch_xla.sync() between computing",),
        {"    seen.append(loss.item())\n": "", "sync()": "sync()\n    seen.append(loss.item())"},
    ),
    Case(
        "table-on-the-cpu",
        training(LOSS + " * rates[step]", setup="rates = torch.linspace(0.9, 0.2, 8).to(device)"),
        "recompile",
        ("stay on the CPU",),
        {"8).to(device)\nfor": "8)\nfor"},
    ),
    Case(
        "cut-on-the-cpu",
        training(
            LOSS,
            "torch_xla.sync()",
            "seen.append(model(x)[: step + 2].detach().cpu())",
            setup="seen = []",
            result="seen",
        ),
        "recompile",
        ("cut it off on the CPU",),
        {"[: step + 2].detach().cpu()": ".detach().cpu()[: step + 2]"},
        remains=("host-sync",),
    ),
    Case(
        "condition",
        CONDITION,
        "host-sync",
        ("torch.where",),
        {
            "if loss > 0.3:\n        loss = loss * 0.5": "loss = "
            "torch.where(loss > 0.3, loss / 2, loss)"
        },
    ),
    Case(
        "python-max",
        training("loss = max(model(x).pow(2).mean(), 0.001)"),
        "host-sync",
        ("max()", "clamp"),
        {"max(model(x).pow(2).mean(), 0.001)": "model(x).pow(2).mean().clamp(min=0.001)"},
    ),
    Case(
        "one-hot",
        training(LABELS, "loss = (model(x) - F.one_hot(labels)).pow(2).mean()"),
        "host-sync",
        ("num_classes",),
        {"one_hot(labels)": "one_hot(labels, num_classes=4)"},
    ),
    Case(
        "mask-multiplied",
        MASKED,
        "cpu-fallback",
        ("multiply by the mask",),
        {"loss = y[y > 0].pow(2).mean()": MASK.format("(y * mask)")},
    ),
    Case(
        "mask-where",
        MASKED,
        "recompile",
        ("depends on the data", "torch.where(mask, x, 0)"),
        {"loss = y[y > 0].pow(2).mean()": MASK.format("torch.where(mask, y, 0)")},
    ),
    Case(
        "bincount",
        training(LABELS, "loss = (model(x) * torch.bincount(labels, minlength=4)).mean()"),
        "cpu-fallback",
        ("F.one_hot(x, classes).sum(0)",),
        {"torch.bincount(labels, minlength=4)": "F.one_hot(labels, 4).sum(0)"},
    ),
    Case(
        "median",
        training("loss = (model(x) - x.median()).pow(2).mean()"),
        "cpu-fallback",
        ("torch.sort",),
        {"x.median()": "torch.sort(x.flatten()).values[(x.numel() - 1) // 2]"},
    ),
    Case(
        "isin",
        training(
            LABELS,
            "loss = (model(x)[:, 0] * torch.isin(labels, wanted)).mean()",
            setup="wanted = torch.tensor([1, 3]).to(device)",
        ),
        "cpu-fallback",
        ("(x.unsqueeze(-1) == values).any(-1)",),
        {"torch.isin(labels, wanted)": "(labels.unsqueeze(-1) == wanted).any(-1)"},
    ),
    Case(
        "embedding-bag",
        training(
            "ids = torch.randint(20, (16, 3)).to(device)",
            "loss = model(bag(ids)).pow(2).mean()",
            setup='bag = nn.EmbeddingBag(20, 8, mode="mean").to(device)',
        ),
        "cpu-fallback",
        ("nn.Embedding", ".mean(1)"),
        {'EmbeddingBag(20, 8, mode="mean")': "Embedding(20, 8)", "bag(ids)": "bag(ids).mean(1)"},
    ),
    Case(
        "index",
        WINDOW,
        "recompile",
        ("index_select",),
        {"[step : step + 4]": ".index_select(0, torch.arange(step, step + 4).to(device))"},
    ),
    Case(
        "index-copy",
        training(
            LOSS,
            "kept[step] = loss.detach()",
            setup="kept = torch.zeros(8).to(device)",
            result="kept",
        ),
        "recompile",
        ("index_copy",),
        {
            "kept[step] = loss.detach()": "at = torch.tensor([step]).to(device)\n"
            "    kept = kept.index_copy(0, at, loss.detach().view(1))"
        },
    ),
    Case(
        "tensor-index",
        training(
            "tick = torch.tensor(step).to(device)",
            "loss = model(x).pow(2).mean() * weights[tick]",
            setup="weights = torch.linspace(1, 0.5, 8).to(device)",
        ),
        "recompile",
        ("0-d tensor", "x.index_select(0, index.view(1))"),
        {"weights[tick]": "weights.index_select(0, tick.view(1))"},
    ),
    Case(
        "value-as-tensor",
        training("loss = F.threshold(model(x), 0.1 + step / 50, 0).pow(2).mean()"),
        "recompile",
        ("torch.tensor([value]).to(device)",),
        {
            "loss = F.threshold(model(x), 0.1 + step / 50, 0)": "y = model(x)\n"
            "    loss = torch.where(y > torch.tensor([0.1 + step / 50]).to(device), y, 0)"
        },
    ),
    Case(
        "fixed-rounds",
        ROUNDS,
        "recompile",
        ("a fixed number of rounds", "torch.where"),
        {
            "range(step + 1)": "range(8)",
            "y = y.tanh()": "y = torch.where(torch.tensor([turn <= step]).to(device), y.tanh(), y)",
        },
    ),
    Case(
        "sync-in-the-loop",
        ROUNDS.replace("y = model(x)", "y = model(x).detach()").replace(
            "y.pow", "model(x * y[0, 0]).pow"
        ),
        "recompile",
        ("torch_xla.sync() inside the loop",),
        {"y = y.tanh()": "y = y.tanh()\n        torch_xla.sync()"},
    ),
    Case(
        "random-branch",
        training(
            "y = model(x)",
            "for turn in range(8):",
            "    if random.random() < 0.5:",
            "        y = y.tanh() if turn % 2 else y.sin()",
            "loss = y.pow(2).mean()",
            steps=12,
        ),
        "recompile",
        ("some steps only", "torch.where"),
        {
            "if random.random() < 0.5:\n            "
            "y = y.tanh() if turn % 2 else y.sin()": "flag = "
            "torch.tensor([random.random() < 0.5]).to(device)\n"
            "        y = torch.where(flag, y.tanh() if turn % 2 else y.sin(), y)"
        },
        origin="if random.random()",
    ),
    Case(
        "missing-sync",
        NO_SYNC,
        "recompile",
        ("torch_xla.sync() at the end of every step",),
        {"    print(": "    torch_xla.sync()\n    print("},
    ),
    Case(
        "missing-loader",
        NO_SYNC.replace("print(", "if step % 2:\n        print(").replace("range(8)", "range(16)"),
        "recompile",
        ("MpDeviceLoader",),
        {
            "for step in range(16):": "from torch_xla.distributed.parallel_loader import "
            "MpDeviceLoader\nfor step in MpDeviceLoader(range(16), device):"
        },
        remains=("host-sync",),
    ),
    Case(
        "cache",
        training(
            "kept = torch.cat([kept, x[:1]])",
            "loss = model(kept.sum(0)).pow(2).mean()",
            setup="kept = torch.zeros(1, 8).to(device)",
        ),
        "recompile",
        ("full size once", "index_copy"),
        {
            "zeros(1, 8)": "zeros(8, 8)",
            "torch.cat([kept, x[:1]])": "kept.index_copy("
            "0, torch.tensor([step]).to(device), x[:1])",
        },
    ),
    Case(
        "collate-function",
        ROWS,
        "recompile",
        ('batch["signal"]', "one length in collate()", "mask the padding"),
        {": signal}": ": F.pad(signal, (0, 0, 0, 16 - signal.shape[1]))}"},
        origin="pad_sequence",
    ),
    Case(
        "last-batches",
        training("x = torch.ones(4 + step, 8).to(device)", "loss = model(x).pow(2).sum() / 64"),
        "recompile",
        ("Pad batches to one size and mask the padding",),
        {
            "torch.ones(4 + step, 8)": "F.pad(torch.ones(4 + step, 8), (0, 0, 0, 8 - step))",
            "model(x)": "(model(x) * x[:, :1])",
        },
    ),
    Case(
        "drop-last",
        SHARDS,
        "recompile",
        ("drop_last=True, which leaves data out",),
        {"batch_size=8": "batch_size=8, drop_last=True"},
        "leaves data out",
    ),
    Case(
        "condition-now-and-then",
        training(LOSS, "assert loss.isfinite()", steps=16),
        "host-sync",
        ("every N steps, after torch_xla.sync()",),
        {
            "    assert loss.isfinite()\n": "",
            "sync()": "sync()\n    assert step % 8 or loss.isfinite()",
        },
    ),
    Case(
        "loop-over-a-tensor",
        TICKS,
        "recompile",
        ("loop over it on the CPU",),
        {
            "in ticks.to(device):": "in ticks:\n    tick = tick.to(device)",
            "weights[tick]": "weights.index_select(0, tick.view(1))",
        },
    ),
    Case(
        "image-sizes",
        training(
            "image = torch.ones(1, 1, 4 + step, 4 + step).to(device)",
            "loss = model(x).pow(2).mean() * image.mean()",
        ),
        "recompile",
        ("Resize the images",),
        {
            "torch.ones(1, 1, 4 + step, 4 + step)": "F.interpolate("
            "torch.ones(1, 1, 4 + step, 4 + step), 8)"
        },
        "changes the results",
    ),
    Case(
        "repeat-interleave",
        training(
            "counts = torch.tensor([2] * 16).to(device)",
            "loss = model(x).repeat_interleave(counts, 0).pow(2).mean()",
        ),
        "cpu-fallback",
        ("Python number",),
        {"(counts, 0)": "(2, 0)"},
    ),
    Case(
        "dataset",
        ROWS.replace(", collate_fn=collate", ""),
        "recompile",
        ('batch["signal"]', "one length in __getitem__()"),
        {
            "torch.ones(3 + at // 2, 1)": "F.pad("
            "torch.ones(3 + at // 2, 1), (0, 0, 0, 13 - at // 2))"
        },
        origin="torch.ones(3 + at // 2, 1)",
    ),
]

test_advice_cures = applied(CASES)
