"""The advice for torch's own modules and optimizers."""

from advice_support import Case, applied
from test_advice_recipes import LOSS, training

SGD = "torch.optim.SGD(model.parameters(), lr=0.05)"
CHANGES = "changes the results"


def with_optimizer(call):
    return training(LOSS).replace(SGD, f"torch.optim.{call}")


LBFGS = """
device = torch_xla.device()
model = nn.Linear(8, 1, bias=False).to(device)
optimizer = torch.optim.LBFGS(model.parameters(), lr=0.1, max_iter=1)


def closure():
    optimizer.zero_grad()
    loss = model(x).pow(2).mean()
    loss.backward()
    return loss


for step in range(5):
    x = torch.randn(4, 8).to(device)
    optimizer.step(closure)
    torch_xla.sync()
"""

CASES = [
    Case(
        "asgd",
        with_optimizer("ASGD(model.parameters(), lr=0.05)"),
        "host-sync",
        "capturable",
        {"lr=0.05": "lr=0.05, capturable=True"},
        origin="ASGD(",
    ),
    Case(
        "adafactor",
        with_optimizer("Adafactor(model.parameters(), lr=0.05)"),
        "host-sync",
        "replace-adafactor",
        {"Adafactor": "AdamW"},
        CHANGES,
        origin="Adafactor(",
    ),
    Case(
        "lbfgs",
        LBFGS,
        "host-sync",
        "replace-lbfgs",
        {"LBFGS": "Adam", ", max_iter=1": "", "range(5)": "range(8)"},
        CHANGES,
        origin="LBFGS(",
    ),
    Case(
        "averaged-model",
        training(
            LOSS,
            "averaged.update_parameters(model)",
            setup="averaged = torch.optim.swa_utils.AveragedModel(model, device=device)",
            result="averaged.module.weight",
        ),
        "host-sync",
        "average-count-on-cpu",
        {", device=device": ""},
        origin="AveragedModel(",
    ),
    Case(
        "distribution",
        training(
            "loss = -torch.distributions.Normal(model(x), x[:, :4].exp()).log_prob(x[:, 4:]).mean()"
        ),
        "host-sync",
        "unchecked-distribution",
        {".exp())": ".exp(), validate_args=False)"},
    ),
    Case(
        "option-that-the-user-set",
        training(
            "loss = model(norm(x)).pow(2).mean()",
            setup="norm = nn.BatchNorm1d(8, momentum=None).to(device)",
        ),
        "recompile",
        "fixed-momentum",
        {"momentum=None": "momentum=0.1"},
        "changes the results",
        origin="momentum=None",
    ),
    Case(
        "argument-of-the-call",
        training(
            "loss = model(layers(x[None], mask=mask)).pow(2).mean()",
            setup="""
            layer = nn.TransformerEncoderLayer(8, 1, 8, dropout=0, batch_first=True)
            layers = nn.TransformerEncoder(layer, 1).to(device).requires_grad_(False)
            mask = nn.Transformer.generate_square_subsequent_mask(16).to(device)
            """,
        ),
        "host-sync",
        "say-if-causal",
        {"mask=mask": "mask=mask, is_causal=True"},
    ),
    Case(
        "argument-that-is-read",
        training(
            LOSS,
            "schedule.step(loss)",
            setup="schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)",
        ),
        "host-sync",
        "call-after-sync",
        {"    schedule.step(loss)\n": "", "sync()": "sync()\n    schedule.step(loss)"},
    ),
    Case(
        "read-that-only-checks",
        training("y = model(x)", "loss = F.gaussian_nll_loss(y, x[:, :4], y.exp())"),
        "host-sync",
        "copy-without-check",
        {
            "F.gaussian_nll_loss(y, x[:, :4], y.exp())": "0.5 * "
            "(y + (y - x[:, :4]) ** 2 / y.exp()).mean()"
        },
    ),
    Case(
        "adaptive-pooling",
        training(
            "loss = pool(model(x)[None, None]).pow(2).mean()",
            setup="pool = nn.AdaptiveMaxPool2d(3)",
        ),
        "cpu-fallback",
        "dividing-pool",
        {"Pool2d(3)": "Pool2d(2)"},
        CHANGES,
        origin="AdaptiveMaxPool2d(3)",
    ),
    Case(
        "counter-on-the-device",
        training(
            "loss = model(observer(x)).pow(2).mean()",
            setup="""
            observer = torch.ao.quantization.FakeQuantize()
            observer.disable_observer()
            observer.disable_fake_quant()
            observer.to(device)
            """,
        ),
        "host-sync",
        "counter-on-cpu",
        {
            "observer.to(device)": "m = observer.to(device)\n"
            "m.observer_enabled = m.observer_enabled.cpu()\n"
            "m.fake_quant_enabled = m.fake_quant_enabled.cpu()"
        },
    ),
]

test_advice_cures = applied(CASES)
