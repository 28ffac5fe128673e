"""Errors: Python exceptions, failed checks, aborts and the runtime's status dumps."""

from __future__ import annotations

from xlalog.model import patterns
from xlalog.model.run import Crash
from xlalog.read.logs import memory
from xlalog.read.logs.reader import Reader
from xlalog.read.logs.tracebacks import Traceback, may_be_frame
from xlalog.read.records import FileSummary, Stream

_EXCEPTION = patterns.lazy(r"((?:[A-Za-z_]\w*\.|<locals>\.)*_?[A-Za-z]\w*)(?::(?: +|$)|$)")
_NAMED_LIKE_ONE = patterns.lazy(r"(?:Error|Exception|Interrupt|Exit|Iteration|Pool|Group)$")
_CAMEL_CASE = patterns.lazy(r"_?[A-Z][a-z]+[A-Z]\w*|.*\.[A-Z]\w+")
_NOT_EXCEPTIONS = ("StackTrace", "OutputShape")
_RUNTIME_WORDS = patterns.lazy(
    r"torch_xla|\bxla\b|XLA|TPU|libtpu|PJRT|pjrt|XRT|Check failed|StatusOr|RESOURCE_EXHAUSTED"
    r"|Resource exhausted|while lowering|INVALID_ARGUMENT|libpython"
)
_ABOUT_TORCH = patterns.lazy(
    r"[/\\]torch(?:_xla)?[/\\]|\b(?:torch|xm|xmp)\.|\b[a-z]+\d\d\[[\d,]*\]"
)
_ABOUT_GPUS = patterns.lazy(r"CUDA|cuDNN|CUBLAS|NCCL|MPS backend")

# Errors that come without a traceback: the words that announce one, and what to call it.
_ANNOUNCED = [
    (patterns.lazy(pattern), name)
    for pattern, name in (
        (
            r"(?:[\d-]{10} [\d:.]{8,20} )?F(?:\d{4} [\d:.]+)? +(?:\d+ +)?\S+:\d+\] (?=\S)",
            "Fatal error",
        ),
        (r"(?=Non-OK-status: )", "Fatal error"),
        (r"(?=(?:\S+:\d+ : )?Check failed: )", "Fatal error"),
        (r"what\(\): +", "C++ exception"),
        (r"Exception in device=\S+ +", "Exception"),
        (r"Status: (?=[A-Z][A-Z_]{5,}: |[A-Z][a-z]+(?: [a-z]+)?: )", "Status"),
        (r"Fatal Python error: ", "Fatal Python error"),
        (r"(?=Segmentation fault|Aborted \(core dumped\)|Bus error)(?!.{40})", "Signal"),
    )
]
_FIRST_LETTERS = frozenset("FNCwESAB2")
_CHAINS = ("The above exception was the direct", "During handling of the above exception")
_PYTEST_PLACE = patterns.lazy(r"(\S+\.py:\d+:) (\w+)$")
_HEADLESS_REACH = 60
_MESSAGE_LINES = 12
_MESSAGE_WIDTH = 2000
_DETAIL_LINES = 1000
_DISTINCT = 2000


class _Error:
    def __init__(self, name: str, message: str, traceback: Traceback | None, chained: bool) -> None:
        self.name = name
        self.lines = [message] if message else []
        self.traceback = traceback
        self.chained = chained
        self.details: list[str] = []
        self.native_frames = 0
        self.in_native = False
        self.ended = False
        self.strays = 0

    @property
    def is_out_of_memory(self) -> bool:
        return any(memory.ANNOUNCES.search(line) for line in self.lines)


class CrashReader(Reader):
    """Other output lands in the middle of a traceback, so only an error line ends one."""

    def __init__(self, summary: FileSummary, stream: Stream) -> None:
        super().__init__(summary, stream)
        self._traceback: Traceback | None = None
        self._error: _Error | None = None
        self._chained = False
        self._ignored = False
        self._since_frame = 0
        self._headless = False

    def line(self, text: str, number: int) -> bool:
        text = text[:_MESSAGE_WIDTH]
        if text.startswith("E   "):  # pytest's mark.
            text = text[1:].strip()
        if self._heading(text) or (self._error and self._continues(self._error, text)):
            return True
        traceback = self._traceback or (Traceback() if may_be_frame(text) else None)
        if traceback and traceback.take(text):
            if self._traceback is None:
                self._finish()
                self._traceback, self._headless = traceback, True
            self._since_frame = 0
            return True
        self._since_frame += 1
        if self._headless and self._since_frame > _HEADLESS_REACH:
            self._traceback, self._headless = None, False
        return bool(text) and self._begins(text)

    def _heading(self, text: str) -> bool:
        if "Traceback (most recent call last)" in text:
            self._finish()
            if self._traceback and not self._headless and self._since_frame <= 2:
                self._traceback.is_shared = True
            else:
                self._traceback, self._headless, self._since_frame = Traceback(), False, 0
        elif text.startswith((*_CHAINS, "Exception ignored in")):
            self._finish()
            self._chained = text.startswith(_CHAINS)
            self._ignored = not self._chained
        else:
            return False
        return True

    def _begins(self, text: str) -> bool:
        if (found := _EXCEPTION.match(text)) and self._is_exception(found[1], text):
            traceback, self._traceback = self._traceback, None
            self._begin(found[1], text[found.end() :], traceback)
            return True
        if text[0] in _FIRST_LETTERS or "Check failed: " in text:
            for pattern, name in _ANNOUNCED:
                if found := pattern.match(text):
                    fatal = Traceback(innermost_first=True) if "Python" in name else None
                    self._begin(name, text[found.end() :], fatal)
                    return True
        if any(map(text.__contains__, memory.CLUES)) and memory.ANNOUNCES.search(text):
            self._begin("Status", text, None)
            return True
        return False

    def _is_exception(self, name: str, text: str) -> bool:
        if self._traceback is None:
            return bool(_NAMED_LIKE_ONE.search(name) and _RUNTIME_WORDS.search(text, len(name)))
        if _NAMED_LIKE_ONE.search(name):
            return not name.rpartition(".")[2].islower()
        just_after = self._since_frame <= 3 and ": " in text and name not in _NOT_EXCEPTIONS
        return just_after and bool(_CAMEL_CASE.fullmatch(name))

    def _begin(self, name: str, message: str, traceback: Traceback | None) -> None:
        self._finish()
        self._error = _Error(name, message, traceback, self._chained and traceback is not None)
        self._chained = False

    def _continues(self, error: _Error, text: str) -> bool:
        if error.name == "Fatal Python error" and error.traceback:
            # Every thread is listed; the first is kept, unless a later one is the current one.
            if text.startswith("Current thread"):
                error.traceback, error.ended = Traceback(innermost_first=True), False
            elif not text and error.traceback.stack():
                error.ended = True
            return text.startswith('File "') and (error.ended or error.traceback.take(text))
        if (place := _PYTEST_PLACE.match(text)) and error.name.endswith(place[2]):
            error.traceback = error.traceback or Traceback()
            return error.traceback.take(place[1])
        if text.startswith(("*** Begin stack trace", "*** End stack trace")):
            error.in_native, error.ended = text[4] == "B", error.ended and text[4] == "B"
        elif error.in_native or text.startswith(("From: ", "frame #", "@ 0x", "@     0x")):
            error.native_frames += bool(text)
            error.in_native = error.in_native and error.native_frames < 500
        elif error.lines and error.is_out_of_memory and (error.details or error.ended or not text):
            return self._detail(error, text)
        elif not text or text.startswith(("Status Propagation Trace", "Exception raised from")):
            error.ended = bool(error.lines)
        elif error.ended or self._interrupts(error, text):
            error.ended = True
            return False
        elif memory.CONTINUES.match(text) and error.is_out_of_memory:
            return self._detail(error, text)
        else:
            error.lines.append(text)
            error.ended = len(error.lines) >= _MESSAGE_LINES
        return True

    @staticmethod
    def _interrupts(error: _Error, text: str) -> bool:
        """Whether a line right after a message is the start of something else."""
        if text.startswith("Status: "):
            return not (error.lines and error.lines[-1].startswith("Non-OK-status"))
        if error.lines and error.lines[-1].endswith("raised:"):
            return False  # Dynamo quotes the real error on the next line.
        found = _EXCEPTION.match(text)
        return (
            text.startswith(('File "', "====", "----", "StackTrace:", '"""'))
            or bool(found and _NAMED_LIKE_ONE.search(found[1]) and error.lines)
            or any(pattern.match(text) for pattern, _ in _ANNOUNCED if error.lines)
        )

    @staticmethod
    def _detail(error: _Error, text: str) -> bool:
        error.ended = True
        if (
            error.strays < 20
            and len(error.details) < _DETAIL_LINES
            and memory.CONTINUES.match(text)
        ):
            error.details.append(text)
            return True
        error.strays += bool(text)
        return False

    def interrupt(self) -> None:
        if self._error:
            self._error.ended, self._error.in_native = True, False

    def _finish(self) -> None:
        error, self._error = self._error, None
        if error is None:
            return
        ignored, self._ignored = self._ignored, False
        message = "\n".join(error.lines)
        frames = error.traceback.stack() if error.traceback else ()
        code = error.traceback.code() if error.traceback else ()
        crash = Crash(
            error.name,
            message,
            frames,
            code,
            self.stream.label or None,
            error.native_frames,
            memory.parse_memory(message, error.details),
            error.chained,
        )
        words = "\n".join([message, *(frame.file for frame in frames), *filter(None, code)])
        native = error.name in ("Fatal error", "Status") or crash.memory
        about_torch = _ABOUT_TORCH.search(words) and not _ABOUT_GPUS.search(message)
        if native or about_torch or _RUNTIME_WORDS.search(words):
            self.summary.mentions_xla = True
        crashes = self.summary.crashes
        if len(crashes) >= _DISTINCT and crash not in crashes:
            self.summary.note("limit", f"only the first {_DISTINCT:,} distinct errors were kept.")
        elif not ignored:
            crashes[crash] = crashes.get(crash, 0) + 1

    def close(self) -> None:
        self._finish()
        if self._traceback and self._traceback.stack() and not self._headless:
            self.summary.cut("a traceback")
        self._traceback = None
