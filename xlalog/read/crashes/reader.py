"""Errors: Python exceptions, failed checks, aborts and the runtime's status dumps."""

from __future__ import annotations

import re

from xlalog.model.crash import Crash
from xlalog.read.crashes import memory
from xlalog.read.crashes.error_text import EXCEPTION, NAMED_LIKE_ONE, ErrorText, announced
from xlalog.read.crashes.tracebacks import Traceback, may_be_frame
from xlalog.read.records import FileSummary, Stream
from xlalog.read.text.reader import Reader

_CAMEL_CASE = re.compile(r"_?[A-Z][a-z]+[A-Z]\w*|.*\.[A-Z]\w+")
_NOT_EXCEPTIONS = ("StackTrace", "OutputShape")
_RUNTIME_WORDS = re.compile(
    r"torch_xla|\bxla\b|XLA|TPU|libtpu|PJRT|pjrt|XRT|Check failed|StatusOr|RESOURCE_EXHAUSTED"
    r"|Resource exhausted|while lowering|INVALID_ARGUMENT|libpython"
)
_ABOUT_TORCH = re.compile(r"[/\\]torch(?:_xla)?[/\\]|\b(?:torch|xm|xmp)\.|\b[a-z]+\d\d\[[\d,]*\]")
_ABOUT_GPUS = re.compile(r"CUDA|cuDNN|CUBLAS|NCCL|MPS backend")
# What torch_xla says as it starts, and libtpu around its report of a fatal signal.
_SIGNS_OF_XLA = ("Setting PJRT_DEVICE=", "go/stacktraces", "symbolize.stripped_domain")
_NEURON_REASON = re.compile(r"\[NCC_[A-Z]+\d+\] .{1,300}")
_CHAINS = ("The above exception was the direct", "During handling of the above exception")
_HEADLESS_REACH = 60
_MESSAGE_WIDTH = 2000
_DISTINCT = 2000
_WENT_ON = 5
"""After this many more executions, an error that has nothing to do with XLA was handled."""


class CrashReader(Reader):
    """Other output lands in the middle of a traceback, so only an error line ends one."""

    def __init__(self, summary: FileSummary, stream: Stream) -> None:
        super().__init__(summary, stream)
        self._traceback: Traceback | None = None
        self._error: ErrorText | None = None
        self._error_is_chained = False
        self._runs_before_error = 0
        self._chained = False
        self._ignored = False
        self._since_frame = 0
        self._headless = False

    def line(self, text: str, number: int) -> bool:
        text = text[:_MESSAGE_WIDTH]
        if text.startswith("E   "):  # pytest's mark.
            text = text[1:].strip()
        if self._heading(text) or (self._error and self._error.take(text)):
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
        if "[NCC_" in text and (reason := _NEURON_REASON.search(text)):
            self.summary.compiler_complaint = reason[0]
        if any(map(text.__contains__, _SIGNS_OF_XLA)):
            self.summary.mentions_xla = True
        if (found := EXCEPTION.match(text)) and self._is_exception(found[1], text):
            traceback, self._traceback = self._traceback, None
            self._begin(found[1], text[found.end() :], traceback)
        elif error := announced(text):
            self._begin(*error, None)
        elif any(map(text.__contains__, memory.CLUES)) and memory.ANNOUNCES.search(text):
            self._begin("Status", text, None)
        else:
            return False
        return True

    def _is_exception(self, name: str, text: str) -> bool:
        if self._traceback is None:
            return bool(NAMED_LIKE_ONE.search(name) and _RUNTIME_WORDS.search(text, len(name)))
        if NAMED_LIKE_ONE.search(name):
            return not name.rpartition(".")[2].islower()
        just_after = self._since_frame <= 3 and ": " in text and name not in _NOT_EXCEPTIONS
        return just_after and bool(_CAMEL_CASE.fullmatch(name))

    def _begin(self, name: str, message: str, traceback: Traceback | None) -> None:
        self._finish()
        self._error = ErrorText(name, message, traceback)
        complaint = self.summary.compiler_complaint
        if complaint and "neuron" in message.lower() and "[NCC_" not in message:
            self._error.lines.append(complaint)  # The exception has only an exit status.
        self._error_is_chained, self._chained = self._chained and traceback is not None, False
        self._runs_before_error = self._runs()

    def _runs(self) -> int:
        return max(len(self.stream.blocks), len(self.stream.dump))

    def interrupt(self) -> None:
        if self._error:
            self._error.end()

    def _finish(self) -> None:
        error, self._error = self._error, None
        if error is None:
            return
        ignored, self._ignored = self._ignored, False
        message = "\n".join(error.lines)
        frames = error.traceback.stack() if error.traceback else ()
        code = error.traceback.code() if error.traceback else ()
        report = memory.parse_memory(message, error.details)
        words = "\n".join([message, *(frame.file for frame in frames), *filter(None, code)])
        native = error.name in ("Fatal error", "Status") or report or error.in_xla
        about_torch = _ABOUT_TORCH.search(words) and not _ABOUT_GPUS.search(message)
        about_xla = bool(native or about_torch or _RUNTIME_WORDS.search(words))
        self.summary.mentions_xla |= about_xla
        went_on = self._runs() - self._runs_before_error >= _WENT_ON
        crash = Crash(
            error.name,
            message,
            frames,
            code,
            self.stream.label or None,
            error.native_frames,
            report,
            self._error_is_chained,
            origin=error.origin,
            out_of_memory=bool(report) or memory.is_exhausted(error.name, message),
            handled=went_on and bool(frames) and not about_xla,
        )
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
