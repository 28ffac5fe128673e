"""Errors that come without a traceback: aborts, signals, and what a device's plugin logs."""

from typing import NamedTuple

from xlalog.model.patterns import regex
from xlalog.model.wording import shorten

FAULT = "Fatal Python error"
SIGNAL = "Signal"
FATAL = "Fatal error"
STATUS = "Status"
CHECK = "Error"

_SHELL_SIGNAL = (
    r"(?:Segmentation fault|Aborted|Bus error|Illegal instruction|Floating point exception|Killed)"
)
_NOTEBOOK_DEATH = (
    r"The Kernel crashed|Your session crashed|The kernel (?:for .{1,200} )?appears to have died"
    r"|Kernel died while waiting|Your notebook tried to allocate more memory"
)
_FATAL_PREFIX = r"(?:[\d-]{10} [\d:.]{8,20} )?F(?:\d{4} [\d:.]+)? +(?:\d+ +)?\S+:\d+\] (?=\S)"

# The words that announce an error, and what to call it. The message is the group `only` if there
# is one, and otherwise the rest of the line.
_ANNOUNCED = [
    (regex(pattern), name)
    for pattern, name in (
        (_FATAL_PREFIX, FATAL),
        (r"(?=Non-OK-status: )", FATAL),
        (r"(?=(?:\S+:\d+ : )?Check failed: )", CHECK),
        (r"what\(\): +", "C++ exception"),
        (r"Exception in device=\S+ +", "Exception"),
        (r".{0,160}?(?<= )(?=\S{0,80}?(?:torch_xla|tensorflow)/\S+:\d+ : Check failed: )", CHECK),
        (r"Status: (?=[A-Z][A-Z_]{5,}: |[A-Z][a-z]+(?: [a-z]+)?: )", STATUS),
        (
            r"(?=(?:RESOURCE_EXHAUSTED|INTERNAL|INVALID_ARGUMENT|UNIMPLEMENTED): ?.{0,200}"
            r"(?:XLA|TPU|Mosaic|Accelerator device|Hlo-Op|HLO|Executable\(|moved to host)"
            r"|Core halted unexpectedly: |XLA:TPU compile permanent error)",
            STATUS,
        ),
        (rf"{FAULT}: ", FAULT),
        (r"(?=Segmentation fault|Aborted \(core dumped\)|Bus error|Killed$)(?!.{40})", SIGNAL),
        (rf"\S+: line \d+: +\d+ (?P<only>{_SHELL_SIGNAL})", SIGNAL),
        (r"\*\*\* (?P<only>SIG[A-Z]{3,4})\b.{0,200}? received ", SIGNAL),
        (r"traceback : Signal \d+ \((?P<only>SIG[A-Z]{3,4})\)", SIGNAL),  # torchrun's summary
        (rf"(?P<only>{_NOTEBOOK_DEATH})", SIGNAL),
    )
]

_PLUGIN_CLUES = (
    *("NCC_", "CC_WRAPPER", "neuronx-cc", "TDRV:", "NRT:", "NMGR:"),
    *("TT_FATAL", "TT_THROW", "ERR|", "): error: ", "error: failed to legalize", "error: 'tt"),
)
CLUES = (
    *("F ", "Non-OK-status", "Check failed", "what():", "Exception", "Status: ", "Fatal Python"),
    *("RESOURCE_EXHAUSTED:", "INTERNAL:", "INVALID_ARGUMENT:", "UNIMPLEMENTED:", "Core halted"),
    *("XLA:TPU", "Segmentation fault", "Aborted", "Bus error", "Illegal instruction", "Killed"),
    *("Floating point exception", "*** SIG", "(SIG", "Kernel crashed", "session crashed"),
    *("appears to have died", "Kernel died", "Your notebook"),
    *_PLUGIN_CLUES,
)
"""Every line that this module knows holds one of these."""


class Complaint(NamedTuple):
    """What a plugin logged. One that is not `specific` only says which stage failed."""

    source: str
    reason: str
    specific: bool


_REASON_LENGTH = 600
_REASON = r"(?P<reason>\S.*?)(?: - Please open a support ticket.*| \(assert\.hpp:\d+\))?$"
_COMPLAINTS = [
    (regex(pattern + _REASON), source, specific)
    for pattern, source, specific in (
        (r"(?=\[NCC_[EI][A-Z]+\d+\] |\[F\d{3}\] neuronx-cc)", "Neuron compiler", True),
        (r"Failed compilation with \['neuronx-cc'.*?\]: (?:[\d\-T:]+Z )?", "Neuron compiler", True),
        (r"(?:neuronx-cc\]|CC_WRAPPER\|\|): .*?(?=\[[A-Z]{3}\d{3}\] )", "Neuron compiler", True),
        (r"ERROR \|\|(?:NEURON_|N)CC_WRAPPER\|\|: ", "Neuron compiler", False),
        (
            r"\b(?:TDRV|NRT|NMGR):\w+ +(?=Failed to alloc|.{0,40}Core\(s\) not avail)",
            "Neuron runtime",
            True,
        ),
        (r"ERROR +(?:TDRV|NRT|NMGR):\w+ +", "Neuron runtime", False),
        (r"(?:^|\| )(?=TT_(?:FATAL|THROW): )", "Tenstorrent", True),
        (r"^(?=loc\(.{1,300}\): error: |error: (?:failed to legalize|'tt\w+\.))", "Compiler", True),
        (r"\.(?:cc|h):\d+ +ERR\| (?!Exception:$)", "Tenstorrent", False),
    )
]


def announced(text: str) -> tuple[str, str] | None:
    """The name and message of an error that the line opens, other than a Python exception."""
    if any(map(text.__contains__, CLUES)) or text.startswith("F"):
        for pattern, name in _ANNOUNCED:
            if found := pattern.match(text):
                return name, found["only"] if found.lastgroup else text[found.end() :]
    return None


def complaint(text: str) -> Complaint | None:
    """Neuron and Tenstorrent log why they failed, and then raise an error with only a number."""
    if any(map(text.__contains__, _PLUGIN_CLUES)):
        for pattern, source, specific in _COMPLAINTS:
            if found := pattern.search(text):
                return Complaint(source, shorten(found["reason"], _REASON_LENGTH), specific)
    return None
