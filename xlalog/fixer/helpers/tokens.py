"""transformers' `generate()`, with one fixed graph for each new token."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from typing import Any

import torch_xla

from xlalog.fixer.helpers.common import map_tensors


def token_by_token(generate: Any) -> Callable[..., Any]:
    """`model.generate`, with a static cache, a sync for each token, and its lists on the host.

    The tokens so far, the stop flags and the logits processors all change size or are read, so
    they stay on the CPU. Sampling therefore draws from the CPU's generator.
    """

    @wraps(generate)
    def call(*args: Any, **kwargs: Any) -> Any:
        model: Any = getattr(generate, "__self__", None)
        model = getattr(model, "get_base_model", lambda: model)()  # Inside a PEFT wrapper.
        own_cache = any(kwargs.get(key) is not None for key in ("cache", "past_key_values"))
        if own_cache or not hasattr(model, "generation_config") or model.device.type != "xla":
            return generate(*args, **kwargs)

        def upload(tree: Any) -> Any:
            return map_tensors(lambda tensor: tensor.to(model.device), tree)

        args, kwargs = map_tensors(lambda tensor: tensor.cpu(), (args, kwargs))
        options = {"cache_implementation": "static", "disable_compile": True, **kwargs}
        parts = [model, model.get_encoder()] if model.config.is_encoder_decoder else [model]
        with ExitStack() as hooks:
            for part in parts:
                hook = part.register_forward_pre_hook(
                    lambda _, *given: upload(given), with_kwargs=True
                )
                hooks.enter_context(hook)
            hooks.enter_context(model.register_forward_hook(end_token))
            return upload(generate(*args, **options))

    return call


def end_token(model: Any, args: Any, output: Any) -> None:
    torch_xla.sync()
    output.logits = output.logits.cpu()
