"""transformers' generate() with one graph for the prompt and one for every later token."""

import torch
import torch_xla
from transformers import LlamaConfig, LlamaForCausalLM

torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=50, hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2
)
model = LlamaForCausalLM(config).to(torch_xla.device()).eval()
prompt = torch.randint(3, 50, (2, 4))


def end_token(module, args, output):
    torch_xla.sync()
    output.logits = output.logits.cpu()


model.register_forward_hook(end_token)
ids = model.generate(prompt, max_new_tokens=12, cache_implementation="static")

print(ids.tolist())
