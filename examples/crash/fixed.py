"""Pools token features into words, with both operands of scatter_add in one dtype."""

import torch
import torch_xla

device = torch_xla.device()
encoder = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).to(device)


def pool(tokens, word_of_token):
    words = torch.zeros_like(tokens)
    return words.scatter_add(1, word_of_token, tokens.to(words.dtype))


for _ in range(8):
    tokens = encoder(torch.randn(4, 6, 16).to(device))
    word_of_token = torch.randint(3, (4, 6, 1)).expand(4, 6, 16).to(device)
    loss = pool(tokens, word_of_token).square().mean()
    torch_xla.sync()
print(loss.item())
