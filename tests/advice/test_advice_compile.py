"""The cures for torch.compile, applied to jobs on the openxla backend."""

from advice_support import Case, applied

LOOP = """
        device = torch_xla.device()
        fast = torch.compile(step, backend="openxla")
        result = []
        for index in range(7):
            result.append({call})
            torch_xla.sync()
        result = [value.detach().cpu() for value in result]
"""
ONES = "fast(torch.full((4,), index + 2.0).to(device))"

CASES = [
    Case(
        "pad-input",
        """
        def step(rows):
            return (rows * 2).sum()
        """
        + LOOP.format(call="fast(torch.ones(2 + index, 4).to(device))"),
        "recompile",
        says="pad-for-xla",
        change={
            "torch.ones(2 + index, 4)": "F.pad(torch.ones(2 + index, 4), (0, 0, 0, 6 - index))"
        },
    ),
    Case(
        "pass-a-tensor",
        """
        def step(x, scale):
            return x * min(scale, 5.0)
        """
        + LOOP.format(call="fast(torch.ones(4).to(device), index + 2.5)"),
        "recompile",
        says="tensor-argument",
        origin="fast(",
        change={
            "index + 2.5": "torch.tensor(index + 2.5).to(device)",
            "min(scale, 5.0)": "torch.clamp(scale, max=5.0)",
        },
    ),
    Case(
        "index-with-a-tensor",
        """
        table = torch.randn(16, 4).to(torch_xla.device())

        def step(x, at):
            return x + table[at:at + 1]
        """
        + LOOP.format(call="fast(torch.ones(4).to(device), index + 2)"),
        "recompile",
        says="tensor-argument",
        change={
            "index + 2": "torch.tensor([index + 2]).to(device)",
            "table[at:at + 1]": "table.index_select(0, at)",
        },
    ),
    Case(
        "counter-in-a-buffer",
        """
        class Warmup(nn.Module):
            def __init__(self):
                super().__init__()
                self.calls = 0

            def forward(self, x):
                self.calls += 1
                return x * self.calls

        step = Warmup().to(torch_xla.device())
        """
        + LOOP.format(call=ONES),
        "recompile",
        says="guard-value",
        change={"self.calls = 0": "self.register_buffer('calls', torch.zeros(()))"},
    ),
    Case(
        "cache-allocated-whole",
        """
        class Memory(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("past", torch.zeros(1, 4))
                self.register_buffer("at", torch.zeros(1, dtype=torch.long))

            def forward(self, x):
                self.past = torch.cat([self.past, x[None]])
                return self.past.sum(0)

        step = Memory().to(torch_xla.device())
        """
        + LOOP.format(call=ONES),
        "recompile",
        says="guard-size",
        change={
            "zeros(1, 4)": "zeros(8, 4)",
            "self.past = torch.cat([self.past, x[None]])": "self.past.index_copy_(0, self.at, "
            "x[None]); self.at += 1",
        },
    ),
    Case(
        "limit-raised",
        """
        torch._dynamo.config.recompile_limit = 2

        def step(x, mode):
            return x + len(mode)
        """
        + LOOP.format(call="fast(torch.ones(4).to(device), ['ab', 'abc', 'abcd'][index % 3])"),
        "recompile",
        says="raise-the-limit",
        change={"recompile_limit = 2": "recompile_limit = 4"},
    ),
    Case(
        "optimizer-outside",
        """
        weight = torch.ones(4).to(torch_xla.device()).requires_grad_()
        optimizer = torch.optim.SGD([weight], lr=0.1)

        def step(x):
            loss = (weight * x).sin().sum()
            loss.backward()
            optimizer.step()  # inside
            return loss

        def train(x, rate):
            optimizer.param_groups[0]["lr"] = rate
            optimizer.zero_grad()
            loss = fast(x)
            pass  # outside
            return loss
        """
        + LOOP.format(call="train(torch.ones(4).to(device), 0.1 / (index + 1))"),
        "recompile",
        says="optimizer-outside",
        change={"optimizer.step()  # inside": "pass", "pass  # outside": "optimizer.step()"},
    ),
    Case(
        "branch-with-where",
        """
        def step(x):
            x = x.sin()
            if x.sum() > 0: x = x * 2
            return x.cos()
        """
        + LOOP.format(call=ONES),
        "graph-break",
        says="break-branch",
        change={"if x.sum() > 0: x = x * 2": "x = torch.where(x.sum() > 0, x * 2, x)"},
    ),
    Case(
        "value-kept-a-tensor",
        """
        def step(x):
            x = x.exp()
            total = x.sum().item()
            return x / total
        """
        + LOOP.format(call=ONES),
        "graph-break",
        says="break-read",
        change={".item()": ""},
    ),
    Case(
        "mask-not-select",
        """
        def step(x):
            x = x * torch.arange(4, device=x.device)
            return x[x > 5].sum()
        """
        + LOOP.format(call=ONES),
        "graph-break",
        says="break-data-size",
        change={"x[x > 5]": "torch.where(x > 5, x, 0)"},
    ),
    Case(
        "print-unless-compiling",
        """
        def step(x):
            x = x.sin()
            print("halfway")
            return x.cos()
        """
        + LOOP.format(call=ONES),
        "graph-break",
        says="break-print",
        change={'print("halfway")': 'if not torch.compiler.is_compiling(): print("halfway")'},
    ),
]

test_cure = applied(CASES)
