"""What to do about device memory."""

from xlalog.analysis.cures import Advice

CURES = {
    "checkpoint": Advice(
        "Recompute activations in the backward pass, with "
        "torch_xla.utils.checkpoint.checkpoint(block, x, use_reentrant=True), where x requires "
        "grad and the block has no BatchNorm.",
        tried=True,
    ),
    "smaller-batch": Advice(
        "Lower the batch size or sequence length.", "each step sees less data", tried=True
    ),
    "bfloat16": Advice("Or use bfloat16.", "every number keeps fewer digits"),
    "sync-every-step": Advice("Check too that every step ends in torch_xla.sync()."),
    "smaller-tensor": Advice(
        "Make {tensor} smaller: compute it in slices, or shard it. Capping the batch size or "
        "length that it grows with works too, but the model then sees other data.",
        tried=True,
    ),
    "shard-weights": Advice(
        "Weights and optimizer state take most of it, so a smaller batch will not help. Shard them "
        "(SPMD or FSDP).",
        tried=True,
    ),
    "drop-outputs": Advice(
        "Most of it is tensors that Python still holds at the sync, which all become outputs. "
        "`del` them first, or evaluate under torch.no_grad().",
        tried=True,
    ),
    "fit-the-tiles": Advice(
        "Padding wastes {waste}. A TPU pads two dimensions to multiples of 8 and 128, so reshape "
        "the largest tensors to fit those."
    ),
    "defragment": Advice(
        "Enough memory is free, but it is fragmented: no contiguous block is large enough. Keep "
        "fewer tensors alive between steps, keep their shapes the same, and make the largest ones "
        "first."
    ),
    "free-tensors": Advice(
        "The program does not fit beside the tensors that are alive. Free those that you no longer "
        "need, or shard the model (SPMD or FSDP)."
    ),
    "find-kept-tensors": Advice(
        "Live tensors have filled the device. Look for a list that collects tensors every step, "
        "and for a second copy of the model."
    ),
    "smaller-index-tables": Advice(
        "A kernel's tables of indexes do not fit in the TPU's scalar memory. Lower what they grow "
        "with: in vLLM, --max-model-len or --max-num-seqs."
    ),
    "fewer-lookups": Advice(
        "The embedding lookups do not fit in SparseCore's scratch memory. Lower the batch size or "
        "max_ids_per_partition.",
        "a step sees less data, and ids past the limit may be dropped",
    ),
    "smaller-blocks": Advice(
        "One kernel's working set does not fit in {space}. Use smaller block sizes."
    ),
    "keep-on-the-host": Advice(
        "Keep only what you need of it, and off the device: pass it to xm.add_step_closure and "
        "store its .detach().cpu() there. If only the last few matter, keep those in a "
        "collections.deque(maxlen=N).",
        tried=True,
    ),
    "detach-what-is-kept": Advice(
        "A tensor that you keep, such as a running loss, holds its whole autograd history. Unless "
        "you call backward() on it later, keep its .detach(), or run an evaluation loop under "
        "torch.no_grad().",
        tried=True,
    ),
}
