"""broken.py with one length for every batch, and the encoder's mask ready to use."""

import torch
import torch_xla
from torch_xla.distributed.parallel_loader import MpDeviceLoader
from transformers import BertConfig, BertForSequenceClassification

torch.manual_seed(0)
sentences = [torch.randint(1, 200, (length,)) for length in torch.randint(5, 40, (40,))]


def collate(rows):
    length = 40
    ids = torch.stack([torch.nn.functional.pad(row, (0, length - len(row))) for row in rows])
    mask = torch.where((ids != 0)[:, None, None, :], 0.0, -1e9)
    return {"input_ids": ids, "attention_mask": mask, "labels": ids[:, 0] % 2}


device = torch_xla.device()
config = BertConfig(
    vocab_size=200, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32
)
model = BertForSequenceClassification(config).to(device).train()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
loader = torch.utils.data.DataLoader(sentences, batch_size=4, collate_fn=collate)

for batch in MpDeviceLoader(loader, device):
    loss = model(**batch).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
