"""What to do about device memory."""

CHECKPOINT = "torch_xla.utils.checkpoint.checkpoint(block, x, use_reentrant=True)"

SMALLER = (
    "Lower the batch size or sequence length, use bfloat16 (which changes results slightly), or "
    f"recompute activations with {CHECKPOINT}."
)
UNKNOWN_PROGRAM = f"{SMALLER} Check too that every step ends in torch_xla.sync()."
ONE_TENSOR = (
    "Make {tensor} smaller: cap the batch size or length that it grows with, compute it in "
    "slices, or shard it."
)
TOO_LARGE = f"One tensor alone is larger than the device. {ONE_TENSOR}"
WEIGHTS = (
    "Weights and optimizer state take most of it, so a smaller batch will not help. Shard them "
    "(SPMD or FSDP), or use bfloat16, which changes results slightly."
)
OUTPUTS = (
    "Most of it is tensors that Python still holds at the sync, which all become outputs. `del` "
    "them first, or evaluate under torch.no_grad()."
)
PADDING = (
    "Padding wastes {waste}. A TPU pads two dimensions to multiples of 8 and 128, so reshape the "
    "largest tensors to fit those. Failing that, lower the batch size or sequence length."
)
FRAGMENTED = (
    "Enough memory is free, but it is fragmented: no contiguous block is large enough. Keep fewer "
    "tensors alive between steps, keep their shapes the same, and make the largest ones first."
)
BY_PHASE = {
    "load": "The program does not fit beside the tensors that are alive. Free those that you no "
    "longer need, or shard the model (SPMD or FSDP).",
    "run": "Live tensors have filled the device. Look for a list that collects tensors every "
    "step, and for a second copy of the model; then lower the batch size.",
}
BY_SPACE = {
    "smem": "A kernel's tables of indexes do not fit in smem. Lower what they grow with: in vLLM, "
    "--max-model-len or --max-num-seqs.",
    "sparsecore": "The embedding lookups do not fit in SparseCore's scratch memory. Lower the "
    "batch size or max_ids_per_partition.",
}
ON_CHIP = "One kernel's working set does not fit in {space}. Use smaller block sizes."

KEPT_TENSORS = (
    "Keep only what you need of it, and off the device: pass it to xm.add_step_closure and store "
    "its .detach().cpu() there. Or keep the last few in a collections.deque(maxlen=N)."
)
KEPT_HISTORY = (
    "A tensor that you keep, such as a running loss, holds its whole autograd history. Keep its "
    ".detach(), or run the loop under torch.no_grad()."
)
