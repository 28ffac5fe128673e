"""The families of errors. Errors of one family have the same causes and cures."""

from xlalog.model.terms import Term


class Family(Term):
    """Bundles store these values, so a value is never changed."""

    # Installing and starting.
    RUNTIME_MISMATCH = "runtime-mismatch"
    LIBTPU_MISMATCH = "libtpu-mismatch"
    TORCH_MISMATCH = "torch-mismatch"
    NO_LIBPYTHON = "no-libpython"
    MOVED_ORDINAL_API = "moved-ordinal-api"
    MISSING_API = "missing-api"
    XRT_SETUP = "xrt-setup"
    NO_DEVICE = "no-device"
    BAD_DEVICE = "bad-device"
    NO_TPU = "no-tpu"
    NO_CHIPS = "no-chips"
    NO_DRIVER = "no-driver"
    TPU_BUSY = "tpu-busy"
    WRONG_LAUNCHER = "wrong-launcher"
    NEURON_BUSY = "neuron-busy"
    PROCESS_ADDRESSES = "process-addresses"
    TOPOLOGY = "topology"
    HOSTS_MISSING = "hosts-missing"
    TPU_START = "tpu-start"
    BAD_FLAG = "bad-flag"
    BAD_NPROCS = "bad-nprocs"
    USED_BEFORE_SPAWN = "used-before-spawn"
    AUTOGRAD_BEFORE_FORK = "autograd-before-fork"
    AUTOGRAD_BEFORE_XLA = "autograd-before-xla"
    SPMD_TOO_LATE = "spmd-too-late"
    SPMD_OFF = "spmd-off"
    SPMD_UNSUPPORTED = "spmd-unsupported"

    # Raised by the line that is at fault.
    CPU_OPERAND = "cpu-operand"
    WRAPPED_TENSOR = "wrapped-tensor"
    NOT_XLA_DEVICE = "not-xla-device"
    MEMORY_INFO = "memory-info"
    AUTOCAST = "autocast"
    EVICTED_GRAPH = "evicted-graph"
    PAYLOAD = "payload"
    TWO_DEVICES = "two-devices"
    SHAPES = "shapes"
    BAD_ARGUMENT = "bad-argument"
    INDEX_DTYPE = "index-dtype"
    HALF_PRECISION = "half-precision"
    DTYPE = "dtype"
    DTYPES_DIFFER = "dtypes-differ"
    CPU_KERNEL_DTYPE = "cpu-kernel-dtype"
    PACKED_SEQUENCE = "packed-sequence"
    NO_STORAGE = "no-storage"
    NUMPY = "numpy"
    SET_DATA = "set-data"
    SPARSE = "sparse"
    NO_KERNEL = "no-kernel"
    SAVED_ON_DEVICE = "saved-on-device"
    CHECKPOINT = "checkpoint"
    INFERENCE_MODE = "inference-mode"
    FUSED_OPTIMIZER = "fused-optimizer"
    GENERATOR = "generator"
    CUDA_CALL = "cuda-call"
    DYNAMIC_SHAPE = "dynamic-shape"
    CAPTURED_TENSOR = "captured-tensor"
    FULL_GRAPH = "full-graph"
    GRAPH_BREAK = "graph-break"
    DYNAMO = "dynamo"
    SHARDED_TWICE = "sharded-twice"
    BAD_SHARDING = "bad-sharding"

    # Raised while a graph is lowered or compiled.
    LOWERING = "lowering"
    MIXED_PRECISION = "mixed-precision"
    WIDE_TYPE = "wide-type"
    TOO_MANY_INPUTS = "too-many-inputs"
    GRAPH_TOO_LARGE = "graph-too-large"
    PIN_LAYOUT = "pin-layout"
    HOST_OFFLOAD = "host-offload"
    UNKNOWN_KERNEL = "unknown-kernel"
    KERNEL_DTYPE = "kernel-dtype"
    KERNEL_BLOCKS = "kernel-blocks"
    KERNEL_ALIGNMENT = "kernel-alignment"
    KERNEL_SHARDING = "kernel-sharding"
    KERNEL = "kernel"
    UNSUPPORTED_OP = "unsupported-op"
    COMPILER_KILLED = "compiler-killed"
    NEURON_REFUSED = "neuron-refused"
    NEURON_FAILED = "neuron-failed"
    TENSTORRENT = "tenstorrent"
    COMPILER_CRASH = "compiler-crash"

    # Raised while a graph runs, and often noticed at a later line.
    OUT_OF_MEMORY = "out-of-memory"
    HARDWARE = "hardware"
    PROGRAMS_DIFFER = "programs-differ"
    KERNEL_FAULT = "kernel-fault"
    CORE_HALTED = "core-halted"
    INPUT_LAYOUT = "input-layout"
    DONATED_BUFFER = "donated-buffer"
    EARLIER_FAILURE = "earlier-failure"
    NEURON_RUNTIME = "neuron-runtime"
    PLUGIN_STATUS = "plugin-status"
    RUN_FAILED = "run-failed"

    # The process was ended, or reports that another one was.
    FATAL_SIGNAL = "fatal-signal"
    HOST_MEMORY = "host-memory"
    SHARED_MEMORY = "shared-memory"
    KILLED = "killed"
    STOPPED = "stopped"
    STOPPED_COMPILING = "stopped-compiling"
    STOPPED_WAITING = "stopped-waiting"
    NOTEBOOK_DIED = "notebook-died"
    WORKER_DIED = "worker-died"
    THREADS_TIMED_OUT = "threads-timed-out"
    PEER_FAILED = "peer-failed"
    PEER_LOST = "peer-lost"
    INTERRUPTED = "interrupted"

    # Not known by its words.
    PYTHON = "python"
    XLA = "xla"
    UNKNOWN = "unknown"


COMPILE_FAMILIES = frozenset(
    {
        Family.LOWERING,
        Family.MIXED_PRECISION,
        Family.WIDE_TYPE,
        Family.TOO_MANY_INPUTS,
        Family.GRAPH_TOO_LARGE,
        Family.PIN_LAYOUT,
        Family.HOST_OFFLOAD,
        Family.UNKNOWN_KERNEL,
        Family.KERNEL_DTYPE,
        Family.KERNEL_BLOCKS,
        Family.KERNEL_ALIGNMENT,
        Family.KERNEL_SHARDING,
        Family.KERNEL,
        Family.UNSUPPORTED_OP,
        Family.COMPILER_KILLED,
        Family.NEURON_REFUSED,
        Family.NEURON_FAILED,
        Family.COMPILER_CRASH,
        Family.STOPPED_COMPILING,
    }
)
"""A graph could not be lowered or compiled."""

RUN_FAMILIES = frozenset(
    {
        Family.OUT_OF_MEMORY,
        Family.PROGRAMS_DIFFER,
        Family.KERNEL_FAULT,
        Family.CORE_HALTED,
        Family.INPUT_LAYOUT,
        Family.EARLIER_FAILURE,
        Family.NEURON_RUNTIME,
        Family.PLUGIN_STATUS,
        Family.RUN_FAILED,
        Family.TENSTORRENT,
    }
)
"""A graph failed, perhaps as it ran. The job may have got further before it noticed."""

STOP_REQUESTS = frozenset({Family.STOPPED, Family.STOPPED_COMPILING, Family.STOPPED_WAITING})
"""The process was asked to stop."""

ENDED_FROM_OUTSIDE = STOP_REQUESTS | {Family.KILLED}

DEATH_NOTICES = ENDED_FROM_OUTSIDE | {Family.FATAL_SIGNAL, Family.NOTEBOOK_DIED, Family.WORKER_DIED}
"""These say that a process died, and leave the reason to any other error in the log."""
