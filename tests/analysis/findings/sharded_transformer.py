"""A transformer under SPMD. The test appends a call of `train` with one way to shard it."""

import os

import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch import nn
from torch.nn import functional as F

os.environ["CPU_NUM_DEVICES"] = "4"
torch_xla.runtime.use_spmd()
WIDTH, HEADS, WORDS, BATCH, LENGTH = 128, 4, 4096, 8, 32
mesh = xs.Mesh(range(4), (4,), ("x",))


class Transformer(nn.Module):
    def __init__(self, hidden_spec):
        super().__init__()
        self.hidden_spec = hidden_spec
        self.embed = nn.Embedding(WORDS, WIDTH)
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4))
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.head = nn.Linear(WIDTH, WORDS, bias=False)

    def forward(self, tokens):
        x = self.embed(tokens)
        split = BATCH, LENGTH, HEADS, -1
        q, k, v = (layer(x).view(split).transpose(1, 2) for layer in (self.q, self.k, self.v))
        mixed = (q @ k.transpose(-1, -2)).softmax(-1) @ v
        x = x + self.out(mixed.transpose(1, 2).reshape(x.shape))
        hidden = F.gelu(self.up(x))
        xs.mark_sharding(hidden, mesh, self.hidden_spec)
        return self.head(x + self.down(hidden))


def train(style, hidden_spec, forgotten=None):
    model = Transformer(hidden_spec).to("xla")
    for name, layer in model.named_children():
        by_input = style == "tensor" and name in ("out", "down")
        if name != forgotten:
            xs.mark_sharding(layer.weight, mesh, (None, "x") if by_input else ("x", None))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(5):
        tokens = torch.randint(WORDS, (BATCH, LENGTH)).to("xla")
        if style == "fsdp":
            xs.mark_sharding(tokens, mesh, ("x", None))
        F.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()).backward()
        optimizer.step()
        optimizer.zero_grad()
        torch_xla.sync()
