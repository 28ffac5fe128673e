"""The cures for crashes that the CPU backend can show, each applied."""

from advice_support import Case, applied
from support import ROOT

LOOP = """
    device = torch_xla.device()
    model = {model}.to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.0{options})
    x = {x}
    for step in range(5):
        {step}
        loss.backward()
        {update}
        optimizer.zero_grad()
        torch_xla.sync()
"""
LLAMA = """
    import functools
    import torch_xla.utils.checkpoint
    from transformers import LlamaConfig, LlamaForCausalLM, MixtralConfig, MixtralForCausalLM
    device = torch_xla.device()
    sizes = dict(vocab_size=16, hidden_size=8, intermediate_size=8, num_hidden_layers=1,
                 num_attention_heads=2, num_key_value_heads=2, attn_implementation="eager")
    model = {model}.to(device).train()
    {setup}
    ids = torch.randint(16, (2, 4)).to(device)
    loss = model(ids, labels=ids, use_cache=False).loss
    loss.backward()
    torch_xla.sync()
    assert model.model.embed_tokens.weight.grad is not None
"""
EXAMPLE = {
    name: (ROOT / "examples" / "crash" / f"{name}.py").read_text().partition("\n")[2]
    for name in ("broken", "fixed")
}


def loop(step="loss = model(x).sum()", model="nn.Linear(4, 4)", **parts):
    usual = {"options": "", "x": "torch.randn(2, 3, 4).to(device)", "update": ""}
    return LOOP.format(step=step, model=model, **(usual | parts))


def crash(name, script, says, change, **more):
    return Case(name, script, "crash", (says,), change, **more)


CASES = [
    crash(
        "example",
        EXAMPLE["broken"],
        "Cast both operands to one dtype",
        {EXAMPLE["broken"]: EXAMPLE["fixed"]},
    ),
    crash(
        "packed-sequence",
        loop(
            "loss = model(nn.utils.rnn.pack_padded_sequence(x, [3, 2], True))[0].data.sum()",
            "nn.LSTM(4, 4, batch_first=True)",
        ),
        "Pass the padded batch",
        {"nn.utils.rnn.pack_padded_sequence(x, [3, 2], True))[0].data": "x)[0]"},
    ),
    crash(
        "checkpoint",
        "\n    import torch.utils.checkpoint, torch_xla.utils.checkpoint"
        + loop(
            "loss = torch.utils.checkpoint.checkpoint(model, model(x), use_reentrant=False).sum()"
        ),
        "torch_xla.utils.checkpoint.checkpoint(..., use_reentrant=True)",
        {"= torch.utils": "= torch_xla.utils", "reentrant=False": "reentrant=True"},
    ),
    crash(
        "transformers-checkpoint",
        LLAMA.format(
            model="LlamaForCausalLM(LlamaConfig(**sizes))",
            setup="model.gradient_checkpointing_enable()",
        ),
        "model._set_gradient_checkpointing(True, functools.partial(",
        {
            "_enable()": "_enable(); model._set_gradient_checkpointing(True, functools.partial("
            "torch_xla.utils.checkpoint.checkpoint, use_reentrant=True))"
        },
        remains=("host-sync",),
    ),
    crash(
        "experts",
        LLAMA.format(model="MixtralForCausalLM(MixtralConfig(**sizes))", setup=""),
        'experts_implementation="batched_mm"',
        {"Config(**sizes": "Config(experts_implementation='batched_mm', **sizes"},
        remains=("host-sync",),
    ),
    crash(
        "fallback-dtype",
        loop("loss = model(x).sum(); counts = torch.histc(x.int(), 4)"),
        ".float()",
        {"x.int()": "x.int().float()"},
        remains=("cpu-fallback",),
    ),
    crash(
        "inference-mode",
        """
        model = nn.Linear(4, 4).to(torch_xla.device())
        with torch.inference_mode():
            result = model(torch.randn(2, 4).to(torch_xla.device()))
        """,
        "torch.no_grad()",
        {"inference_mode": "no_grad"},
    ),
    crash(
        "fused",
        loop(options=", fused=True", update="optimizer.step()"),
        "Drop fused=True",
        {", fused=True": ""},
    ),
    crash(
        "sparse",
        loop(model="nn.Embedding(8, 4, sparse=True)", x="torch.randint(8, (3,)).to(device)"),
        "sparse=False",
        {"sparse=True": "sparse=False"},
    ),
    crash(
        "generator",
        loop(x="torch.randn(2, 4, generator=torch.Generator(device), device=device)"),
        "torch_xla.manual_seed(seed)",
        {"x = ": "torch_xla.manual_seed(1); x = ", "generator=torch.Generator(device), ": ""},
    ),
    crash(
        "dtypes-differ",
        loop(model="nn.Conv1d(3, 2, 1)", x="torch.randn(2, 3, 4).bfloat16().to(device)"),
        "torch.autocast('xla')",
        {"loss = model(x)": "with torch.autocast('xla'): loss = model(x)"},
    ),
    crash(
        "autocast",
        "\n    import torch_xla.amp"
        + loop("with torch_xla.amp.autocast(device): loss = model(x).sum()"),
        "torch.autocast('xla', dtype=torch.bfloat16)",
        {"torch_xla.amp.autocast(device)": "torch.autocast('xla', dtype=torch.bfloat16)"},
    ),
    crash(
        "wrapped-tensor",
        """
        from functorch.compile import aot_function
        def double(x: torch.Tensor) -> torch.Tensor:
            torch_xla._XLAC._get_xla_sharding_spec(x)
            return x * 2
        traced = aot_function(lambda x: double(x) + 1, lambda graph, _: graph)
        result = traced(torch.ones(2).to(torch_xla.device()))
        """,
        "torch.library.custom_op",
        {
            "def double": "@torch.library.custom_op('job::double', mutates_args=())\ndef double",
            "traced =": "double.register_fake(torch.empty_like)\ntraced =",
        },
    ),
    crash(
        "set-data",
        loop(x="torch.randn(2, 4).to(device); model.bias.data = torch.zeros(4)"),
        "tensor.data.copy_(value)",
        {".data = torch.zeros(4)": ".data.copy_(torch.zeros(4))"},
    ),
    crash(
        "numpy", loop() + "    loss.detach().numpy()", ".detach().cpu()", {".nump": ".cpu().nump"}
    ),
    crash(
        "autograd-first",
        "\n    torch.ones(1, requires_grad=True).sum().backward()" + loop(),
        "before any backward pass",
        {"torch.ones(1,": "torch_xla.device(); torch.ones(1,"},
    ),
]

test_cure = applied(CASES)
