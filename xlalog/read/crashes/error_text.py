"""The text of one error: which of the lines after its first belong to it."""

from __future__ import annotations

from collections import defaultdict

from xlalog.model.graph import Frame, Stack
from xlalog.model.patterns import regex
from xlalog.read import limits
from xlalog.read.crashes import memory
from xlalog.read.crashes.announcements import FAULT, SIGNAL, announced
from xlalog.read.crashes.threads import Threads
from xlalog.read.crashes.tracebacks import Traceback
from xlalog.read.torch_xla.syntax import frame_line

EXCEPTION = regex(r"((?:[A-Za-z_]\w*\.|<locals>\.)*_?[A-Za-z]\w*)(?::(?: +|$)|$)")
EXCEPTION_ENDINGS = (
    *("Error", "Exception", "Interrupt", "SystemExit", "GeneratorExit", "StopIteration"),
    *("ProcessPool", "ExceptionGroup"),
)

_NATIVE_FRAME = regex(r"From: |frame #|(?:PC: )?@ +(?:0x|\.\.\.)")
_XLA_SYMBOL = regex(r"xla::|tpu::|libtpu|_XLAC|torch_xla")
_PROGRAM_COUNTER = regex(r"PC: @ +0x\w+ +\(unknown\) +(\w+::.{1,200})")
_OTHER_OUTPUT = regex(
    r'File "|====|----|StackTrace:|"""|\*\*\* |https://symbolize|Process [\w:\-]+:$'
    r"|Exception in thread |Error in atexit|Output is truncated|Python Frames:"
    r"|\S+:\d+: \w*Warning: |Computation hash: |kernel \S+ restarted|KernelRestarter: "
)
_PROGRESS = regex(
    r"(?i)(?:\b|_)(?:loss|acc(?:uracy)?)\W{1,4}\d*\.\d|\b(?:epoch|step|iter|iteration)\W{1,3}\d"
    r"|\bbatch\W{1,3}\d+ ?/ ?\d"
)
_STEP_NUMBER = regex(r"(?i)\b(?:epoch|step|iter|iteration|batch)\W{1,3}(\d{1,12})")
_FIGURE = regex(r"(?<![\w.])\d+[./]\d+(?![\d.])")
_DIGITS = regex(r"[\d ]+")
_PROGRESS_LINES = 3
_PYTEST_PLACE = regex(r"(\S+\.py:\d+:) (\w+)$")
_MESSAGE_LINES = 12
_DETAIL_LINES = 1000
_NATIVE_LINES = 500
_STRAY_LINES = 20
"""How many lines of other output may come between the parts of one error."""


class ErrorText:
    """`lines` is the message, `details` the body of an out-of-memory report, and `native` the
    C++ stack."""

    def __init__(self, name: str, message: str, traceback: Traceback | None) -> None:
        self.name = name
        self.lines = [message] if message else []
        self.traceback = traceback
        self.threads = Threads() if name == FAULT else None
        self.details: list[str] = []
        self.native: list[str] = []
        self._dynamo_origin: Traceback | None = None
        self._lowering_frames: list[Frame] | None = None
        self._in_native = False
        self._message_ended = name == SIGNAL
        self._strays = 0
        self._progress: set[str] = set()
        self._figures: dict[str, set[str]] = defaultdict(set)

    @property
    def stack(self) -> Stack:
        if self.threads:
            return self.threads.job_stack()
        shown = self.traceback or self._dynamo_origin
        return shown.stack() if shown else ()

    @property
    def code(self) -> tuple[str | None, ...]:
        shown = self.traceback or self._dynamo_origin
        return shown.code() if shown else ()

    @property
    def op_frames(self) -> Stack:
        """The stack that made the failing op, where the error prints one besides its own."""
        if self._dynamo_origin and self.traceback:
            return self._dynamo_origin.stack()
        return tuple(self._lowering_frames or ())

    @property
    def xla_stack(self) -> str:
        """The C++ stack, if it passes through XLA."""
        text = "\n".join(self.native)
        return text if _XLA_SYMBOL.search(text) else ""

    @property
    def is_over(self) -> bool:
        """Whether so much else has been printed that no more of this error will come."""
        return self._strays >= _STRAY_LINES

    @property
    def is_followed_by_progress(self) -> bool:
        """Whether lines follow that report a step or a loss, or that differ only in figures."""
        alike = max(map(len, self._figures.values()), default=0)
        return len(self._progress) >= _PROGRESS_LINES or alike >= 2 * _PROGRESS_LINES

    @property
    def progress_carries_on(self) -> bool:
        """Whether those lines go on from a later step, and do not count from the start."""
        counts = (_STEP_NUMBER.findall(text) for text in self._progress)
        return min((max(map(int, found)) for found in counts if found), default=0) > 1

    @property
    def _is_out_of_memory(self) -> bool:
        return any(memory.ANNOUNCES.search(line) for line in self.lines)

    def end_message(self) -> None:
        self._message_ended, self._in_native = True, False

    def take(self, text: str) -> bool:
        """True if the line is part of this error."""
        if self.is_over:
            return False
        taken = self.threads.take(text) if self.threads else self._take(text)
        if text and not taken:
            self._strays += 1
            if _PROGRESS.search(text):
                self._progress.add(text)
            elif _FIGURE.search(text):
                self._figures[_DIGITS.sub("", text)].add(text)
        return taken

    def _take(self, text: str) -> bool:
        if (place := _PYTEST_PLACE.match(text)) and self.name.endswith(place[2]):
            self.traceback = self.traceback or Traceback()
            return self.traceback.take(place[1])
        return self._op_frame(text) or self._native_line(text) or self._message_line(text)

    def _op_frame(self, text: str) -> bool:
        """Dynamo and a failed lowering both print the op's stack after the message."""
        if text in ("Original traceback:", "from user code:"):
            self._dynamo_origin, self._message_ended = Traceback(), True
        elif text in ("Frames:", "Python Frames:") and self._lowering_frames is None:
            self._lowering_frames, self._message_ended = [], True
        elif self._lowering_frames is not None and (frame := frame_line(text)):
            self._lowering_frames.append(frame)
            del self._lowering_frames[limits.STACK_FRAMES :]
        else:
            return bool(self._dynamo_origin and self._dynamo_origin.take(text))
        return True

    def _native_line(self, text: str) -> bool:
        if text.startswith("*** Begin stack trace"):
            self._in_native = True
        elif text.startswith("*** End stack trace"):
            # A failed check prints its explanation after the stack.
            self._in_native = self._message_ended = False
        elif not (self._in_native or _NATIVE_FRAME.match(text)):
            return False
        elif len(self.native) >= _NATIVE_LINES:
            self._in_native = False
        elif text:
            self.native.append(text)
            if self.name == SIGNAL and (struck := _PROGRAM_COUNTER.match(text)):
                self.lines.append(f"in {struck[1]}")
        return True

    def _message_line(self, text: str) -> bool:
        if self._is_out_of_memory and (self.details or self._message_ended or not text):
            return self._detail(text)
        if not text:
            # A double-spaced paste has a blank line even where the sentence goes on.
            self._message_ended |= bool(self.lines and not self.lines[-1].endswith(":"))
        elif text.startswith(("Status Propagation Trace", "Exception raised from")):
            self._message_ended = bool(self.lines)
        elif self._message_ended or self._is_other_output(text):
            self._message_ended = True
            return False
        elif memory.CONTINUES.match(text) and self._is_out_of_memory:
            return self._detail(text)
        else:
            self.lines.append(text)
            self._message_ended = len(self.lines) >= _MESSAGE_LINES
        return True

    def _is_other_output(self, text: str) -> bool:
        """Whether a line right after a message is the start of something else."""
        if text.startswith("Status: "):
            return not (self.lines and self.lines[-1].startswith("Non-OK-status"))
        if self.lines and self.lines[-1].endswith("raised:"):
            return False  # Dynamo quotes the real error on the next line.
        if _OTHER_OUTPUT.match(text) or (self.lines and _PROGRESS.search(text)):
            return True
        if self.traceback and self.traceback.repeats(text):
            return True
        found = EXCEPTION.match(text)
        is_exception = found and found[1].endswith(EXCEPTION_ENDINGS)
        return bool(self.lines and (is_exception or announced(text)))

    def _detail(self, text: str) -> bool:
        self._message_ended = True
        belongs = len(self.details) < _DETAIL_LINES and bool(memory.CONTINUES.match(text))
        if belongs:
            self.details.append(text)
        return belongs
