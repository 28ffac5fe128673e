"""The words by which an error's message points to an op, spelled as graphs spell them."""

import re

# HLO ops whose names are not everyday words in a message.
_OPCODES = (
    "all-gather|all-reduce|all-to-all|reduce-scatter|collective-permute|reduce-window"
    "|select-and-scatter|batch-norm-training|batch-norm-inference|batch-norm-grad|bitcast-convert"
    "|cholesky|triangular-solve|convolution|custom-call|dynamic-slice|dynamic-update-slice"
    "|rng-bit-generator|set-dimension-size|scatter|gather|sort|topk|fft|dot|erf|cbrt|atan2|iota"
    "|popcnt|remainder|concatenate|conditional"
)
_OPCODE = re.compile(
    rf"(?<![\w/-])({_OPCODES.replace('-', '[-_]?')})(?:_general)?(?![\w-])", re.I | re.A
)
_SPELLINGS = {opcode.replace("-", ""): opcode for opcode in _OPCODES.split("|")}
_INSTRUCTION = re.compile(r"(?<![\w/.-])([a-z][a-z\d-]{0,40}\.\d{1,9})(?![\w.])")
_TORCH_OP = re.compile(r"\b(aten|xla)(?:::|__)([a-z_]\w{0,80})")
_DTYPE = re.compile(r"\b((?:bf|[cfsu])(?:4|8|16|32|64|128))\b(\[[\d,]{0,100}\])?", re.I)
_KERNEL = re.compile(
    r"(?:custom_call_target=|[Cc]ustom[ -]call (?:target|to)|Custom emitter for|registered for)"
    r"[ :'\"]{0,3}([\w$.]{1,100})"
)
_MOST_WORDS = 60


def op_words(message: str) -> tuple[str, ...]:
    """Instructions (`scatter.241`), ops (`scatter`, `aten::erf`), kernels, dtypes and shapes."""
    words = [
        *_INSTRUCTION.findall(message),
        *(_SPELLINGS[re.sub("[-_]", "", op.casefold())] for op in _OPCODE.findall(message)),
        *map("::".join, _TORCH_OP.findall(message)),
        *_KERNEL.findall(message),
        *("".join(found).lower() for found in _DTYPE.findall(message)),
    ]
    return tuple(dict.fromkeys(words))[:_MOST_WORDS]
