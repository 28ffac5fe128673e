"""Works out the typed facts of an error from its text, so that no later stage has to."""

from __future__ import annotations

import re
import zlib

from xlalog.model.crash import Crash
from xlalog.model.error_family import Family
from xlalog.model.graph import Stack
from xlalog.model.patterns import regex
from xlalog.read.crashes import memory
from xlalog.read.crashes.announcements import FAULT, SIGNAL
from xlalog.read.crashes.families import by_stack, family_of
from xlalog.read.graphs.grammar import source_frames

RUNTIME_WORDS = regex(
    r"torch_xla|\bxla\b|XLA|TPU|libtpu|PJRT|pjrt|XRT|Check failed|StatusOr|RESOURCE_EXHAUSTED"
    r"|Resource exhausted|while lowering|INVALID_ARGUMENT|libpython|Mosaic|\bHLO\b|\bhlo\b|HBM"
    r"|RET_CHECK|[Nn]euron|Error code: \d+$|TT_FATAL|TT_THROW"
)
# These families' messages need hold none of those words.
_ONLY_FROM_XLA = (
    *(Family.USED_BEFORE_SPAWN, Family.BAD_NPROCS, Family.BAD_DEVICE, Family.EVICTED_GRAPH),
    *(Family.MEMORY_INFO, Family.PAYLOAD, Family.MIXED_PRECISION, Family.AUTOCAST),
    *(Family.TOO_MANY_INPUTS, Family.LIBTPU_MISMATCH),
)
_STATUS = regex(r"\b(?:INTERNAL|UNKNOWN|ABORTED|NOT_FOUND|FAILED_PRECONDITION|UNAVAILABLE): ")
_PLAIN_PYTHON = regex(
    r"(?:Key|Name|UnboundLocal|Attribute|ModuleNotFound|Import|FileNotFound|Permission|Syntax"
    r"|ZeroDivision|Type|OS|IsADirectory|UnicodeDecode)Error|StopIteration"
)
_WORKER_DIED = regex(
    r"[\w.]*(?:BrokenProcessPool|Process(?:Exited|Raised)Exception|ChildFailedError|RemoteTraceback"
    r"|CalledProcessError|SignalException|BrokenPipeError|EOFError)\b"
    r"|Exception(?:$|: .{0,20}[Pp]rocess \d+ terminated with)"
    r"|RuntimeError: DataLoader worker \(pid.{0,100}(?:exited unexpectedly|killed by signal)",
    re.DOTALL,
)
_SIGNAL_WORDS = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating point exception": "SIGFPE",
    "Floating-point exception": "SIGFPE",
    "Killed": "SIGKILL",
}
_SIGNAL_NAME = regex(rf"\bSIG[A-Z]{{3,4}}\b|{'|'.join(_SIGNAL_WORDS)}")
_STOP_SIGNALS = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT")

# The C++ functions that show what the runtime was doing.
_IN_COMPILER = regex(
    r"HloPass|RunHloPasses|RunBackend|Compiler::|::Compile\w*\(|PJRT_Client_Compile|mlir::|llvm::"
)
_WAITING = regex(r"Await|BlockUntilReady|WaitDeviceOps|TransferFrom|DeviceLocker|Barrier")
_IN_SPMD_RUN = regex(r"ExecuteReplicated")

_RPC_PADDING = regex(
    r"\d+ root error|\[\[|\d+ successful operations|\d+ derived errors|Hint: If you want|\(\d+\) .*"
    r"From /job:|-- Process \d+ terminated|Original Traceback|Additional GRPC error"
    r"|If you're using (?:torch\.compile/export|Caffe2)"
)
_PREAMBLE = regex(
    r"(?:\(\d+\) |\S+:\d+ ?: |.{0,160}?Bad StatusOr access: |Status: |From /job:\S+ ?"
    r"|[A-Z][A-Z_]{5,}: "
    r"|(?:Not found|Internal|Invalid argument|Resource exhausted|Unavailable|Unknown|Aborted"
    r"|Failed precondition|Unimplemented): |Non-OK-status: .{0,200}? status: |Non-OK-status: \S+$"
    r"|Check failed: .{0,300}?(?:OK|Ok)(?:Status)?\(\)? ?\(|\w+Error: )*"
)
_VARIES = regex(r"0x[0-9a-f]+|\d+|\W+")
# Python adds this when it prints an error itself, and its traceback module may not.
_SUGGESTION = regex(r"\. Did you (?:mean:?|forget to import) .*")
_GIST_LENGTH = 48

_OP_METADATA = regex(r", metadata=\{op_(?:type|name)=[^{}]{0,3000}\}")
_OP_LOCATION = regex(
    r'\blocation=([^\s,]{1,300}):(\d{1,9})|source_file="([^"]{1,2000})" source_line=(\d{1,9})'
)

# HLO ops whose names are not everyday words in a message.
_OPCODES = (
    "all-gather|all-reduce|all-to-all|reduce-scatter|collective-permute|reduce-window"
    "|select-and-scatter|batch-norm-training|batch-norm-inference|batch-norm-grad|bitcast-convert"
    "|cholesky|triangular-solve|convolution|custom-call|dynamic-slice|dynamic-update-slice"
    "|rng-bit-generator|set-dimension-size|scatter|gather|sort|topk|fft|dot|erf|cbrt|atan2|iota"
    "|popcnt|remainder|concatenate|conditional"
)
_OPCODE = regex(
    rf"(?<![\w/-])({_OPCODES.replace('-', '[-_]?')})(?:_general)?(?![\w-])", re.I | re.A
)
_SPELLINGS = {opcode.replace("-", ""): opcode for opcode in _OPCODES.split("|")}
_INSTRUCTION = regex(r"(?<![\w/.-])([a-z][a-z\d-]{0,40}\.\d{1,9})(?![\w.])")
_TORCH_OP = regex(r"\b(aten|xla)(?:::|__)([a-z_]\w{0,80})")
_DTYPE = regex(r"\b((?:bf|[cfsu])(?:4|8|16|32|64|128))\b(\[[\d,]{0,100}\])?", re.I)
_KERNEL = regex(
    r"(?:custom_call_target=|[Cc]ustom[ -]call (?:target|to)|Custom emitter for|registered for)"
    r"[ :'\"]{0,3}([\w$.]{1,100})"
)
_MOST_WORDS = 60


def interpreted(crash: Crash, native_stack: str = "", reason: str = "") -> Crash:
    """The crash with all that follows from its text.

    `native_stack` holds its C++ frames. `reason` is the line that a plugin logged above it.
    """
    crash = crash._replace(message=_tidied(crash.message))
    signal = _signal(crash)
    family = _family(crash, signal, native_stack)
    # gRPC, too, calls a message that is too long RESOURCE_EXHAUSTED.
    is_exhausted = family != Family.PAYLOAD and memory.is_exhausted(crash.error, crash.message)
    out_of_memory = bool(crash.memory) or is_exhausted
    op_frames = crash.op_frames or (() if out_of_memory else _op_location(crash.message))
    return crash._replace(
        message=_OP_METADATA.sub("", crash.message),
        out_of_memory=out_of_memory,
        family=Family.OUT_OF_MEMORY if out_of_memory else family,
        gist=_digest(_first_words(reason or crash.message) or crash.error),
        signal=signal,
        op_frames=op_frames,
        op_words=_op_words(crash.message),
    )


def is_from_xla(text: str) -> bool:
    """Whether an error's own name and words show that, with no traceback to go by."""
    return bool(RUNTIME_WORDS.search(text.partition(":")[2])) or (family_of(text) in _ONLY_FROM_XLA)


def _tidied(message: str) -> str:
    """The message without repeats, and without the lines that only pad it."""
    first, *rest = message.partition("\nRecent warning and error logs")[0].split("\n")
    kept = [first, *(line for line in rest if not _RPC_PADDING.match(line))]
    return "\n".join(dict.fromkeys(re.sub(r"^\(\d+\) ", "", line) for line in kept if line))


def _digest(words: str) -> str:
    """Bundles store a checksum, as redaction could not find a secret in words run together."""
    return f"{zlib.crc32(words.encode(errors='replace')):08x}"


def _first_words(message: str) -> str:
    """The first real words of a message, numbers aside."""
    for line in _SUGGESTION.sub("", message).split("\n"):
        preamble = _PREAMBLE.match(line)
        if words := _VARIES.sub("", line[preamble.end() if preamble else 0 :]):
            return words[:_GIST_LENGTH]
    return ""


def _signal(crash: Crash) -> str | None:
    reports_a_death = crash.error in (SIGNAL, FAULT) or _WORKER_DIED.match(crash.text)
    found = _SIGNAL_NAME.search(crash.message) if reports_a_death else None
    return _SIGNAL_WORDS.get(found[0], found[0]) if found else None


def _family(crash: Crash, signal: str | None, native_stack: str) -> Family:
    if signal:
        return _family_of_signal(signal, native_stack)
    if family := by_stack(crash, family_of(crash.text)):
        return family
    if _WORKER_DIED.match(crash.text):
        return Family.WORKER_DIED
    if crash.error in (SIGNAL, FAULT):
        return Family.FATAL_SIGNAL
    if "HloPass" in native_stack or "RET_CHECK failure" in crash.message:
        return Family.COMPILER_CRASH
    if native_stack or RUNTIME_WORDS.search(crash.message) or _STATUS.search(crash.message):
        return Family.XLA
    return Family.PYTHON if _PLAIN_PYTHON.fullmatch(crash.error) else Family.UNKNOWN


def _family_of_signal(signal: str, native_stack: str) -> Family:
    compiling = _IN_COMPILER.search(native_stack)
    if signal in _STOP_SIGNALS:
        waiting = Family.STOPPED_WAITING if _WAITING.search(native_stack) else Family.STOPPED
        return Family.STOPPED_COMPILING if compiling else waiting
    if signal == "SIGKILL":
        return Family.KILLED
    if signal == "SIGSEGV" and _IN_SPMD_RUN.search(native_stack):
        return Family.SPMD_TOO_LATE
    return Family.COMPILER_CRASH if compiling else Family.FATAL_SIGNAL


def _op_location(message: str) -> Stack:
    found = _OP_LOCATION.search(message)
    return source_frames(found[1] or found[3], int(found[2] or found[4])) if found else ()


def _op_words(message: str) -> tuple[str, ...]:
    """Instructions (`scatter.241`), ops (`scatter`, `aten::erf`), kernels, dtypes and shapes.

    They are spelled as graphs spell them.
    """
    words = [
        *_INSTRUCTION.findall(message),
        *(_SPELLINGS[re.sub("[-_]", "", op.casefold())] for op in _OPCODE.findall(message)),
        *map("::".join, _TORCH_OP.findall(message)),
        *_KERNEL.findall(message),
        *("".join(found).lower() for found in _DTYPE.findall(message)),
    ]
    return tuple(dict.fromkeys(words))[:_MOST_WORDS]
