"""What notes say, and findings that no line of a library explains."""

CAPTURE = "To find the line, run the job with `xlalog capture train.py`."
USUAL_CAUSE = f"The usual cause is a shape that changes from step to step. {CAPTURE}"
LOOK_FOR_READS = f"Look for .item(), .cpu(), print() or an `if` on a tensor. {CAPTURE}"
SETTLED = "Nothing to change unless start-up is too slow: each is compiled once and then reused."
SINGLE = "A single compilation is only a pause. If more follow, this is the line to change."
SWEEP = (
    "Each is compiled once. To have one graph, work on all the tensors first, and then sync or "
    "read once: `torch.stack(values).tolist()`."
)
EVICTED = (
    "The compile cache is too small for the graphs in use. Set XLA_COMPILATION_CACHE_SIZE to at "
    "least {graphs}, or give the job fewer distinct graphs."
)
RARE_READS = "These reads hold up few steps, or none, so they cost little."
READ_AFTER_SYNC = "If that wait matters, read the value only every N steps."
SLOW_COMPILE = (
    "Make the graph smaller: call torch_xla.sync() inside long Python loops. "
    "torch_xla.runtime.initialize_cache(folder) saves programs for the next run, but on TPUs it "
    "is reported to fail to load them, in 2.9 too (pytorch/xla#9094)."
)
