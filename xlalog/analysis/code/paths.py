"""Tells the user's code from everything else. Paths are text: the files are on another machine."""

from __future__ import annotations

import re

_INSTALLED = re.compile(r".*/(?:site-packages|dist-packages|[^/]+\.egg)/")
_STANDARD = re.compile(
    r"(?:^|/)(?:lib(?:64)?/(?:python|pypy)[23]\.\d+t?|(?:[Pp]ython[\d.\-]*|\w*conda\d?|envs/[^/]+)/Lib)/"
)
_GENERATED = re.compile(r"<(?!ipython-input-|stdin>|python-input-|cell )|.*/torchinductor_")
_STUB = re.compile(r"(?:^|/)(?:bin/[^/.]+|Scripts/[^/]+\.exe/__main__\.py)$")

# A folder called torch is often the user's own, so a checkout is known by what is inside it.
_CHECKOUT = re.compile(
    r"(?:^|/)(?=torch/(?:_\w+|nn|optim|autograd|utils|distributed|distributions|fx|jit|amp|cuda|"
    r"multiprocessing|profiler|export|ao|testing|functional|serialization|overrides|tensor|library)"
    r"(?:/|\.py$)|torch_xla/(?:_\w+|core|distributed|debug|experimental|amp|utils|test|runtime|"
    r"torch_xla|torchax|stablehlo|xla_model)(?:/|\.py$)|torch_xla_py/)"
)
# The same goes for the libraries whose repositories people clone and run from.
_LIBRARY_CHECKOUT = re.compile(
    r"(?:^|/)src/(?=(?:transformers|diffusers|accelerate|peft|lightning|torchmetrics)/)"
    r"|(?:^|/)(?=(?:timm|torchvision)/(?:models|layers|data|ops|optim|transforms)/"
    r"|transformers/(?:models/\w+/modeling_|generation/utils|masking_utils)"
    r"|diffusers/(?:pipelines/\w+/pipeline_|schedulers/scheduling_)|transformers_modules/)"
)

FRAMEWORK = frozenset({"torch", "torch_xla", "torch_xla_py"})
WRAPPERS = frozenset(
    {"typing_extensions.py", "wrapt", "decorator.py", "six.py", "absl", "lightning_utilities"}
)

# Frames of torch and torch_xla that only pass a call on, as `file:function`.
_DISPATCH = re.compile(
    r"torch/(?:_\w+|overrides|library|autograd|amp/autocast_mode|nn/modules/(?:module|container)"
    r"|optim/optimizer|utils/(?:_\w+|checkpoint)|nn/parallel|fx|jit)[/.]"
    r"|torch_xla(?:_py)?/(?:_(?!patched)\w+|torch_xla|core|utils|debug|distributed/parallel_loader)[/.]"
    r"|.*:(?:wrap\w*|_?\w*_wrapper|inner|decorate_\w+)$"
)
_THIN_FUNCTIONS = ("torch/nn/functional.py", "torch/functional.py")

_LAUNCHERS = re.compile(
    r"/(?:torch_xla/(?:_internal|experimental)/pjrt|xla_multiprocessing|torch/multiprocessing/spawn"
    r"|multiprocessing/(?:process|spawn|popen_\w+)|concurrent/futures/(?:thread|process)|threading"
    r"|runpy|accelerate/utils/launch|strategies/launchers/\w+|IPython/core/interactiveshell"
    r"|_pytest/python|unittest/case|absl/app)\.py$|^/<frozen runpy>$"
)

# Text IR gives only a file's name. These are the ones that make nodes in torch, torch_xla and
# transformers; a user's file of the same name is recognised if any stack passes through it.
_FRAMEWORK_NAMES = re.compile(
    r"(?:__init__|_tensor\w*|_ops|_functional|_patched_functions|_contextlib|_foreach_utils|module"
    r"|functional|linear|conv|activation|batchnorm|normalization|dropout|sparse|rnn|flatten|pooling"
    r"|init|parameter|optimizer|sgd|adamw?|adagrad|adadelta|adamax|nadam|radam|rmsprop|clip_grad"
    r"|grad_mode|grad_scaler|decompositions|checkpoint|xla_model|xla_sharding|torch_xla"
    r"|dynamo_bridge|parallel_loader|xla_\w+_parallel|_adafactor|lbfgs|swa_utils|weight_norm"
    r"|spectral_norm|parametrizations|distribution|categorical|\w*normal|bernoulli|dirichlet|kl"
    r"|constraints|independent|transformed_distribution)\.py"
)
# People call their own files this too, so the function must be torch's as well.
_FRAMEWORK_FUNCTIONS = re.compile(
    r"transformer\.py:_(?:(?:sa|ff|mha)_block|generate_square_subsequent_mask|detect_is_\w+)"
    r"|utils\.py:(?:broadcast_all|logits_to_probs|probs_to_logits|clamp_probs|_standard_normal)"
)
_LIBRARY_NAMES = re.compile(
    r"(?:modeling_\w+|(?:masking|cache|pytorch|loss|trainer_pt)_utils|activations|\w+_attention"
    r"|stopping_criteria|logits_process|loss_\w+_detection|scheduling_\w+|attention_processor"
    r"|unet_[123]d\w*|einops|_backends)\.py"
)


def normal(path: str) -> str:
    return path.replace("\\", "/")


def package_path(path: str, prefixes: tuple[str, ...] = ()) -> str | None:
    """A third-party file's path from its package on: `transformers/masking_utils.py`."""
    if found := _INSTALLED.match(f"/{path}"):
        return path[found.end() - 1 :]
    if found := _CHECKOUT.search(path) or _LIBRARY_CHECKOUT.search(path):
        return path[found.end() :]
    return None if _STANDARD.search(path) else _below(path, prefixes)


def _below(path: str, prefixes: tuple[str, ...]) -> str | None:
    inside = [prefix for prefix in prefixes if path.startswith(prefix.rstrip("/") + "/")]
    return path[len(max(inside, key=len).rstrip("/")) + 1 :] if inside else None


def is_machinery(path: str) -> bool:
    """The standard library, generated code and console-script stubs."""
    return bool(_STANDARD.search(path) or _GENERATED.match(path) or _STUB.search(path))


def is_torch_code(short: str, function: str) -> bool:
    """Whether a line of torch or torch_xla does work of its own, as a module or an optimizer."""
    return short.partition("/")[0] in FRAMEWORK and not _DISPATCH.match(f"{short}:{function}")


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
