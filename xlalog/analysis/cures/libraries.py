"""Cures for lines of libraries. tests/advice applies each known one to a real job."""

import re
from typing import NamedTuple

from xlalog.analysis.cures import Advice


class Known(NamedTuple):
    """`where` matches from the start of a library frame, written `file:function Class`.

    A stack's frames are on lines of their own, innermost first. The line to change is the one that
    sets `option`, or else the first call that matches one of `built`. `value` is the option's new
    value, as Python. `only_reads` keeps the cure to values that are read there.
    """

    where: str
    text: str
    changes: str = ""
    option: str | None = None
    value: str | None = None
    built: tuple[str, ...] = ()
    only_reads: bool = False

    def is_to_blame(self, value: object, callee: str | None) -> bool:
        """Whether a setting of the option is one to change, and not another class's."""
        is_foreign = callee and callee[0].isupper() and self.built
        if is_foreign and not any(re.fullmatch(one, callee or "") for one in self.built):
            return False
        return value is None if self.option == "momentum" else repr(value) != self.value


_MODEL = (r"(?!Lora)\w+Config", r"\w+For\w+|\w*Model")
_ARGUMENTS = (r"\w*Training\w*(?:Arguments|Config)",)
_OTHER_UPDATES = "it updates the weights in another way"

# The first that matches any frame of the stack is given, so an outer cause precedes its effects.
KNOWN = {
    "static-generate": Known(
        r"transformers/generation/utils\.py:(?:generate|_sample|_beam_search|_has_unfinished)",
        "generate() reads a stop flag and grows its cache at every token, which XLA cannot reuse. "
        'Leave the prompt on the CPU, pass cache_implementation="static" for a StaticCache, and in '
        "a forward hook on the model call torch_xla.sync() and move the logits to the CPU. "
        "`xlalog fix` writes that for you. Greedy and beam search give the same tokens; sampling "
        "draws other random numbers.",
    ),
    "ready-encoder-mask": Known(
        r"transformers/masking_utils\.py:_ignore_bidirectional_mask",
        "transformers reads this mask to see whether it hides anything. It is an encoder's, so you "
        "can pass it ready to use: torch.where(mask[:, None, None, :].bool(), 0.0, -1e9), in the "
        "model's dtype. Never give such a mask to a decoder, which would stop being causal. Check "
        "that the loss stays the same: a head that uses the mask too needs it as it was.",
        only_reads=True,
    ),
    "eager-attention": Known(
        r"transformers/(?:masking_utils\.py:_ignore_causal|modeling_attn_mask_utils\.py:\w+_sdpa)",
        "transformers reads the causal mask to see whether SDPA can do without it. Build the "
        'model with attn_implementation="eager", which masks the same positions without looking.',
        option="attn_implementation",
        value='"eager"',
        built=_MODEL,
        only_reads=True,
    ),
    "mask-of-ones": Known(
        r"transformers/masking_utils\.py:find_packed_sequence_indices",
        "With neither a mask nor a cache, transformers reads the positions to look for packed "
        "sequences. If you pack none, pass an attention_mask of ones, and build the model with "
        'attn_implementation="eager" so that the mask is not read either.',
        only_reads=True,
    ),
    "batched-experts": Known(
        r"transformers/models/\w+/modeling_\w+\.py:forward \w+Experts$",
        "Each expert runs on the tokens routed to it, whose number changes. Build the model with "
        'experts_implementation="batched_mm", which has fixed sizes but takes more memory.',
        option="experts_implementation",
        value='"batched_mm"',
        built=_MODEL,
    ),
    "log-less-often": Known(
        r"transformers/trainer\.py:_maybe_log",
        "Each log entry reads the loss. Raise logging_steps in TrainingArguments.",
        option="logging_steps",
        built=_ARGUMENTS,
        only_reads=True,
    ),
    "predictions-in-a-list": Known(
        r"transformers/trainer_pt_utils\.py:(?:torch_pad_and_concatenate|nested_concat)",
        "The Trainer joins predictions into a tensor that grows with each evaluation batch. Set "
        "eval_do_concat_batches=False in TrainingArguments.",
        "the same predictions come as a list of batches",
        "eval_do_concat_batches",
        "False",
        _ARGUMENTS,
    ),
    "timesteps-on-cpu": Known(
        r"diffusers/schedulers/scheduling_(?:ddim|ddpm|pndm|lcm)\.py:"
        r"(?:step|_get_variance|previous_time)",
        "The scheduler looks up its tables by the timestep, which it has to read. Keep the "
        "timesteps on the CPU: call set_timesteps() without device=, and give the model "
        "t.to(device).",
        built=("set_timesteps",),
    ),
    "log-each-epoch": Known(
        r"(?:pytorch_)?lightning\S*/(?:logger_connector/result|progress/\w+|apply_func)\.py:"
        r"(?:metrics|get_metrics|convert_tensors_to_scalars|to_item)",
        "Lightning turns logged tensors into numbers. In self.log(), pass on_step=False, "
        "on_epoch=True, which logs a mean for each epoch.",
        built=(r"log_dict", r"self\.log"),
        only_reads=True,
    ),
    "replace-adafactor": Known(
        r"torch/optim/_adafactor\.py:_(?:single|multi)_tensor",
        "torch's Adafactor reads two norms for each parameter, and has no option to stop that. "
        "Another optimizer, such as AdamW, reads nothing but takes more memory.",
        _OTHER_UPDATES,
        built=("Adafactor",),
    ),
    "replace-lbfgs": Known(
        r"torch/optim/lbfgs\.py:step",
        "LBFGS steers by values that it reads, and its history grows with every step. No option "
        "stops that. Another optimizer, such as Adam, does neither.",
        _OTHER_UPDATES,
        built=("LBFGS",),
    ),
    "capturable": Known(
        r"torch/optim/asgd\.py:_(?:single|multi)_tensor",
        "ASGD reads its step count and rates. Pass capturable=True to keep them on the device.",
        option="capturable",
        value="True",
        built=("ASGD",),
        only_reads=True,
    ),
    "average-count-on-cpu": Known(
        r"torch/optim/swa_utils\.py:update_parameters",
        "AveragedModel reads its counter n_averaged. Keep that on the CPU: build it from a model "
        "that is already on the device, without device= and without .to(device).",
        built=("AveragedModel",),
        only_reads=True,
    ),
    "fixed-momentum": Known(
        r"torch/nn/modules/batchnorm\.py:forward",
        "With momentum=None, BatchNorm reads how many batches it has seen, and weighs each by "
        "another number. A fixed value, such as momentum=0.1, stops both.",
        "the running statistics favour recent batches, which shows in evaluation",
        "momentum",
        "0.1",
        (r"\w*BatchNorm\w*",),
        only_reads=True,
    ),
    "say-if-causal": Known(
        r"torch/nn/modules/transformer\.py:_detect_is_causal_mask",
        "torch reads the mask to see whether it is causal. Tell it, in this call: is_causal=True "
        "(tgt_is_causal for a decoder) if it is, and False if it is not.",
        only_reads=True,
    ),
    "unchecked-distribution": Known(
        r"torch/distributions/distribution\.py:(?:__init__|_validate_sample)",
        "torch.distributions checks its arguments by reading them. Pass validate_args=False.",
        only_reads=True,
    ),
    "no-nan-check": Known(
        r"torchmetrics/aggregation\.py:_cast_and_nan_check_input",
        'The metric reads each value to look for NaN, unless it has nan_strategy="disable".',
        "a NaN is no longer left out of the metric",
        "nan_strategy",
        '"disable"',
        (r"(?:Running)?(?:Mean|Sum|Max|Min|Cat)(?:Metric)?",),
    ),
    "cached-graph": Known(
        r"torch_geometric/\S+:gcn_norm.*\n.* GCNConv$",
        "GCNConv normalises the graph again in every call. If every call gets the same edge_index "
        "and weights, build each GCNConv with cached=True.",
        "only if a later call gets another graph, which is silently replaced by the first",
        "cached",
        "True",
        ("GCNConv",),
    ),
    "no-prefetcher": Known(
        r"timm/data/loader\.py:__iter__",
        "timm's prefetcher normalises and erases (re_prob) on the device. Give create_loader "
        "use_prefetcher=False, so that it does both on the CPU, and move each batch yourself.",
        "other random boxes are erased, by the same rule",
        "use_prefetcher",
        "False",
        ("create_loader",),
    ),
    "own-detection-loss": Known(
        r"torchvision/models/detection/(?:_utils|retinanet|roi_heads|rpn|ssd|fcos)\.py:"
        r"(?:__call__|compute_loss|set_low_quality\w+|assign_targets\w+|\w+_loss|select_\w+)",
        "torchvision's detection losses pick anchors with boolean masks, so their sizes depend on "
        "the data, and no option changes that. It takes a loss of your own, computed for all "
        "anchors and multiplied by the mask.",
    ),
}

CURES = {
    **{id: Advice(row.text, row.changes, id != "own-detection-loss") for id, row in KNOWN.items()},
    "no-layerdrop": Advice(
        "{subject} skips layers at random, and each number of layers is another graph. With "
        "{option}=0.0 there is one.",
        "no layer is ever skipped, so the model trains without that regulariser",
        tried=True,
    ),
    "static-cache": Advice(
        "The key-value cache grows by torch.cat at every token. Pass a StaticCache, which has its "
        "full size from the start and is written with index_copy, and keep the position a tensor "
        "on the device.",
        tried=True,
    ),
    "pad-to-multiple": Advice(
        "Give {collator} pad_to_multiple_of=, large enough to leave only a few lengths. The model "
        "must mask the padding, as it does if given the attention_mask.",
        tried=True,
    ),
    "counter-on-cpu": Advice(
        "What it reads is its own `{name}`, which moved to the device with it. After .to(device), "
        "put that back on the CPU in each {subject}: `m.{name} = m.{name}.cpu()`.",
        tried=True,
    ),
    "call-after-sync": Advice(
        "What it reads is the `{name}` that you give it. Make this call after torch_xla.sync().",
        tried=True,
    ),
    "copy-without-check": Advice(
        "The read only checks the input, so a copy of {function}() without it computes the same.",
        tried=True,
    ),
    "own-loss": Advice(
        "That is for its loss. Leave `{name}` out of the call, and compute the loss yourself from "
        "what it returns.",
        tried=True,
    ),
    "metric-on-cpu": Advice(
        "Keep the metric on the CPU, and update it with CPU copies in xm.add_step_closure.",
        tried=True,
    ),
    "metric-after-step": Advice(
        "If the step does not need the result, compute it on CPU copies in xm.add_step_closure.",
        tried=True,
    ),
    "transform-on-cpu": Advice(
        "If it needs only the batch, call it on the CPU, before .to(device).", tried=True
    ),
    "loader-on-cpu": Advice(
        "Have it give batches on the CPU, and move each to the device yourself, in the loop."
    ),
    "another-optimizer": Advice(
        "Another optimizer, such as AdamW, does not.", _OTHER_UPDATES, tried=True
    ),
    "another-value": Advice("Set {option}={value}.", "nobody knows how, until it is tried"),
}
