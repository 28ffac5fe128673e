"""Cures for wrong numbers. Each changes what the job computes, since that is what is wrong."""

from xlalog.analysis.cures import Advice


def _tried(text: str, changes: str) -> Advice:
    return Advice(text, changes, tried=True)


CURES = {
    "root-at-zero": _tried(
        "Keep what is under the root above 0: `x.clamp_min(1e-12).sqrt()`, or for a norm "
        "`x.square().sum(-1).clamp_min(1e-12).sqrt()`.",
        "only where it was under 1e-12",
    ),
    "log-of-zero": _tried(
        "Keep the argument above 0: `x.clamp_min(1e-12).log()`. If it comes from a softmax or a "
        "sigmoid, use `log_softmax` or `F.logsigmoid` on the logits instead.",
        "only where it was under 1e-12",
    ),
    "division-by-zero": _tried(
        "Keep the divisor from 0. If it is a norm or a count, that is `x / n.clamp_min(1e-12)`. A "
        "`torch.where` after the division mends the value but not its gradient.",
        "only where it was under 1e-12",
    ),
    "overflow-in-exp": _tried(
        "Use `softmax`, `logsumexp` or `F.softplus`, which do not overflow, or else "
        "`x.clamp_max(80).exp()`.",
        "only where the argument was over 80",
    ),
    "all-masked": _tried(
        "A row that is all -inf has no softmax. Mask with `torch.finfo(torch.bfloat16).min` "
        "in place of -inf.",
        "such a row gets equal weights, and the others stay as they are",
    ),
    "mask-times-zero": _tried(
        "0 times infinity is NaN. Apply the mask with `x.masked_fill(mask, value)`, not by "
        "multiplying.",
        "only where they were NaN",
    ),
    "bfloat16-minimum": _tried(
        "float32's minimum rounds to -inf in bfloat16. Use `torch.finfo(torch.bfloat16).min`, "
        "which both types can hold.",
        "only where they were not finite",
    ),
    "no-labels": _tried(
        'The mean over a batch whose labels are all ignored is 0/0. Use `reduction="sum"`, and '
        "divide by `(labels != ignore_index).sum().clamp_min(1)`.",
        "such a batch gets a loss of 0",
    ),
    "bad-batch": _tried(
        "Mend or drop those examples in the dataset, or replace the values before the upload: "
        "`batch.nan_to_num(0, 0, 0)`.",
        "the model then sees 0 there",
    ),
    "id-in-range": _tried(
        "Give the table a row for every id, as `resize_token_embeddings` does after tokens are "
        "added, or keep the ids within 0 to {last}.",
        "each id then gets a row of its own",
    ),
    "label-in-range": _tried(
        "If {label} marks what to leave out, pass `ignore_index={label}`. Otherwise give the model "
        "an output for every class, numbered from 0.",
        "those examples are then left out, or learned",
    ),
    "index-in-range": _tried(
        "Keep the indices within 0 to {last}. The same code raises an error on the CPU, which "
        "helps to find where they come from.",
        "the right elements are then used",
    ),
    "tie-again": _tried(
        "Tie them again after the move, and before the optimizer is made: `{second} = {first}`. "
        "For a Hugging Face model, call `model.tie_weights()`.",
        "they train as one weight, as on a CPU or GPU",
    ),
    "optimizer-after-move": _tried(
        "Make the optimizer after the model is moved to the device.", "those weights then train"
    ),
    "optimizer-last": _tried(
        "Make the optimizer from the model as it is used: after its layers are replaced, and after "
        "it is copied or wrapped.",
        "those weights then train",
    ),
}
