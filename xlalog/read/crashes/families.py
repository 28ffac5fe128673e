"""The words by which each family of errors is known. The first pattern that matches decides."""

import functools

from xlalog.model.crash import Crash
from xlalog.model.error_family import Family
from xlalog.model.patterns import regex

# Each is searched for in `Error: message`.
_BY_MESSAGE = {
    Family.INTERRUPTED: r"^(?:KeyboardInterrupt|SystemExit|GeneratorExit)\b",
    Family.PAYLOAD: r"(?:[Rr]eceived|[Ss]ent|send) message larger than max"
    r"|rendezvous.{0,200}(?:[Mm]essage too large|exceeded maximum protobuf size)",
    Family.PEER_FAILED: r"Failed to meet rendezvous|See root cause above|Cancelled by TearDown"
    r"|EngineDeadError|Connection (?:closed|reset) by peer|another task (?:died|failed)"
    r"|tasks are unhealthy \(stopped sending heartbeats\)",
    Family.NOTEBOOK_DIED: r"^Signal: (?:The [Kk]ernel|Your session|Kernel died)",
    Family.LIBTPU_MISMATCH: r"not available in this library|GetPjrtApi not found|PJRT API version"
    r"|libtpu[\w.]*: undefined symbol|undefined symbol: (?:Tf)?Tpu|undefined symbol: GetPjrtApi"
    r"|[Mm]ismatched PJRT|Unexpected PJRT_\w+ size|requires a libtpu version",
    Family.RUNTIME_MISMATCH: r"Could not find registered platform|Op type not registered"
    r"|Failed to deserialize the Mosaic module|Unsupported version: expected <=",
    Family.TORCH_MISMATCH: r"undefined symbol",
    Family.NO_LIBPYTHON: r"libpython[\d.]+m?\.so",
    Family.MOVED_ORDINAL_API: r"has no attribute '(?:xrt_world_size|get_(?:local_)?ordinal)'",
    Family.CHECKPOINT: r"module 'torch' has no attribute 'xla'|No module named 'torch\.xla'",
    Family.MISSING_API: r"module '(?:torch_xla|_XLAC)[\w.]*' has no attribute"
    r"|No module named 'torch_xla\.|cannot import name '\w+' from 'torch_xla",
    Family.XRT_SETUP: r"KeyError: '(?:COLAB_TPU_ADDR|TPU_NAME|XRT_TPU_CONFIG)'"
    r"|TPU_LEGACY client is no longer",
    Family.NO_DEVICE: r"Missing XLA configuration|PJRT_DEVICE is not set",
    Family.BAD_DEVICE: r"No PjRtPlugin registered for|Unknown \$?PJRT_DEVICE",
    Family.TPU_BUSY: r"Device or resource busy|already in use by|libtpu_lockfile"
    r"|libtpu multi-process lock|/dev/(?:accel|vfio/)\d+\W{1,3}Operation not permitted"
    r"|Couldn't open iommu group",
    Family.NO_DRIVER: r"!\(num_devices > 0\)|Unable to determine Neuron Driver",
    Family.NEURON_BUSY: r"Neuron ?Core\(?s\)? not available|Neuron Runtime could not be init",
    Family.PROCESS_ADDRESSES: r"slice_builder_worker_addresses",
    Family.TOPOLOGY: r"(?:Failed|Unable) to (?:get|fetch|query) (?:the )?(?:global )?TPU topology",
    Family.HOSTS_MISSING: r"SESSION_BARRIER|waiting for barrier|Barrier timed out|SliceBuilder"
    r"|Mesh build failed|Failed to connect to client mesh",
    Family.NO_TPU: r"libtpu not found|Failed to get TPU metadata|No (?:\w+ )?devices? found"
    r"|Failed to open \S*libtpu|libtpu\.so: cannot open",
    Family.NO_CHIPS: r"No TPU (?:chips|devices|cores) (?:were )?(?:found|available|detected)",
    Family.TPU_START: r"TPU (?:platform )?initialization failed",
    Family.BAD_FLAG: r"Unknown (?:command line )?flags? (?:in (?:TF_)?XLA_FLAGS|')"
    r"|Flag parsing failed",
    Family.BAD_NPROCS: r"Unsupported nprocs",
    Family.SPMD_TOO_LATE: r"SPMD device data should already be|spmd_config_is_locked"
    r"|Resharding requires PjRtShardedData|Use of SPMD .{0,40}after",
    Family.SPMD_OFF: r"Please enable SPMD via",
    Family.MEMORY_INFO: r"MemoryInfo not supported for SPMD|GetAllocatorStats is not supported",
    Family.AUTOCAST: r"'autocast' object has no attribute '(?:device|fast_dtype|_\w+)'",
    Family.EVICTED_GRAPH: r"Failed to get computation by hash",
    Family.THREADS_TIMED_OUT: r"Termination timeout for .{1,2000} exceeded",
    Family.SPMD_UNSUPPORTED: r"not support(?:ed for)? SPMD|PartitionId instruction is not supp",
    Family.USED_BEFORE_SPAWN: r"Runtime is already initialized|Cannot replicate if number of dev"
    r"|ComputationClient (?:already initialized|can only be init)|can only be called once"
    r"|change device type after XLA runtime|!g_computation_client_initialized",
    Family.AUTOGRAD_BEFORE_FORK: r"autograd's threading in combination with fork",
    Family.AUTOGRAD_BEFORE_XLA: r"device_ready_queues_",
    Family.HARDWARE: r"observed errors are: \[[^\]]{0,40}(?:Network|Power|Hardware)"
    r"|[Uu]ncorrectable (?:ECC|memory|HBM)|ICI link|NRT_EXEC_HW_ERR",
    Family.PROGRAMS_DIFFER: r"unexpected (?:leader|peer) shows up|different launch id",
    Family.KERNEL_FAULT: r"BoundsCheck \d|Semaphore .{0,80}nonzero value",
    Family.CORE_HALTED: r"halted (?:prematurely|unexpectedly)|Program or fatal error occurred",
    Family.INPUT_LAYOUT: r"but got buffer with incompatible size|expected parameter \d+ of size",
    Family.DONATED_BUFFER: r"has been deleted or donated|[Dd]onation requested for invalid buffer"
    r"|deleted or donated buffer|[Bb]uffer (?:with shape .{0,200})?(?:has been|was) deleted"
    r"|donate the same buffer twice|buffer that was previously donated",
    Family.TWO_DEVICES: r"different from the device where the buffer resides"
    r"|pjrt_device == pjrt_data->buffer->device|is on device .{1,100}, but replica is assigned"
    r"|two devices, xla:\d+ and xla:\d+",
    Family.HOST_OFFLOAD: r"Tensor which is moved to host",
    Family.KERNEL_SHARDING: r"Mosaic kernels cannot be automatically partitioned",
    Family.KERNEL_DTYPE: r"Mosaic failed.{0,200}Unsupported (?:matmul|\w+ type|cast|type)",
    Family.KERNEL_BLOCKS: r"Failed to set window params|not divisible by tiling"
    r"|last two dimensions of your block shape|block_\w+=\d+ should be|divisible by block_",
    Family.KERNEL_ALIGNMENT: r"cannot statically prove that index|must be aligned to tiling",
    Family.KERNEL: r"Mosaic|Pallas TPU lowering",
    Family.COMPILER_KILLED: r"\[F137\]|neuronx?-cc was forcibly killed",
    Family.GRAPH_TOO_LARGE: r"NCC_(?:EVRF007|EXTP00[34]|EBVF030)|exceeded maximum protobuf size"
    r"|[Ii]nstructions .{0,60}exceeds the (?:typical )?limit",
    Family.NEURON_REFUSED: r"NCC_E[A-Z]+\d+",
    Family.NEURON_FAILED: r"neuronx?-cc|RunNeuronCC|^Neuron compiler|NCC_[A-Z]+\d+",
    Family.LOWERING: r"Error while lowering|Lowering not implemented for node",
    Family.MIXED_PRECISION: r"mixed precision is disallowed",
    Family.WIDE_TYPE: r"X64 element types|(?:C128|F64|S64) is not supported on TPU",
    Family.TOO_MANY_INPUTS: r"Computation requires more parameters",
    Family.PIN_LAYOUT: r"mix of layout constrained and unconstrained|pin_layout=True is not",
    Family.UNKNOWN_KERNEL: r"custom-call API version|No registered implementation for"
    r"|Custom call target .{1,200} is not implemented|[Cc]ustom emitter for .{1,200} not found"
    r"|No FFI handler registered",
    Family.UNSUPPORTED_OP: r"failed to legalize operation|UNIMPLEMENTED: |Unimplemented: "
    r"|is not (?:supported|implemented) (?:on|by|for) (?:the )?(?:XLA:)?(?:TPU|CPU|GPU)\b",
    Family.TENSTORRENT: r"TT_FATAL|TT_THROW|^Tenstorrent|\b(?i:ttir|ttnn)\b",
    Family.NEURON_RUNTIME: r"\bnrt_\w+ status=\d|^Neuron runtime",
    Family.PLUGIN_STATUS: r"Error code: \d+",
    Family.EARLIER_FAILURE: r"async operation is in flight|received placeholder data"
    r"|PjRt buffer is null|Check failed: (?:\w+(?:->|\.))*(?:HasValue\(\)|tensor_data\b)",
    Family.HALF_PRECISION: r"Unsupported XLA type 10\b|[Tt]ype not supported: (?:Half|f16|10)\b",
    Family.DTYPE: r"Unsupported (?:XLA|scalar|literal) type|[Tt]ype not supported: "
    r"|Unsupported dtype for conversion|Rng\w+ not implemented for type|Unable to lower scalar",
    Family.CPU_KERNEL_DTYPE: r"\"[\w:.]+\" not implemented for '\w+'",
    Family.DTYPES_DIFFER: r"Input type \(c10::\w+\) and \w+ type|to have the same dtype"
    r"|Input type \((?:float|double)\) and \w+ type|must have the same dtype"
    r"|expected scalar type \w+ but found|with different element types|Found dtype \w+ but exp",
    Family.INDEX_DTYPE: r"[Tt]ensors used as indices must be",
    Family.NUMPY: r"can't convert xla:\d+ device type tensor to numpy",
    Family.SET_DATA: r"set_data\(tensor\)`, but .{0,60}incompatible tensor type",
    Family.NO_STORAGE: r"invalid python storage|Tensor that doesn't have storage"
    r"|XLA tensors do not have storage|but its data is not allocated yet"
    r"|Cannot access (?:storage|data pointer) of|_share_\w+_: only available on CPU"
    r"|cannot pin 'torch\.xla",
    Family.SAVED_ON_DEVICE: r"Could not run 'aten::empty[.\w]*' with arguments from the 'XLA'"
    r"|don't know how to restore data location of .{0,80}xla",
    Family.SPARSE: r"'Sparse\w*XLA' backend|[Ss]parse .{0,60}\b(?:XLA|xla)\b",
    Family.NO_KERNEL: r"Could not run '[\w:.]+' with arguments from the '\w*XLA' backend",
    Family.INFERENCE_MODE: r"version_counter for inference tensor"
    r"|Inference tensors do not track version",
    Family.FUSED_OPTIMIZER: r"fused=True` requires all the params",
    Family.GENERATOR: r"device type for generator but found|XLA device type not an accelerator"
    r"|Device type (?:XLA|xla) is not supported for torch\.Generator"
    r"|Cannot generate a xla\S* tensor from a generator",
    Family.CUDA_CALL: r"Torch not compiled with CUDA|Found no NVIDIA driver"
    r"|No CUDA GPUs are available|deserialize object on a CUDA device",
    Family.CAPTURED_TENSOR: r"convert all Tensors to FakeTensors",
    Family.FULL_GRAPH: r"Unexpected execution happens inside",
    Family.SHARDED_TWICE: r"Existing (?:sharding )?annotation",
    Family.BAD_SHARDING: r"[Pp]artition spec|is not defined in the given mesh|mesh_shape"
    r"|Number of device IDs|per-host batch size must be divisible|Input shard shape must",
    Family.DYNAMIC_SHAPE: r"XLA tensor with symbolic|expected concrete sizes|unbounded dynamic"
    r"|SymIntArrayRef expected to contain only concrete",
    Family.WRAPPED_TENSOR: r"XLA tensors?(?::|\b.{0,200}Got:) (?:XLA\w+Type|torch\.xla\.)",
    Family.NOT_XLA_DEVICE: r"device\.type\(\) == at::kXLA",
    Family.CPU_OPERAND: r"not an (?:actual )?XLA tensor|Expected XLA tensor"
    r"|XLAFloatType\) and weight type"
    r"|[Ee]xpected all tensors to be (?:on the same device|XLA)|and weight type \(XLA"
    r"|indices should be either on cpu or on the same device",
    Family.SHAPES: r"ShapeUtil::Compatible|[Cc]annot (?:concatenate|matrix-multiply|broadcast)"
    r"|[Ss]hapes? (?:are|is) not compatible|[Ii]ncompatible shapes|size of tensor a"
    r"|cannot be multiplied|is invalid for input of|[Cc]ontracting dimension sizes"
    r"|cannot apply batch matrix-mul|dim1 == dim2|total_element_count|Unsupported matmul operation"
    r"|Expected input batch_size|expected input.{0,60} to have \d+ channels"
    r"|The expanded size of the tensor|Sizes of tensors must match|Given normalized_shape="
    r"|expects each tensor to be equal size|doesn't match the broadcast shape",
    Family.BAD_ARGUMENT: r"^RuntimeError: \w+\(\): (?:expected|invalid) "
    r"|Value out of range \(expected to be in range|Expected (?:pred or integral|element) type",
    Family.GRAPH_BREAK: r"^torch\._dynamo\.exc\.(?:Unsupported|UserError)\b",
    Family.DYNAMO: r"^torch\._(?:dynamo|inductor)\.exc\.",
    Family.HOST_MEMORY: r"^MemoryError|std::bad_alloc|DefaultCPUAllocator: (?:can't|not enough)"
    r"|Your notebook tried|Cannot allocate memory|_ArrayMemoryError",
    Family.SHARED_MEMORY: r"insufficient shared memory|out of shared memory",
    Family.RUN_FAILED: r"Error (?:dispatching|preparing) computation|Failed to execute XLA"
    r"|while running replica \d+ and partition|Failed to enqueue program",
    Family.PEER_LOST: r"DEADLINE_EXCEEDED|Socket closed|[Cc]onnection (?:reset|closed|refused)"
    r"|[Ff]ailed to connect|Timed out waiting \d+ms for",
}
_PATTERNS = [(family, regex(words)) for family, words in _BY_MESSAGE.items()]
_NO_WORKERS = regex(
    r"max_workers must be greater than 0|Number of processes must be at least 1|^ZeroDivisionError"
)
_COUNTS_CHIPS = regex(r"torch_xla/(?:_internal|experimental)/(?:pjrt|tpu)\.py$")
_POOL = regex(r"concurrent/futures/|multiprocessing/(?:pool|context)\.py$")
_SPAWNS = regex(r"\b(?:xmp\.spawn|(?:torch_)?xla\.launch)\(")
_XLA_LAUNCHER = regex(r"torch_xla/.*(?:pjrt|xla_multiprocessing|rendezvous)\.py$")
_OTHER_LAUNCHER = regex(
    r"multiprocessing/(?:spawn|process|pool)\.py$|futures/process\.py$|/(?:joblib|loky)/"
)


def by_stack(crash: Crash, family: Family | None) -> Family | None:
    """The family, where the traceback tells more than the words that gave `family`."""
    files = [frame.file for frame in crash.frames]
    if family is None and _NO_WORKERS.search(crash.text):
        # Colab folds away the frames between the user's call and the pool that refused.
        outside = (at for at, file in enumerate(files) if not _POOL.search(file))
        at = next(outside, 0)
        is_spawn = at and _SPAWNS.search("".join(filter(None, crash.code[at : at + 1])))
        return (
            Family.NO_CHIPS
            if is_spawn or _COUNTS_CHIPS.search("".join(files[at : at + 1]))
            else None
        )
    if family == Family.TPU_BUSY and any(map(_OTHER_LAUNCHER.search, files)):
        return family if any(map(_XLA_LAUNCHER.search, files)) else Family.WRONG_LAUNCHER
    if family == Family.NO_STORAGE and files and files[0].endswith("nn/modules/rnn.py"):
        return Family.PACKED_SEQUENCE
    return family


@functools.lru_cache(maxsize=256)
def family_of(text: str) -> Family | None:
    """`text` is the error's name and message."""
    return next((family for family, pattern in _PATTERNS if pattern.search(text)), None)
