"""What a path in torch or a launcher is for, and whose file a bare name most likely is."""

from __future__ import annotations

from xlalog.model.paths import TORCH
from xlalog.model.patterns import regex

# Frames of torch and torch_xla that only pass a call on, as `file:function`.
_DISPATCH = regex(
    r"torch/(?:_\w+|overrides|library|autograd|amp/autocast_mode|nn/modules/(?:module|container)"
    r"|optim/optimizer|utils/(?:_\w+|checkpoint)|nn/parallel|fx|jit)[/.]"
    r"|torch_xla(?:_py)?/(?:_(?!patched)\w+|torch_xla|core|utils|debug|distributed/parallel_loader)[/.]"
    r"|.*:(?:wrap\w*|_?\w*_wrapper|inner|decorate_\w+)$"
)
_THIN_FUNCTIONS = ("torch/nn/functional.py", "torch/functional.py")

_LAUNCHERS = regex(
    r"/(?:torch_xla/(?:_internal|experimental)/pjrt|xla_multiprocessing|torch/multiprocessing/spawn"
    r"|multiprocessing/(?:process|spawn|popen_\w+)|concurrent/futures/(?:thread|process)|threading"
    r"|runpy|accelerate/utils/launch|strategies/launchers/\w+|IPython/core/interactiveshell"
    r"|_pytest/python|unittest/case|absl/app)\.py$|^/<frozen runpy>$"
)

# Text IR gives only a file's name. These are the ones that make nodes in torch, torch_xla and
# transformers; a user's file of the same name is recognised if any stack passes through it.
_FRAMEWORK_NAMES = regex(
    r"(?:__init__|_tensor\w*|_ops|_functional|_patched_functions|_contextlib|_foreach_utils|module"
    r"|functional|linear|conv|activation|batchnorm|normalization|dropout|sparse|rnn|flatten|pooling"
    r"|init|parameter|optimizer|sgd|adamw?|adagrad|adadelta|adamax|nadam|radam|rmsprop|clip_grad"
    r"|grad_mode|grad_scaler|decompositions|checkpoint|xla_model|xla_sharding|torch_xla"
    r"|dynamo_bridge|parallel_loader|xla_\w+_parallel|_adafactor|lbfgs|swa_utils|weight_norm"
    r"|spectral_norm|parametrizations|distribution|categorical|\w*normal|bernoulli|dirichlet|kl"
    r"|constraints|independent|transformed_distribution)\.py"
)
# People call their own files this too, so the function must be torch's as well.
_FRAMEWORK_FUNCTIONS = regex(
    r"transformer\.py:_(?:(?:sa|ff|mha)_block|generate_square_subsequent_mask|detect_is_\w+)"
    r"|utils\.py:(?:broadcast_all|logits_to_probs|probs_to_logits|clamp_probs|_standard_normal)"
)
_LIBRARY_NAMES = regex(
    r"(?:modeling_\w+|(?:masking|cache|pytorch|loss|trainer_pt)_utils|activations|\w+_attention"
    r"|stopping_criteria|logits_process|loss_\w+_detection|scheduling_\w+|attention_processor"
    r"|unet_[123]d\w*|einops|_backends)\.py"
)


def is_torch_code(short: str, function: str) -> bool:
    """Whether a line of torch or torch_xla does work of its own, as a module or an optimizer."""
    return short.partition("/")[0] in TORCH and not _DISPATCH.match(f"{short}:{function}")


def is_functional(short: str) -> bool:
    """torch's functions. A module that calls one says more than the function does."""
    return short in _THIN_FUNCTIONS


def is_launcher(path: str) -> bool:
    return bool(_LAUNCHERS.search(f"/{path}"))


def is_common_name(name: str) -> bool:
    """Whether a file of torch's has a name that people give their own files too."""
    return bool(_FRAMEWORK_NAMES.fullmatch(name)) and "_" not in name


def owner_by_name(name: str, function: str) -> str | None:
    """`torch` or `library` for a file name that is well known in one."""
    if _FRAMEWORK_NAMES.fullmatch(name) or _FRAMEWORK_FUNCTIONS.fullmatch(f"{name}:{function}"):
        return "torch"
    return "library" if _LIBRARY_NAMES.fullmatch(name) else None
