"""Cures for reads and recompiles in code that the user can rewrite."""

from xlalog.analysis.cures import Advice

_FLAG = "torch.tensor([flag]).to(device)"

CURES = {
    "add-sync": Advice("Call torch_xla.sync() at the end of every step.", tried=True),
    "sync-in-the-loop": Advice(
        "The job syncs, but not between these reads. Call torch_xla.sync() inside the loop that "
        "reads."
    ),
    "read-after-sync": Advice(
        "Keep the tensor on the device, with .detach(), and read it later: after the step's "
        "torch_xla.sync(), in xm.add_step_closure, or every N steps. If you need the value at "
        "once, call torch_xla.sync() between computing it and reading it.",
        tried=True,
    ),
    "sync-before-reads": Advice(
        "Compute all the values first, and call torch_xla.sync() once, before the read at {line}. "
        "With that sync in place, you can also keep them with .detach() and read them after the "
        "loop.",
        tried=True,
    ),
    "read-after-loop": Advice(
        "Keep the tensor on the device, with .detach(), end each turn with torch_xla.sync(), and "
        "read after the loop. Without that sync all the turns become one huge graph. If the next "
        "turn needs the value, the wait cannot be saved: a sync just before the read only marks it "
        "as meant.",
        tried=True,
    ),
    "sync-each-turn": Advice(
        "End each turn with torch_xla.sync() too, or all the turns become one huge graph."
    ),
    "keep-a-total": Advice(
        "Let `{total}` be a tensor on the device, and read it once, after the loop.", tried=True
    ),
    "choose-with-where": Advice(
        "A Python `if` needs the tensor's value. If it only chooses between tensors, compute both "
        "and choose with torch.where.",
        tried=True,
    ),
    "test-after-sync": Advice(
        "A test that only checks or logs can wait: make it after torch_xla.sync(), and if you can, "
        "only every N steps.",
        tried=True,
    ),
    "use-a-tensor-op": Advice(
        "Something on this line needs a tensor's value in Python: an index, a size, or an "
        "argument of max(), min() or range(). Use a tensor op for it, such as index_select or "
        "clamp, or keep that value on the CPU.",
        tried=True,
    ),
    "pass-num-classes": Advice(
        "one_hot reads the largest label to choose its width. Pass num_classes.", tried=True
    ),
    "stack-and-read": Advice(
        "Each is compiled once. To have one graph, work on all the tensors first, and then sync or "
        "read once: `torch.stack(values).tolist()`."
    ),
    "masked-mean": Advice(
        "Keep the size fixed: compute on the whole tensors, and mask only the result, with "
        "torch.where({mask}, result, 0). For a mean, divide the sum by the number of elements "
        "kept. If dropped elements could give inf or NaN, as in a log(), first replace those "
        "inputs by 1 in the same way.",
        tried=True,
    ),
    "masked-loss": Advice(
        'Keep the size fixed: compute the loss of every row with reduction="none", mask it '
        "with torch.where({mask}, loss, 0), and divide the sum by the number of elements "
        "kept. The dropped rows need valid targets too, such as 0.",
        tried=True,
    ),
    "masked-assignment": Advice(
        "Write the whole tensor in one op: {tensor}.masked_fill_(mask, number), or "
        "torch.where(mask, new, {tensor}) with `new` computed for every element. The mask needs as "
        "many dimensions as the tensor.",
        tried=True,
    ),
    "keep-full-size": Advice(
        "Keep the size fixed: compute on every row, not only the selected ones, and then multiply "
        "by the mask, or use torch.where if a dropped row could be inf or NaN. What follows must "
        "ignore the dropped rows too. That is more arithmetic, but only one graph.",
        tried=True,
    ),
    "position-by-argmax": Advice(
        "If exactly one element matches, the mask's .int().argmax() is its position and stays on "
        "the device. Look things up by it with index_select.",
        tried=True,
    ),
    "before-upload": Advice(
        "This needs only the step's fresh data, so do it on the CPU before .to(device), for "
        "instance in the data loader's collate function.",
        tried=True,
    ),
    "upload-once": Advice(
        "Move it to the device once, before the loop, and use that copy. In a module, "
        "register_buffer(name, tensor, persistent=False) lets model.to(device) move it.",
        tried=True,
    ),
    "full-size-buffer": Advice(
        "torch.cat makes {name} longer in every step. Give it its full size once, and write each "
        "new part with index_copy, at a position that is a tensor on the device. What uses it must "
        "then skip the unused end: mask that, as a causal model does already, and take the last "
        "part with index_select in place of [:, -1].",
        tried=True,
    ),
    "pad-sequence": Advice(
        "The sequence gains a token in every step. Pad {name} at its end to the final length, and "
        "mask the padding, as a causal model does already. Then take the last real position with "
        "index_select, by a tensor on the device, in place of [:, -1].",
        tried=True,
    ),
    "index-with-tensor": Advice(
        "Index with a tensor in place of a Python number: x.index_select(dim, index) or "
        "x.index_copy(dim, index, y), with index made on the CPU and moved by .to(device). A "
        "table or a schedule can stay on the CPU, and be indexed there.",
        tried=True,
    ),
    "index-without-reading": Advice(
        "A 0-d tensor used as an index is read, and becomes a Python number. Use "
        "x.index_select(0, index.view(1)). Looping over a tensor on the device indexes it with "
        "numbers too: loop over it on the CPU, and move each item with .to(device).",
        tried=True,
    ),
    "pass-a-tensor": Advice(
        "Pass the value as a tensor, torch.tensor([value]).to(device), so that it is an input. "
        "The brackets matter. An op that takes only numbers has to be written with others.",
        tried=True,
    ),
    "same-ops": Advice(
        f"Run the same ops every step: a fixed number of rounds, with torch.where on {_FLAG} to "
        "mask what is not needed. Without gradients, torch_xla.sync() inside the loop also lets "
        "one graph be reused.",
        tried=True,
    ),
    "branch-by-flag": Advice(
        "This branch is taken in some steps only. Run it every step, and keep or drop its result "
        f"with torch.where, on {_FLAG}. Without the brackets the flag is compiled in.",
        tried=True,
    ),
    "one-size": Advice(
        "Give the result one size: use the largest, and mask the part that is not needed or cut "
        "it off on the CPU.",
        tried=True,
    ),
    "one-dtype": Advice("Convert {name} to one dtype before it moves to the device."),
    "pad-input": Advice(
        "Pad {name} to one size, or to a few buckets, before it moves to the device, and mask the "
        "padding.",
        tried=True,
    ),
    "drop-last": Advice(
        "If only a loader's last batches are short, you can give it drop_last=True.",
        "their rows are left out",
        tried=True,
    ),
    "resize-images": Advice(
        "Or resize the images to one size, or to a few.", "the model sees other pixels", tried=True
    ),
    "larger-cache": Advice(
        "The compile cache is too small for the graphs in use. Set XLA_COMPILATION_CACHE_SIZE to "
        "at least {size}, or give the job fewer distinct graphs."
    ),
    "smaller-graph": Advice(
        "Make the graph smaller: call torch_xla.sync() inside long Python loops. "
        "torch_xla.runtime.initialize_cache(folder) saves programs for the next run, but on TPUs "
        "it is reported to fail to load them, in 2.9 too (pytorch/xla#9094)."
    ),
}
