"""A sampling loop in which every token runs the same graph."""

import torch
import torch_xla
from torch import nn

torch.manual_seed(0)
device = torch_xla.device()
NEW_TOKENS = 12


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.token, self.position = nn.Embedding(50, 16), nn.Embedding(32, 16)
        self.qkv, self.head = nn.Linear(16, 48), nn.Linear(16, 50)

    def forward(self, ids):
        x = self.token(ids) + self.position(torch.arange(ids.size(1), device=ids.device))
        q, k, v = self.qkv(x).chunk(3, dim=-1)
        return self.head(x + nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True))


model = Model().to(device).eval().requires_grad_(False)
prompt = torch.randint(50, (2, 4))

ids = nn.functional.pad(prompt, (0, NEW_TOKENS)).to(device)
at = torch.tensor([prompt.size(1)]).to(device)
for _ in range(NEW_TOKENS):
    logits = model(ids).index_select(1, at - 1)
    ids = ids.index_copy(1, at, logits.argmax(-1))
    at = at + 1
    torch_xla.sync()

print(ids.tolist())
