"""One very long document among short ones: its attention scores cannot fit on any device."""

import resource

import torch
import torch_xla

# The CPU has no device memory to run out of, so a limit on the process stands for it.
resource.setrlimit(resource.RLIMIT_AS, (32 << 30, 32 << 30))

device = torch_xla.device()
embed = torch.nn.Embedding(1000, 8).to(device)
optimizer = torch.optim.SGD(embed.parameters(), lr=0.1)
documents = [torch.randint(1000, (length,)) for length in [256] * 5 + [131072]]

for tokens in documents:
    x = embed(tokens.to(device))
    attention = (x @ x.T).softmax(-1)
    loss = (attention @ x).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    torch_xla.sync()
print(loss.item())
