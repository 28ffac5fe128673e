"""One training step of a transformer, for memory_by_line.py.

Each backward op runs in a scope named after its forward line, as autograd itself records that
line. xlalog does not read those names, so they are the truth that its guesses are checked against.
"""

import re
import sys
import warnings

import torch
import torch_xla
from torch import nn
from torch.nn import functional as F

WIDTH, HEADS, WORDS, LAYERS = 128, 4, 2048, 2
BATCH, LENGTH = map(int, sys.argv[1:3])


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(2))
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        h = self.norms[0](x)
        q, k, v = self.qkv(h).view(BATCH, LENGTH, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        scores = q @ k.transpose(-1, -2) / (WIDTH // HEADS) ** 0.5
        weights = scores.softmax(-1)
        mixed = (weights @ v).transpose(1, 2).reshape(x.shape)
        x = x + self.out(mixed)
        h = self.norms[1](x)
        h = self.up(h)
        h = F.gelu(h)
        return x + self.down(h)


def name_backward_scopes(loss: torch.Tensor) -> None:
    waiting, seen, open_scopes = [loss.grad_fn], set(), []
    while waiting:
        node = waiting.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        waiting += [before for before, _ in node.next_functions]
        stack = "".join(node.metadata.get("traceback_", ()))
        for line in re.findall(r'memory_job.py", line (\d+)', stack)[-1:]:
            push = torch_xla._XLAC.profiler.scope_pusher
            node.register_prehook(lambda _, n=line, push=push: open_scopes.append(push(f"line{n}")))
            node.register_hook(lambda *_: open_scopes.clear())


embed, head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
blocks = nn.Sequential(*(Block() for _ in range(LAYERS)))
model = nn.ModuleList([embed, blocks, head]).to(torch_xla.device())
optimizer = torch.optim.SGD(model.parameters(), 0.01)
tokens = torch.randint(WORDS, (BATCH, LENGTH)).to(torch_xla.device())
warnings.simplefilter("ignore")
with torch.autograd.detect_anomaly(check_nan=False):
    h = embed(tokens)
    h = blocks(h)
    h = head(h)
    loss = F.cross_entropy(h.flatten(0, 1), tokens.flatten())
name_backward_scopes(loss)
del h
loss.backward()
optimizer.step()
optimizer.zero_grad()
torch_xla.sync(wait=True)
