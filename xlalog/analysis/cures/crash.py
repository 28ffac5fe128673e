"""The cures for crashes. A family of errors with one cause has the cure `crash-FAMILY`.

The causes of the families that have several are in `crash_causes`.
"""

from xlalog.analysis.cures import Advice
from xlalog.model.error_family import Family

_TEXTS = {
    # Installing and starting.
    Family.RUNTIME_MISMATCH: "The TPU runtime and the installed wheels do not match. Install "
    "torch, torch_xla and libtpu of one release, and for Pallas kernels the jax that it pins. On "
    "Colab, remove any `%tensorflow_version` line: it switches the runtime.",
    Family.NO_LIBPYTHON: "torch_xla needs Python's shared library. Add the interpreter's lib "
    "folder to LD_LIBRARY_PATH (with conda, $CONDA_PREFIX/lib), or install the libpython3 "
    "package.",
    Family.MOVED_ORDINAL_API: "This release of torch_xla has moved that call to "
    "torch_xla.runtime: world_size(), global_ordinal() and local_ordinal(). If a library makes "
    "the call, upgrade it.",
    Family.MISSING_API: "This code was written for another release of torch_xla. Upgrade the "
    "library that makes the call, or install the torch_xla version that it asks for.",
    Family.XRT_SETUP: "Either this machine has no TPU, or the set-up code is for the old XRT "
    "runtime. On a current one, delete that code and set PJRT_DEVICE=TPU.",
    Family.NO_DEVICE: "torch_xla has no device to use. Set PJRT_DEVICE=TPU (before 2.0, "
    "XRT_TPU_CONFIG). If the job is not meant for XLA, uninstall torch_xla: frameworks use it "
    "when they find it.",
    Family.NO_DRIVER: "The plugin finds no device. Check that the machine has one and that its "
    "driver is loaded; on Neuron, `neuron-ls` must list it.",
    Family.NEURON_BUSY: "The NeuronCores are held by another process, or there are fewer than the "
    "job asks for. `neuron-ls` shows who holds them.",
    Family.PROCESS_ADDRESSES: "The environment lists one TPU process, as Kaggle's and Colab's do, "
    "but the job starts several. Call os.environ.pop('TPU_PROCESS_ADDRESSES') before importing "
    "torch_xla.",
    Family.BAD_FLAG: "This release does not know that flag. Remove it from XLA_FLAGS; a TPU's own "
    "flags (--xla_tpu_...) belong in LIBTPU_INIT_ARGS.",
    Family.BAD_NPROCS: "Leave out nprocs: spawn then starts one process for each device.",
    Family.USED_BEFORE_SPAWN: "The XLA device was used before the workers were spawned. Move "
    "every use of it into the function that xmp.spawn or torch_xla.launch runs.",
    Family.AUTOGRAD_BEFORE_FORK: "A backward pass ran before the workers were forked. Restart the "
    "process or the kernel, and train only inside the function that is spawned.",
    Family.AUTOGRAD_BEFORE_XLA: "Autograd counts the devices once, at the first backward(), and "
    "the XLA device was not there yet. Import torch_xla and call torch_xla.device() before any "
    "backward pass, also one on CPU tensors.",
    Family.SPMD_TOO_LATE: "This is how a job dies when SPMD is switched on after the device was "
    "used. Call xr.use_spmd() first, before torch_xla.device() and before any tensor is moved.",
    Family.SPMD_OFF: "Sharding needs SPMD. Call torch_xla.runtime.use_spmd() first, before "
    "torch_xla.device().",
    Family.SPMD_UNSUPPORTED: "This call is not for SPMD, where one process drives all devices. "
    "Drop spawn, launch and explicit collectives, or drop use_spmd().",
    Family.BAD_DEVICE: "PJRT_DEVICE names a device that this torch_xla does not have. Set it to "
    "TPU, NEURON or CPU, in capitals; for any other, install its plugin. torch_xla 2.9 has no "
    "CUDA device.",
    Family.WRONG_LAUNCHER: "These workers were not started by torch_xla's launcher, so each one "
    "opens every chip and they lock one another out. Start them with torch_xla.launch in place of "
    "torch.multiprocessing, or make the library take its TPU path. A DataLoader's workers must "
    "keep to CPU tensors.",
    # Raised by the line that is at fault.
    Family.CPU_OPERAND: "One of the operands is still on the CPU. Move it with .to(device); "
    "register a module's own tensors as buffers, so that they move with it.",
    Family.TWO_DEVICES: "The operands are on two XLA devices, and a graph runs on one device. Put "
    "them on the same device with .to(device); to use several, use torch_xla.launch or SPMD.",
    Family.SHAPES: "The operands' shapes do not fit. Trace back the size that is wrong; a short "
    "last batch and an input longer than the model's limit are common causes.",
    Family.BAD_ARGUMENT: "The op refused an argument. Check the dimensions and dtypes that this "
    "line passes against the message.",
    Family.INDEX_DTYPE: "An index tensor is not of an integer type. Cast it with .long().",
    Family.HALF_PRECISION: "This op has no float16 (fp16) form on XLA. Load the model and make "
    "its inputs in torch.bfloat16 or float32.",
    Family.DTYPE: "XLA does not have this dtype for this op. Cast its operands to float32, "
    "bfloat16 or int32, and cast the result back.",
    Family.DTYPES_DIFFER: "The operands have different dtypes. Cast the input to that of the "
    "weights with .to(dtype), or run the call under torch.autocast('xla').",
    Family.CPU_KERNEL_DTYPE: "This op runs on the CPU, perhaps as a fallback from XLA, and has no "
    "kernel there for this dtype. Cast its input, for example with .float().",
    Family.PACKED_SEQUENCE: "An RNN cannot take a PackedSequence of XLA tensors. Pass the padded "
    "batch, and mask the outputs past each length.",
    Family.NO_STORAGE: "This code wants a tensor's memory, which an XLA tensor does not have. "
    "Give it CPU tensors: call .cpu() first, or save with xm.save.",
    Family.NUMPY: "NumPy cannot read an XLA tensor. Call .detach().cpu() first, after "
    "torch_xla.sync().",
    Family.SET_DATA: "A tensor's .data cannot be swapped between the CPU and XLA. Use "
    "tensor.data.copy_(value), or make a new nn.Parameter.",
    Family.SPARSE: "XLA has no sparse tensors. Use dense ones: sparse=False for an embedding, "
    ".to_dense() before .to(device).",
    Family.NO_KERNEL: "This op has no XLA kernel and no fallback. Run it on .cpu() tensors and "
    "move the result back, or write it with other ops.",
    Family.SAVED_ON_DEVICE: "The file holds XLA tensors. Load it with map_location='cpu', and "
    "next time save with xm.save, which moves them to the CPU first.",
    Family.CHECKPOINT: "torch.utils.checkpoint does not know XLA devices. Use "
    "torch_xla.utils.checkpoint.checkpoint(..., use_reentrant=True), or turn gradient "
    "checkpointing off.",
    Family.INFERENCE_MODE: "Use torch.no_grad() in place of torch.inference_mode().",
    Family.FUSED_OPTIMIZER: "Fused optimizers do not take XLA tensors. Drop fused=True (in "
    "transformers, set optim='adamw_torch'): XLA fuses the update itself.",
    Family.GENERATOR: "XLA has no torch.Generator. Draw the numbers on the CPU with a CPU "
    "generator and move them, or drop the generator and call torch_xla.manual_seed(seed).",
    Family.CUDA_CALL: "This code asks for CUDA. Replace .cuda() and 'cuda' with the XLA device, "
    "and load checkpoints with map_location='cpu'.",
    Family.DYNAMIC_SHAPE: "This op cannot take a tensor whose size is only known on the device. "
    "Unset XLA_EXPERIMENTAL, which turns such sizes on.",
    Family.CAPTURED_TENSOR: "A traced function (scan, torch.compile) uses a tensor from outside. "
    "Pass it as an input.",
    Family.FULL_GRAPH: "Something reads a tensor value or falls back to the CPU inside "
    "torch_xla.compile with full_graph=True. Move it out of the compiled function, or drop "
    "full_graph.",
    Family.GRAPH_BREAK: "fullgraph=True makes this graph break an error. Rewrite the line as "
    "Dynamo's explanation says, or drop fullgraph=True.",
    Family.DYNAMO: "torch.compile could not trace or compile this. Check that it has "
    "backend='openxla'; or leave it out and call torch_xla.sync() after each step.",
    Family.SHARDED_TWICE: "This tensor is already sharded another way. Mark it once, or call "
    "xs.clear_sharding(tensor) first.",
    Family.BAD_SHARDING: "The mesh or the partition spec does not fit. A mesh's shape must "
    "multiply to the number of devices, and a spec needs one axis name or None for each "
    "dimension.",
    Family.WRAPPED_TENSOR: "The tensor is on the XLA device already, so moving it changes "
    "nothing. It is a wrapper that tracing makes (a functional or fake tensor) or a tensor "
    "subclass, and this call takes only plain ones. Keep the call out of the traced function, or "
    "wrap it with torch.library.custom_op.",
    Family.NOT_XLA_DEVICE: "A torch_xla call was given the CPU or CUDA as its device. Pass "
    "torch_xla.device(), also to MpDeviceLoader and ParallelLoader.",
    Family.MEMORY_INFO: "xm.get_memory_info() works neither under SPMD nor on the CPU backend. "
    "Leave the call out there. On a TPU, `tpu-info` shows the memory of each chip.",
    Family.AUTOCAST: "torch_xla.amp.autocast fails like this on the CPU backend only, not on a "
    "TPU. torch.autocast('xla', dtype=torch.bfloat16) works on both.",
    Family.EVICTED_GRAPH: "A graph of torch.compile's was pushed out of the compilation cache by "
    "newer ones. Raise XLA_COMPILATION_CACHE_SIZE, and stop whatever keeps compiling.",
    Family.PAYLOAD: "The data that was given to xm.mesh_reduce or xm.rendezvous is too large for "
    "one message; no process was lost. Reduce it first, send it in smaller pieces, or gather it "
    "on the device with xm.all_gather.",
    # Raised while a graph is lowered or compiled.
    Family.LOWERING: "torch_xla could not turn this op into XLA. Give it the dtype or shape that "
    "the message asks for, or write it with other ops.",
    Family.MIXED_PRECISION: "One op got floats of two precisions. Cast both operands to one dtype "
    "with .to(dtype).",
    Family.WIDE_TYPE: "A TPU has no 64-bit form of this op. Cast its operands to int32 or float32.",
    Family.TOO_MANY_INPUTS: "One graph has too many inputs. Check that every step ends in "
    "torch_xla.sync(), and sync inside long loops.",
    Family.GRAPH_TOO_LARGE: "The graph is too large for the compiler. Check that every step ends "
    "in torch_xla.sync(), and sync inside long loops.",
    Family.PIN_LAYOUT: "The collectives of one graph must agree about pin_layout. Pass "
    "pin_layout=False to all of them, and to xm.optimizer_step.",
    Family.HOST_OFFLOAD: "A tensor that was offloaded to the host is an output of the graph. Move "
    "it back to the device before the sync, or keep no reference to it.",
    Family.UNKNOWN_KERNEL: "This backend cannot compile that custom kernel. Check its name, and "
    "that it is registered for this device; elsewhere, use plain torch ops in its place.",
    Family.KERNEL_DTYPE: "This TPU generation cannot run the Pallas kernel with that dtype. Cast "
    "the kernel's operands to bfloat16 or float32.",
    Family.KERNEL_BLOCKS: "The Pallas kernel's blocks do not fit. Pad the inputs to a multiple of "
    "the block size, and make a block's last two sizes multiples of the tiling (often 8 and 128).",
    Family.KERNEL_ALIGNMENT: "The Pallas kernel reads at an index that may not be aligned to a "
    "tile. Pad the data so that it is, and say so with pl.multiple_of.",
    Family.KERNEL_SHARDING: "XLA cannot split a Pallas kernel across devices. Pass it its mesh "
    "and partition_spec, or wrap it in xs.enable_manual_sharding and xs.disable_manual_sharding.",
    Family.KERNEL: "Mosaic, which compiles Pallas kernels, refused this one. Check the shapes and "
    "dtypes that it is given, and that jax and libtpu are those that torch_xla pins. Plain torch "
    "ops in the kernel's place avoid it.",
    Family.UNSUPPORTED_OP: "The device's compiler does not support this op with these dtypes or "
    "shapes. Cast its operands, write it with other ops, or run it on .cpu() tensors.",
    Family.COMPILER_KILLED: "The Neuron compiler was killed, usually for lack of host memory. "
    "Compile on a larger host or with swap, or make the graph smaller.",
    Family.NEURON_REFUSED: "The Neuron compiler refused this graph. Rewrite the op that its "
    "message names.",
    Family.NEURON_FAILED: "The Neuron compiler failed on this graph. Its log-neuron-cc.txt has "
    "more; try the newest neuronx-cc, and report the graph to aws-neuron-sdk.",
    Family.TENSTORRENT: "Tenstorrent's software refused an op. Change the shape or dtype that the "
    "message names, or write the op another way; if it is valid, report it to tt-xla.",
    Family.COMPILER_CRASH: "The XLA compiler crashed on this graph, which is a bug of the "
    "compiler's. Try another release of torch_xla and libtpu. To report it, shrink the graph with "
    "`xlalog capture` and `xlalog repro`.",
    # Raised while a graph runs.
    Family.HARDWARE: "The device reports a fault of its hardware, network or power, not of your "
    "code. Run again; if it recurs on one host, replace that host.",
    Family.PROGRAMS_DIFFER: "The cores met in a collective while running different programs. "
    "Every host must run the same graphs in the same order: look for tensor ops under `if rank == "
    "0`, and for hosts whose batches, flags or versions differ.",
    Family.KERNEL_FAULT: "A kernel read out of bounds or left a semaphore unpaired. In a Pallas "
    "kernel, check its index maps and that every copy is waited for; check that shardings fit.",
    Family.CORE_HALTED: "A TPU core halted while it ran a graph. Read the other hosts' logs for "
    "an earlier error. If it recurs at the same step, report it as a compiler bug; if on the same "
    "host, replace that host.",
    Family.INPUT_LAYOUT: "An input's size or layout is not what the graph was compiled for. Clear "
    "the persistent compile cache, and use the same flags, versions and topology on every host.",
    Family.DONATED_BUFFER: "This tensor's buffer was donated to an earlier graph, which overwrote "
    "it. Take a .clone() before the in-place update, or set XLA_ENABLE_PARAM_ALIASING=0.",
    Family.EARLIER_FAILURE: "An earlier execution failed and left this tensor without a value. "
    "Find the error before this one; `xlalog capture` keeps the whole console.",
    Family.NEURON_RUNTIME: "Neuron's runtime could not load or run a graph; its first ERROR line "
    "has the reason. A timeout usually means that another rank died, or ran a different graph.",
    Family.PLUGIN_STATUS: "The device's plugin raises only a status, and logs the reason on a "
    "line above the exception. Read the whole console, which `xlalog capture` keeps.",
    # The process was ended, or reports that another one was.
    Family.HOST_MEMORY: "The host ran out of memory, not the device. Every process loads its own "
    "model and data, so use fewer loader workers, or map the weights with torch.load(mmap=True).",
    Family.SHARED_MEMORY: "The loader's workers ran out of shared memory. Give the container more "
    "(--shm-size), or lower num_workers.",
    Family.KILLED: "SIGKILL usually means that the host ran out of memory; `dmesg` tells. Every "
    "process loads its own model and data, so use fewer loader workers.",
    Family.STOPPED: "Something told this process to stop: a scheduler, a preemption, or its "
    "launcher after another worker died. Read their logs.",
    Family.STOPPED_COMPILING: "The process was still compiling a graph when it was told to stop. "
    "If it seemed to hang, that graph is probably huge: call torch_xla.sync() after each step and "
    "inside long loops. `xlalog capture` shows its size and its lines.",
    Family.STOPPED_WAITING: "The process was waiting for the device when it was told to stop. If "
    "it hung, a collective is waiting for a rank that never got there. `xlalog capture` shows "
    "where each rank stood.",
    Family.NOTEBOOK_DIED: "The kernel died, in C++ or for lack of host memory. Save the cells as "
    "a script and run `!xlalog capture train.py`, which records why.",
    Family.WORKER_DIED: "This only says that a process died; its own error, if it printed one, is "
    "earlier in the log. To see it alone, run one process (nprocs=1) under `xlalog capture`.",
    Family.PEER_FAILED: "This process lost another one. Read the other ranks' logs for the first "
    "error.",
    Family.PEER_LOST: "This process lost another one, or never reached it. Read the other ranks' "
    "logs for the first error.",
}
_CHANGES = {
    Family.PACKED_SEQUENCE: "the final state, and the backward direction of a bidirectional RNN, "
    "then read the padding too",
    Family.HALF_PRECISION: "numbers are rounded differently",
    Family.DTYPE: "a narrower dtype rounds or overflows sooner",
    Family.WIDE_TYPE: "32 bits round and overflow sooner",
    Family.KERNEL_DTYPE: "numbers are rounded differently",
    Family.GENERATOR: "torch_xla.manual_seed gives other random numbers than the CPU's generator",
}
_TRIED = (
    *(Family.AUTOCAST, Family.AUTOGRAD_BEFORE_XLA, Family.CHECKPOINT, Family.CPU_KERNEL_DTYPE),
    *(Family.DTYPES_DIFFER, Family.FUSED_OPTIMIZER, Family.GENERATOR, Family.INFERENCE_MODE),
    *(Family.MIXED_PRECISION, Family.NUMPY, Family.PACKED_SEQUENCE, Family.SET_DATA),
    *(Family.SPARSE, Family.WRAPPED_TENSOR),
)

CURES = {
    f"crash-{family.value}": Advice(text, _CHANGES.get(family, ""), family in _TRIED)
    for family, text in _TEXTS.items()
} | {
    "transformers-checkpoint": Advice(
        "gradient_checkpointing_enable() uses torch.utils.checkpoint, which does not know XLA "
        "devices. After it, call model._set_gradient_checkpointing(True, functools.partial("
        "torch_xla.utils.checkpoint.checkpoint, use_reentrant=True)); or leave it off.",
        tried=True,
    ),
    "fallback-dtype": Advice(
        "XLA cannot run {op}, and its CPU fallback refused the dtype. Cast its input to one that "
        "it takes, as with .float(), or use other ops.",
        tried=True,
    ),
    "fallback-dtype-in-experts": Advice(
        "XLA cannot run {op}, and its CPU fallback refused the dtype. Build the model with "
        'experts_implementation="batched_mm", which avoids it.',
        tried=True,
    ),
}
