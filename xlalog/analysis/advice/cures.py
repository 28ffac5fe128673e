"""Cures for well-known lines of libraries. tests/advice applies each one to a real job."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from xlalog.model.terms import Kind


class Cure(NamedTuple):
    """`where` matches the start of a library frame, written `file:function Class`.

    The line to change is the one that sets `option`, or else the first to match one of `lines`.
    With `kinds`, the cure holds for those kinds of finding only.
    """

    where: str
    text: str
    option: str | None = None
    lines: tuple[str, ...] = ()
    kinds: tuple[Kind, ...] = ()


_READS = (Kind.HOST_SYNC,)
_MODEL_BUILT = (
    r"\b(?:\w+For\w+|\w*Model)\.from_pretrained\(",
    r"\b(?!Lora)\w+Config(?:\.from_\w+)?\(",
)
_ARGUMENTS_BUILT = (r"\w*Training\w*(?:Arguments|Config)\(",)

# The first that matches any frame of the stack is given, so an outer cause precedes its effects.
CURES = (
    Cure(
        r"transformers/generation/utils\.py:(?:generate|_sample|_beam_search|_has_unfinished)",
        "generate() reads a stop flag and grows its cache at every token, which XLA cannot reuse. "
        "Decode in a loop of your own over fixed-size tensors: a StaticCache, the position as a "
        "tensor on the device, and torch_xla.sync() after each token.",
    ),
    Cure(
        r"transformers/masking_utils\.py:_ignore_bidirectional_mask",
        "transformers reads this mask to see whether it hides anything. It is an encoder's, so you "
        "can pass it ready to use: torch.where(mask[:, None, None, :].bool(), 0.0, -1e9), in the "
        "model's dtype. Never give such a mask to a decoder, which would stop being causal. Check "
        "that the loss stays the same: a head that uses the mask too needs it as it was.",
        kinds=_READS,
    ),
    Cure(
        r"transformers/(?:masking_utils\.py:_ignore_causal|modeling_attn_mask_utils\.py:\w+_sdpa)",
        "transformers reads the attention mask to see whether SDPA can do without it. Build the "
        'model with attn_implementation="eager", which masks the same positions without looking.',
        "attn_implementation",
        _MODEL_BUILT,
        _READS,
    ),
    Cure(
        r"transformers/masking_utils\.py:find_packed_sequence_indices",
        "With neither a mask nor a cache, transformers reads the positions to look for packed "
        "sequences. If you pack none, pass an attention_mask of ones, and build the model with "
        'attn_implementation="eager" so that the mask is not read either.',
        kinds=_READS,
    ),
    Cure(
        r"transformers/models/\w+/modeling_\w+\.py:forward \w+Experts$",
        "Each expert runs on the tokens routed to it, whose number changes. Build the model with "
        'experts_implementation="batched_mm", which has fixed sizes but takes more memory.',
        "experts_implementation",
        _MODEL_BUILT,
    ),
    Cure(
        r"transformers/trainer\.py:_maybe_log",
        "Each log entry reads the loss. Raise logging_steps in TrainingArguments.",
        "logging_steps",
        _ARGUMENTS_BUILT,
        _READS,
    ),
    Cure(
        r"transformers/trainer_pt_utils\.py:(?:torch_pad_and_concatenate|nested_concat)",
        "The Trainer joins predictions into a tensor that grows with each evaluation batch. Set "
        "eval_do_concat_batches=False in TrainingArguments. Predictions then come as a list.",
        "eval_do_concat_batches",
        _ARGUMENTS_BUILT,
    ),
    Cure(
        r"diffusers/schedulers/scheduling_(?:ddim|ddpm|pndm|lcm)\.py:"
        r"(?:step|_get_variance|previous_time)",
        "The scheduler looks up its tables by the timestep, which it has to read. Keep the "
        "timesteps on the CPU: call set_timesteps() without device=, and give the model "
        "t.to(device).",
        None,
        (r"\.set_timesteps\(",),
    ),
    Cure(
        r"(?:pytorch_)?lightning\S*/(?:logger_connector/result|progress/\w+|apply_func)\.py:"
        r"(?:metrics|get_metrics|convert_tensors_to_scalars|to_item)",
        "Lightning turns logged tensors into numbers. In self.log(), pass on_step=False, "
        "on_epoch=True, which logs a mean for each epoch.",
        None,
        (r"self\.log(?:_dict)?\(",),
        _READS,
    ),
    Cure(
        r"torch/optim/_adafactor\.py:_(?:single|multi)_tensor",
        "torch's Adafactor reads two norms for each parameter, and has no option to stop that. Use "
        "another optimizer, such as AdamW, which changes the results and takes more memory.",
        None,
        (r"\bAdafactor\(",),
    ),
    Cure(
        r"torch/optim/lbfgs\.py:step",
        "LBFGS steers by values that it reads, and its history grows with every step. No option "
        "stops that. Use another optimizer, such as Adam, which changes the results.",
        None,
        (r"\bLBFGS\(",),
    ),
    Cure(
        r"torch/optim/asgd\.py:_(?:single|multi)_tensor",
        "ASGD reads its step count and rates. Pass capturable=True to keep them on the device.",
        "capturable",
        (r"\bASGD\(",),
        _READS,
    ),
    Cure(
        r"torch/optim/swa_utils\.py:update_parameters",
        "AveragedModel reads its counter n_averaged. Keep that on the CPU: build it from a model "
        "that is already on the device, without device= and without .to(device).",
        None,
        (r"\bAveragedModel\(",),
        _READS,
    ),
    Cure(
        r"torch/distributions/distribution\.py:(?:__init__|_validate_sample)",
        "torch.distributions checks its arguments by reading them. Pass validate_args=False.",
        kinds=_READS,
    ),
    Cure(
        r"torchmetrics/aggregation\.py:_cast_and_nan_check_input",
        'The metric reads each value to look for NaN. Build it with nan_strategy="disable". A NaN '
        "then reaches the result.",
        "nan_strategy",
        (r"\b(?:Running)?(?:Mean|Sum|Max|Min|Cat)(?:Metric)?\(",),
    ),
    Cure(
        r"torchvision/models/detection/(?:_utils|retinanet|roi_heads|rpn|ssd|fcos)\.py:"
        r"(?:__call__|compute_loss|set_low_quality\w+|assign_targets\w+|\w+_loss|select_\w+)",
        "torchvision's detection losses pick anchors with boolean masks, so their sizes depend on "
        "the data, and no option changes that. It takes a loss of your own, computed for all "
        "anchors and multiplied by the mask.",
    ),
)


def cure_for(kind: str, frames: Sequence[str]) -> Cure | None:
    """The cure for a stack of frames written as `Cure.where` has them."""
    for cure in CURES:
        for frame in frames:
            if (not cure.kinds or kind in cure.kinds) and re.match(cure.where, frame):
                return cure
    return None
