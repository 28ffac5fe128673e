"""Cures for torch.compile and JAX. `{name}` is the value that changes."""

from xlalog.analysis.cures import Advice

_PAD = "Pad {name} to one size, or to a few, before the call, and mask the padding."
_WITH_TENSOR_OPS = "Use torch.where or torch.clamp for if, min and max, and index_select to slice."

# The ids that start with `guard-`, `break-` and `jax-` end in a Changed, a BreakCause and a Reason.
CURES = {
    "pad-argument": Advice(_PAD),
    "pad-for-xla": Advice(
        f"{_PAD} dynamic=True does not help: XLA still compiles each size.", tried=True
    ),
    "dynamic-shapes": Advice(
        "Or pass dynamic=True, unless the backend is XLA, which compiles each size."
    ),
    "tensor-argument": Advice(
        f"Pass {{name}} as a tensor on the device. {_WITH_TENSOR_OPS}", tried=True
    ),
    "optimizer-outside": Advice(
        "Call optimizer.step() outside the compiled function, so that a new learning rate is only "
        "data.",
        tried=True,
    ),
    "decide-outside": Advice(
        "Decide what {name} means before the call, and keep it out of the compiled function."
    ),
    "keep-a-tensor": Advice(
        "Keep this value a tensor, so that it needs no graph break and is not compiled into what "
        "follows."
    ),
    "raise-the-limit": Advice(
        "If it takes only a few values, raise torch._dynamo.config.recompile_limit above their "
        "number.",
        tried=True,
    ),
    "guard-size": Advice(
        "Keep {name} at one size: allocate it whole and write into it with index_copy_, as a "
        "static cache does, or mask values in place of selecting them.",
        tried=True,
    ),
    "guard-layout": Advice(
        "Give {name} the same dtype, rank and strides in every call, as .contiguous() and "
        ".to(dtype) do."
    ),
    "guard-value": Advice(
        "Keep {name} in a tensor on the device (in a module, with register_buffer). "
        + _WITH_TENSOR_OPS,
        tried=True,
    ),
    "guard-length": Advice(
        "Keep {name} at one length: pad it, or append to it outside the compiled function."
    ),
    "guard-object": Advice(
        "Make {name} once, before the loop, and use that same object in every call."
    ),
    "guard-mode": Advice("Call the function in the same grad and autocast mode each time."),
    "guard-other": Advice(
        "Keep what this check looks at the same in every call, or use it outside the compiled "
        "function."
    ),
    "break-branch": Advice(
        "Compute both outcomes and choose with torch.where. For a check that only raises or logs, "
        "return the condition as a tensor and test it outside, every N steps.",
        tried=True,
    ),
    "break-read": Advice(
        "Keep the value a tensor. To log it, return it and read it outside, every N steps.",
        tried=True,
    ),
    "break-data-size": Advice(
        "The result's size depends on the data. Keep the full size, and mask with torch.where in "
        "place of selecting.",
        tried=True,
    ),
    "break-print": Advice(
        "Move it out of the compiled function, or put it under "
        "`if not torch.compiler.is_compiling():`.",
        tried=True,
    ),
    "break-requested": Advice("The code asks for this break. Remove it if it is no longer needed."),
    "break-other": Advice(
        "Do this before or after the compiled function and pass the result as a tensor, or write "
        "it with torch ops."
    ),
    "compile-around": Advice(
        "The break is in a library. Compile the parts before and after the call separately."
    ),
    "jax-constant": Advice(
        "Pass the value as an ordinary argument of the jitted function: not in static_argnums or "
        "static_argnames, and not through a closure."
    ),
    "jax-structure": Advice(
        "Keep static arguments and the structure of the inputs the same in every call. For a loop "
        "of varying length, use jax.lax.fori_loop."
    ),
    "jax-unknown": Advice(
        "Call jax.jit once, outside the loop, on a function that is defined once, and keep its "
        "static arguments the same."
    ),
}
