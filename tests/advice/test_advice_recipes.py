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
SAMPLING = """
device = torch_xla.device()
table = nn.Embedding(9, 9).to(device).requires_grad_(False)
ids = torch.randint(9, (2, 3)).to(device)
for step in range(8):
    scores = table(ids).cumsum(1)[:, -1]
    token = scores.argmin(-1, keepdim=True)
    ids = torch.cat([ids, token], 1)
    torch_xla.sync()
result = ids
"""

CASES = [
    Case(
        "running-total",
        RUNNING_TOTAL,
        "host-sync",
        "keep-a-total",
        {"loss.item()": "loss.detach()"},
    ),
    Case(
        "step-closure",
        training(LOSS, "seen.append(loss.item())", setup="seen = []", result="seen"),
        "host-sync",
        "read-after-sync",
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
        "read-after-sync",
        {"    seen.append(loss.item())\n": "", "sync()": "sync()\n    seen.append(loss.item())"},
    ),
    Case(
        "reads-in-a-row",
        training(LOSS, steps=4)
        + textwrap.dedent("""
        result = []
        for step in range(6):
            out = model(torch.randn(16, 8).to(device)).tanh().exp().sin().cos()
            low, high = out.min(), out.max()
            result.append(low.item())
            result.append(high.item())
        """),
        "host-sync",
        "sync-before-reads",
        {"out.max()": "out.max()\n    torch_xla.sync()"},
    ),
    Case(
        "evaluation-with-no-sync",
        training(
            LOSS,
            "for turn in range(4):",
            "    seen.append(model(torch.randn(16, 8).to(device)).mean().item())",
            setup="seen = []",
            result="[float(value) for value in seen]",
        ),
        "host-sync",
        "read-after-loop",
        {".mean().item())": ".mean().detach())\n        torch_xla.sync()"},
    ),
    Case(
        "table-on-the-cpu",
        training(LOSS + " * rates[step]", setup="rates = torch.linspace(0.9, 0.2, 8).to(device)"),
        "recompile",
        "index-with-tensor",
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
        "one-size",
        {"[: step + 2].detach().cpu()": ".detach().cpu()[: step + 2]"},
        remains=("host-sync",),
    ),
    Case(
        "condition",
        CONDITION,
        "host-sync",
        "choose-with-where",
        {
            "if loss > 0.3:\n        loss = loss * 0.5": "loss = "
            "torch.where(loss > 0.3, loss / 2, loss)"
        },
    ),
    Case(
        "python-max",
        training("loss = max(model(x).pow(2).mean(), 0.001)"),
        "host-sync",
        "use-a-tensor-op",
        {"max(model(x).pow(2).mean(), 0.001)": "model(x).pow(2).mean().clamp(min=0.001)"},
    ),
    Case(
        "one-hot",
        training(LABELS, "loss = (model(x) - F.one_hot(labels)).pow(2).mean()"),
        "host-sync",
        "pass-num-classes",
        {"one_hot(labels)": "one_hot(labels, num_classes=4)"},
    ),
    Case(
        "mask-inside-a-log",
        training(
            "y, valid = model(x).exp(), x[:, :4] > 0",
            "loss = (y[valid].log() - x[:, :4].relu()[valid].log()).pow(2).mean()",
        ),
        "cpu-fallback",
        "masked-mean",
        {
            "(y[valid].log() - x[:, :4].relu()[valid].log()).pow(2).mean()": "torch.where(valid, "
            "(y.log() - torch.where(valid, x[:, :4], 1).log()).pow(2), 0).sum() / valid.sum()"
        },
    ),
    Case(
        "masked-loss",
        training(
            LABELS, "kept = x[:, 0] > 0", "loss = F.cross_entropy(model(x)[kept], labels[kept])"
        ),
        "cpu-fallback",
        "masked-loss",
        {
            "F.cross_entropy(model(x)[kept], labels[kept])": "torch.where(kept, "
            'F.cross_entropy(model(x), labels, reduction="none"), 0).sum() / kept.sum()'
        },
    ),
    Case(
        "masked-assignment",
        training("x[x < 0.1] = -1.5", LOSS),
        "cpu-fallback",
        "masked-assignment",
        {"x[x < 0.1] = -1.5": "x.masked_fill_(x < 0.1, -1.5)"},
    ),
    Case(
        "rows-of-an-expert",
        training("(rows,) = torch.where(x[:, 0] > 0)", "loss = model(x[rows]).pow(2).sum() / 64"),
        "recompile",
        "keep-full-size",
        {
            "(rows,) = torch.where(x[:, 0] > 0)": "mask = x[:, :1] > 0",
            "model(x[rows])": "(model(x) * mask)",
        },
    ),
    Case(
        "position-of-a-match",
        training(
            "tick = torch.randint(2, (1,)).to(device)",
            "at = (ticks == tick).nonzero().item()",
            f"{LOSS} * rates[at]",
            setup="ticks, rates = torch.tensor([1, 0]).to(device), torch.rand(2).to(device)",
        ),
        "cpu-fallback",
        "position-by-argmax",
        {".nonzero().item()": ".int().argmax()", "rates[at]": "rates.index_select(0, at.view(1))"},
    ),
    Case(
        "classes-in-the-batch",
        training(
            "labels = torch.randint(12, (16,)).to(device)",
            "member = (labels == torch.unique(labels)[:, None]).float()",
            "loss = (member @ model(x) / member.sum(1, keepdim=True)).pow(2).sum() / 16",
        ),
        "recompile",
        "all-values",
        {
            "torch.unique(labels)": "torch.arange(12).to(device)",
            "keepdim=True)": "keepdim=True).clamp(min=1)",
        },
    ),
    Case(
        "sampling-loop",
        SAMPLING,
        "recompile",
        "full-size-buffer",
        {
            "torch.randint(9, (2, 3))": "F.pad(torch.randint(9, (2, 3)), (0, 8))",
            "scores = table(ids).cumsum(1)[:, -1]": "at = torch.tensor([2 + step]).to(device)\n"
            "    scores = table(ids).cumsum(1).index_select(1, at)[:, 0]",
            "torch.cat([ids, token], 1)": "ids.index_copy(1, at + 1, token)",
        },
        origin="torch.cat(",
    ),
    Case(
        "tokens-in-a-list",
        SAMPLING.replace("ids = torch.randint(9, (2, 3)).to(device)", "tokens = [3, 1]")
        .replace("    scores =", "    ids = torch.tensor([tokens]).to(device)\n    scores =")
        .replace("ids = torch.cat([ids, token], 1)\n    torch_xla.sync()", "torch_xla.sync()")
        .replace("result = ids", "    tokens.append(token.item())\nresult = tokens"),
        "recompile",
        "pad-sequence",
        {
            "[tokens]": "[tokens + [0] * (8 - step)]",
            "[:, -1]": ".index_select(1, torch.tensor([1 + step]).to(device))[:, 0]",
        },
    ),
    Case(
        "mask-where",
        MASKED,
        "recompile",
        "masked-mean",
        {"loss = y[y > 0].pow(2).mean()": MASK.format("torch.where(mask, y, 0)")},
    ),
    Case(
        "bincount",
        training(LABELS, "loss = (model(x) * torch.bincount(labels, minlength=4)).mean()"),
        "cpu-fallback",
        "count-with-one-hot",
        {"torch.bincount(labels, minlength=4)": "F.one_hot(labels, 4).sum(0)"},
    ),
    Case(
        "median",
        training("loss = (model(x) - x.median()).pow(2).mean()"),
        "cpu-fallback",
        "median-by-sort",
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
        "isin-by-comparing",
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
        "plain-embedding",
        {'EmbeddingBag(20, 8, mode="mean")': "Embedding(20, 8)", "bag(ids)": "bag(ids).mean(1)"},
    ),
    Case(
        "index",
        WINDOW,
        "recompile",
        "index-with-tensor",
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
        "index-with-tensor",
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
        "index-without-reading",
        {"weights[tick]": "weights.index_select(0, tick.view(1))"},
    ),
    Case(
        "value-as-tensor",
        training("loss = F.threshold(model(x), 0.1 + step / 50, 0).pow(2).mean()"),
        "recompile",
        "pass-a-tensor",
        {
            "loss = F.threshold(model(x), 0.1 + step / 50, 0)": "y = model(x)\n"
            "    loss = torch.where(y > torch.tensor([0.1 + step / 50]).to(device), y, 0)"
        },
    ),
    Case(
        "fixed-rounds",
        ROUNDS,
        "recompile",
        "same-ops",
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
        "same-ops",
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
        "branch-by-flag",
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
        "add-sync",
        {"    print(": "    torch_xla.sync()\n    print("},
    ),
    Case(
        "cache",
        training(
            "kept = torch.cat([kept, x[:1]])",
            "loss = model(kept.sum(0)).pow(2).mean()",
            setup="kept = torch.zeros(1, 8).to(device)",
        ),
        "recompile",
        "full-size-buffer",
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
        "pad-input",
        {": signal}": ": F.pad(signal, (0, 0, 0, 16 - signal.shape[1]))}"},
        origin="pad_sequence",
    ),
    Case(
        "last-batches",
        training("x = torch.ones(4 + step, 8).to(device)", "loss = model(x).pow(2).sum() / 64"),
        "recompile",
        "pad-input",
        {
            "torch.ones(4 + step, 8)": "F.pad(torch.ones(4 + step, 8), (0, 0, 0, 8 - step))",
            "model(x)": "(model(x) * x[:, :1])",
        },
    ),
    Case(
        "drop-last",
        SHARDS,
        "recompile",
        "drop-last",
        {"batch_size=8": "batch_size=8, drop_last=True"},
        "rows are left out",
    ),
    Case(
        "condition-now-and-then",
        training(LOSS, "assert loss.isfinite()", steps=16),
        "host-sync",
        "test-after-sync",
        {
            "    assert loss.isfinite()\n": "",
            "sync()": "sync()\n    assert step % 8 or loss.isfinite()",
        },
    ),
    Case(
        "loop-over-a-tensor",
        TICKS,
        "recompile",
        "index-without-reading",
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
        "resize-images",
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
        "repeat-by-number",
        {"(counts, 0)": "(2, 0)"},
    ),
    Case(
        "dataset",
        ROWS.replace(", collate_fn=collate", ""),
        "recompile",
        "pad-input",
        {
            "torch.ones(3 + at // 2, 1)": "F.pad("
            "torch.ones(3 + at // 2, 1), (0, 0, 0, 13 - at // 2))"
        },
        origin="torch.ones(3 + at // 2, 1)",
    ),
]

test_advice_cures = applied(CASES)
