"""The text of one error: where it starts without a traceback, and which lines belong to it."""

from __future__ import annotations

import re

from xlalog.model.graph import Frame
from xlalog.read.crashes import memory
from xlalog.read.crashes.tracebacks import Traceback
from xlalog.read.graphs.grammar import source_frames

EXCEPTION = re.compile(r"((?:[A-Za-z_]\w*\.|<locals>\.)*_?[A-Za-z]\w*)(?::(?: +|$)|$)")
NAMED_LIKE_ONE = re.compile(r"(?:Error|Exception|Interrupt|Exit|Iteration|Pool|Group)$")
FAULT = "Fatal Python error"

_SHELL_SIGNAL = r"(?:Segmentation fault|Aborted|Bus error|Illegal instruction|Killed)"

# Errors that come without a traceback: the words that announce one, and what to call it.
# The message is the group `only` if there is one, and otherwise the rest of the line.
_ANNOUNCED = [
    (re.compile(pattern), name)
    for pattern, name in (
        (
            r"(?:[\d-]{10} [\d:.]{8,20} )?F(?:\d{4} [\d:.]+)? +(?:\d+ +)?\S+:\d+\] (?=\S)",
            "Fatal error",
        ),
        (r"(?=Non-OK-status: )", "Fatal error"),
        (r"(?=(?:\S+:\d+ : )?Check failed: )", "Fatal error"),
        (r".{0,80}?(?<= )(?=(?:torch_xla|tensorflow)/\S+:\d+ : Check failed: )", "Fatal error"),
        (r"what\(\): +", "C++ exception"),
        (r"Exception in device=\S+ +", "Exception"),
        (r"Status: (?=[A-Z][A-Z_]{5,}: |[A-Z][a-z]+(?: [a-z]+)?: )", "Status"),
        (rf"{FAULT}: ", FAULT),
        (r"(?=Segmentation fault|Aborted \(core dumped\)|Bus error|Killed$)(?!.{40})", "Signal"),
        (rf"\S+: line \d+: +\d+ (?P<only>{_SHELL_SIGNAL})", "Signal"),
        (r"\*\*\* (?P<only>SIG[A-Z]{3,4})\b.{0,200}? received ", "Signal"),
        (r"traceback : Signal \d+ \((?P<only>SIG[A-Z]{3,4})\)", "Signal"),  # torchrun's summary
        (r"(?P<only>The Kernel crashed|Your session crashed)", "Signal"),  # VS Code and Colab
    )
]
_FIRST_LETTERS = frozenset("FNCwESABKtTY*2")
_NATIVE_FRAME = re.compile(r"From: |frame #|(?:PC: )?@ +(?:0x|\.\.\.)")
_PROGRAM_COUNTER = re.compile(r"PC: @ +0x\w+ +\(unknown\) +(\w+::.{1,200})")
_OTHER_OUTPUT = re.compile(
    r'File "|====|----|StackTrace:|"""|\*\*\* |https://symbolize|Process [\w:\-]+:$'
    r"|Exception in thread |Error in atexit|Output is truncated|Python Frames:"
)
_PYTEST_PLACE = re.compile(r"(\S+\.py:\d+:) (\w+)$")
_NODE_LOCATION = re.compile(r"\blocation=([^\s,]{1,300}):(\d{1,9})")
_MESSAGE_LINES = 12
_DETAIL_LINES = 1000


def announced(text: str) -> tuple[str, str] | None:
    """The name and message of an error that the line opens, other than a Python exception."""
    if text[0] in _FIRST_LETTERS or "Check failed: " in text or ": line " in text:
        for pattern, name in _ANNOUNCED:
            if found := pattern.match(text):
                return name, found["only"] if found.lastgroup else text[found.end() :]
    return None


class ErrorText:
    """`lines` is the message and `details` the body of an out-of-memory report."""

    def __init__(self, name: str, message: str, traceback: Traceback | None) -> None:
        self.name = name
        self.lines = [message] if message else []
        self.traceback = Traceback(innermost_first=True) if name == FAULT else traceback
        self.details: list[str] = []
        self.native_frames = 0
        self.in_xla = False
        self._traced_from: Traceback | None = None
        self._in_native = False
        self._ended = name == "Signal"
        self._strays = 0

    @property
    def origin(self) -> Frame | None:
        """The line that made the failing op, where the message names it."""
        if self._traced_from and (frames := self._traced_from.stack()):
            return frames[0]
        found = _NODE_LOCATION.search("\n".join(self.lines))
        return next(iter(source_frames(found[1], int(found[2]))), None) if found else None

    @property
    def _is_out_of_memory(self) -> bool:
        return any(memory.ANNOUNCES.search(line) for line in self.lines)

    def end(self) -> None:
        self._ended, self._in_native = True, False

    def take(self, text: str) -> bool:
        """True if the line is part of this error."""
        if self.name == FAULT and self.traceback:
            return self._thread_line(self.traceback, text)
        if (place := _PYTEST_PLACE.match(text)) and self.name.endswith(place[2]):
            self.traceback = self.traceback or Traceback()
            return self.traceback.take(place[1])
        if text in ("Original traceback:", "from user code:"):  # Dynamo's, after the message.
            self._traced_from, self._ended = Traceback(), True
        elif self._traced_from and self._traced_from.take(text):
            return True
        elif text.startswith(("*** Begin stack trace", "*** End stack trace")):
            self._in_native, self._ended = text[4] == "B", self._ended and text[4] == "B"
        elif self._in_native or _NATIVE_FRAME.match(text):
            self.native_frames += bool(text)
            if self.name == "Signal" and (struck := _PROGRAM_COUNTER.match(text)):
                self.lines.append(f"in {struck[1]}")
            self.in_xla = self.in_xla or bool(re.search(r"xla::|tpu::|libtpu|_XLAC", text))
            self._in_native = self._in_native and self.native_frames < 500
        else:
            return self._message_line(text)
        return True

    def _thread_line(self, traceback: Traceback, text: str) -> bool:
        """Every thread is listed; the first is kept, unless a later one is the current one."""
        if text.startswith("Current thread"):
            self.traceback, self._ended = Traceback(innermost_first=True), False
        elif not text and traceback.stack():
            self._ended = True
        return text.startswith('File "') and (self._ended or traceback.take(text))

    def _message_line(self, text: str) -> bool:
        if self._is_out_of_memory and (self.details or self._ended or not text):
            return self._detail(text)
        if not text:
            # A double-spaced paste has a blank line even where the sentence goes on.
            self._ended = self._ended or bool(self.lines and not self.lines[-1].endswith(":"))
        elif text.startswith(("Status Propagation Trace", "Exception raised from")):
            self._ended = bool(self.lines)
        elif self._ended or self._is_other_output(text):
            self._ended = True
            return False
        elif memory.CONTINUES.match(text) and self._is_out_of_memory:
            return self._detail(text)
        else:
            self.lines.append(text)
            self._ended = len(self.lines) >= _MESSAGE_LINES
        return True

    def _is_other_output(self, text: str) -> bool:
        """Whether a line right after a message is the start of something else."""
        if text.startswith("Status: "):
            return not (self.lines and self.lines[-1].startswith("Non-OK-status"))
        if self.lines and self.lines[-1].endswith("raised:"):
            return False  # Dynamo quotes the real error on the next line.
        if _OTHER_OUTPUT.match(text) or (self.traceback and self.traceback.repeats(text)):
            return True
        found = EXCEPTION.match(text)
        return bool(self.lines and ((found and NAMED_LIKE_ONE.search(found[1])) or announced(text)))

    def _detail(self, text: str) -> bool:
        self._ended = True
        has_room = self._strays < 20 and len(self.details) < _DETAIL_LINES
        if has_room and memory.CONTINUES.match(text):
            self.details.append(text)
            return True
        self._strays += bool(text)
        return False
