import torch
import torch_xla

WIDTH = 16


class Trainer:
    def __init__(self, pad):
        self.pad = pad
        self.model = torch.nn.Embedding(100, 8, padding_idx=0).to("xla")
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.1)

    def step(self, tokens):
        if self.pad:
            tokens = tokens + [0] * (WIDTH - len(tokens))
        batch = torch.tensor(tokens).to("xla")
        self.optimizer.zero_grad()
        loss = self.model(batch).square().sum()
        loss.backward()
        self.optimizer.step()
        torch_xla.sync()
        return loss.detach() if self.pad else loss.item()
