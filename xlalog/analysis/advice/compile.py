"""Cures for torch.compile and JAX. `{name}` is the value that changes."""

from xlalog.model.dynamo import BreakCause, Changed
from xlalog.model.terms import Reason

PAD_INPUT = "Pad {name} to one size, or to a few, before the call, and mask the padding."
DYNAMIC_ON_XLA = "dynamic=True does not help: XLA still compiles each size."
DYNAMIC_ELSEWHERE = "Or pass dynamic=True, unless the backend is XLA, which compiles each size."
_WITH_TENSOR_OPS = "Use torch.where or torch.clamp for if, min and max, and index_select to slice."
PASS_A_TENSOR = f"Pass {{name}} as a tensor on the device. {_WITH_TENSOR_OPS}"
TENSOR_LEARNING_RATE = (
    "Call optimizer.step() outside the compiled function, so that a new learning rate is only data."
)
KEEP_OUT = "Decide what {name} means before the call, and keep it out of the compiled function."
FIX_THE_BREAK = (
    "Keep this value a tensor, so that it needs no graph break and is not baked into what follows."
)
RAISE_THE_LIMIT = (
    "If it takes only a few values, raise torch._dynamo.config.recompile_limit above their number."
)
SETTLED = "Nothing to change unless start-up is too slow: each version is now reused."
IF_IT_GOES_ON = "This is harmless if it stops here."

FOR_CHANGE = {
    Changed.SIZE: "Keep {name} at one size: allocate it whole and write into it with index_copy_, "
    "as a static cache does, or mask values in place of selecting them.",
    Changed.LAYOUT: "Give {name} the same dtype, rank and strides in every call, as .contiguous() "
    "and .to(dtype) do.",
    Changed.VALUE: "Keep {name} in a tensor on the device (in a module, with register_buffer). "
    + _WITH_TENSOR_OPS,
    Changed.LENGTH: "Keep {name} at one length: pad it, or append to it outside the compiled "
    "function.",
    Changed.OBJECT: "Make {name} once, before the loop, and use that same object in every call.",
    Changed.MODE: "Call the function in the same grad and autocast mode each time.",
    Changed.OTHER: "Keep what this check looks at the same in every call, or use it outside the "
    "compiled function.",
}

FOR_BREAK = {
    BreakCause.BRANCH: "Compute both outcomes and choose with torch.where. For a check that only "
    "raises or logs, return the condition as a tensor and test it outside, every N steps.",
    BreakCause.READ: "Keep the value a tensor. To log it, return it and read it outside, every N "
    "steps.",
    BreakCause.DATA_SIZE: "The result's size depends on the data. Keep the full size, and mask "
    "with torch.where in place of selecting.",
    BreakCause.PRINT: "Move it out of the compiled function, or put it under "
    "`if not torch.compiler.is_compiling():`.",
    BreakCause.REQUESTED: "The code asks for this break. Remove it if it is no longer needed.",
    BreakCause.OTHER: "Do this before or after the compiled function and pass the result as a "
    "tensor, or write it with torch ops.",
}
BREAK_IN_LIBRARY = (
    "The break is in a library: choose an option of it that avoids this line, or compile the parts "
    "before and after the call."
)

FOR_JAX = {
    Reason.SHAPE: PAD_INPUT,
    Reason.CONSTANT: "Pass the value as an ordinary argument of the jitted function: not in "
    "static_argnums or static_argnames, and not through a closure.",
    Reason.STRUCTURE: "Keep static arguments and the structure of the inputs the same in every "
    "call. For a loop of varying length, use jax.lax.fori_loop.",
    Reason.UNKNOWN: "Call jax.jit once, outside the loop, on a function that is defined once, and "
    "keep its static arguments the same.",
}
