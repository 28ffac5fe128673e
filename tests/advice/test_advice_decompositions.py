"""Each op for which torch's decomposition is offered: no fallback, same values, same gradients."""

from advice_support import Case, applied

from xlalog.analysis.cures import fallbacks

CALLS = {
    "_adaptive_avg_pool2d": "F.adaptive_avg_pool2d(x, 3)",
    "_weight_norm_interface": "layer(x)",
    "channel_shuffle": "F.channel_shuffle(x, 2)",
    "col2im": "F.fold(x[0, :, :, 0][None], 3, 2)",
    "grid_sampler_2d": "F.grid_sample(x, x[..., :2], align_corners=False)",
    "huber_loss": "F.huber_loss(x, x.detach().flip(1))",
    "im2col": "F.unfold(x, 3)",
    "linalg_cross": "torch.linalg.cross(x[..., :3], x[..., 1:])",
    "logaddexp": "torch.logaddexp(x, x.mT)",
    "multi_margin_loss": "F.multi_margin_loss(x[0, 0], torch.arange(4).to(device))",
    "nansum": "x.nansum(1)",
    "renorm": "x.renorm(2, 1, 1.0)",
    "sinc": "x.sinc()",
    "upsample_bicubic2d": 'F.interpolate(x, size=7, mode="bicubic")',
    "upsample_linear1d": 'F.interpolate(x[0], size=7, mode="linear")',
    "upsample_nearest1d": "F.interpolate(x[0], size=7)",
    "upsample_nearest3d": "F.interpolate(x[None], size=5)",
}
SCRIPT = """
device = torch_xla.device()
weight = torch.randn(1, 4, 4, 4).to(device).requires_grad_()
layer = nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)).to(device)
for step in range(5):
    x = weight * torch.randn(1, 4, 4, 4).to(device)
    y = CALL
    weight.grad = None
    layer.zero_grad()
    y.sin().sum().backward()
    torch_xla.sync()
result = [y.detach(), weight.grad, *(p.grad for p in layer.parameters() if p.grad is not None)]
"""


def case(op):
    code = fallbacks.registration([op])
    script = SCRIPT.replace("CALL", CALLS[op])
    return Case(op, script, "cpu-fallback", "decompose", {"device = ": f"{code}\ndevice = "})


CASES = [case(op) for op in sorted(fallbacks.DECOMPOSED)]
test_advice_cures = applied(CASES)


def test_a_backward_op_is_cured_only_with_its_forward_op():
    both = ["aten::huber_loss", "aten::huber_loss_backward.out"]
    assert fallbacks.composable([*both, "aten::lgamma"]) == both
    assert fallbacks.composable(both[1:]) == []
