"""Errors: Python exceptions, failed checks, aborts and the runtime's status dumps."""

import re
from typing import NamedTuple

from xlalog.model.crash import Crash, Forewarning
from xlalog.model.error_family import Family
from xlalog.model.patterns import regex
from xlalog.read import limits
from xlalog.read.crashes import announcements, memory
from xlalog.read.crashes.announcements import CHECK, FATAL, STATUS, Complaint
from xlalog.read.crashes.error_text import EXCEPTION, EXCEPTION_ENDINGS, ErrorText
from xlalog.read.crashes.meaning import RUNTIME_WORDS, interpreted, is_from_xla
from xlalog.read.crashes.tracebacks import FRAME_CLUES, Traceback, may_be_frame
from xlalog.read.records import FileSummary, Stream
from xlalog.read.text.reader import Reader

_HEADING = "Traceback (most recent call last)"
_CHAINS = ("The above exception was the direct", "During handling of the above exception")
_CLASS_NAME = regex(r"_?[A-Z][a-z]+[A-Z]\w*|.*\.[A-Z]\w+")
# The names of torch.compile's errors do not all end as others do.
_COMPILER_ERRORS = ("torch._dynamo.exc.", "torch._inductor.exc.", "torch._subclasses.", "torch.fx.")
_NOT_EXCEPTIONS = ("StackTrace", "OutputShape")
_ABOUT_TORCH = regex(r"[/\\]torch(?:_xla)?[/\\]|\b(?:torch|xm|xmp)\.|\b[a-z]+\d\d\[[\d,]*\]")
_ABOUT_GPUS = regex(r"CUDA|cuDNN|CUBLAS|NCCL|MPS backend")
# What torch_xla says as it starts, and libtpu around its report of a fatal signal.
_SIGNS_OF_XLA = ("Setting PJRT_DEVICE=", "go/stacktraces", "symbolize.stripped_domain")
_LATE_SPMD = "already initialized on non-virtual XLA device"
_HAS_NO_REASON = regex(r"Error code: \d+|(?i:neuron)|\bnrt_\w+|conversion failed|PJRT_")
_MARKED_ERROR = regex(r"[^:]{1,80}?[>|\]] +(?=[\w.]{1,100}Error: )")
_DIGITS = regex(r"\d+")
_DEATH_FILE = "fault.txt"
"""Where the probe writes what a process died of."""

_MESSAGE_WIDTH = 2000
_LONGEST_PREFIX = 200
_MOST_ERRORS = 2000
_TAIL_REACH = 60
"""Frames without a heading are dropped if no error follows within this many lines."""
_HEADING_REACH = 2
"""A second heading within this many lines of a frame is another rank's, printing at once."""
_ERROR_REACH = 3
"""A class name that does not end like an exception's counts only this close to a frame."""
_RUNS_TO_SURVIVE = 5
"""After this many more executions the job has gone on. Other ranks may run a few as one dies."""


class _Position(NamedTuple):
    """Where in the log an error began: after how many executions, and after which graph."""

    runs: int = 0
    graph: str | None = None


class CrashReader(Reader):
    """Other output lands in the middle of a traceback, so only an error line ends one."""

    ANCHORS = (
        *(_HEADING, *_CHAINS, *EXCEPTION_ENDINGS, *FRAME_CLUES, *_SIGNS_OF_XLA, _LATE_SPMD),
        *_COMPILER_ERRORS,
        *announcements.CLUES,
        *memory.CLUES,
    )

    def __init__(self, summary: FileSummary, stream: Stream) -> None:
        super().__init__(summary, stream)
        self._traceback: Traceback | None = None
        self._has_heading = False
        self._since_frame = 0
        self._prefix: re.Pattern[str] | None = None
        self._previous = ("", -1)
        self._error: ErrorText | None = None
        self._error_position = _Position()
        self._error_is_chained = self._error_has_heading = False
        self._error_is_quoted = self._follows_words = False
        self._error_reason = ""
        self._next_is_chained = False
        self._is_ignored = False
        self._complaint: tuple[Complaint, _Position] | None = None

    def is_idle(self) -> bool:
        awaits_frames = self._traceback and self._since_frame <= _TAIL_REACH
        return not awaits_frames and (self._error is None or self._error.is_over)

    def line(self, text: str, number: int) -> bool:
        text = self._unprefixed(text[:_MESSAGE_WIDTH], number)
        if self._heading(text) or (self._error and self._error.take(text)):
            return True
        traceback = self._traceback or (Traceback() if may_be_frame(text) else None)
        is_near = self._since_frame <= _TAIL_REACH
        if traceback and (is_near or may_be_frame(text)) and traceback.take(text):
            if self._traceback is None:
                self._finish()
                self._traceback, self._has_heading = traceback, False
            self._since_frame = 0
            return True
        self._since_frame += 1
        if not self._has_heading and self._since_frame > _TAIL_REACH:
            self._traceback = None
        return bool(text) and self._begins(text)

    def _unprefixed(self, text: str, number: int) -> str:
        """Learn an unknown prefix from a frame, and take it off the lines that follow.

        `job-7 :: File "a.py", line 3` arrives as the prefix and then the frame, with one number.
        """
        (before, its_number), self._previous = self._previous, (text, number)
        self._follows_words = its_number == number
        if its_number == number and text.startswith('File "') and not may_be_frame(before):
            pieces = map(re.escape, _DIGITS.sub("0", before[:_LONGEST_PREFIX]).split())
            self._prefix = re.compile(r"\s+".join(pieces).replace("0", r"\d+") + r"\s*")
        elif self._prefix and self.is_idle():
            self._prefix = None
        elif self._prefix and (found := self._prefix.match(text)):
            text = text[found.end() :]
        marked = _MARKED_ERROR.match(text)
        if marked and RUNTIME_WORDS.search(text, marked.end()):
            text = text[marked.end() :]
        return text[1:].strip() if text.startswith("E   ") else text  # pytest's mark

    def _heading(self, text: str) -> bool:
        if _HEADING in text:
            self._finish()
            if self._traceback and self._has_heading and self._since_frame <= _HEADING_REACH:
                self._traceback.is_shared = True
            else:
                self._traceback, self._has_heading, self._since_frame = Traceback(), True, 0
        elif text.startswith((*_CHAINS, "Exception ignored in")):
            self._finish()
            self._next_is_chained = text.startswith(_CHAINS)
            self._is_ignored = not self._next_is_chained
        else:
            return False
        return True

    def _begins(self, text: str) -> bool:
        if any(map(text.__contains__, _SIGNS_OF_XLA)):
            self.summary.mentions_xla = True
        if _LATE_SPMD in text and Forewarning(Family.SPMD_TOO_LATE) not in self.summary.facts:
            self.summary.facts.append(Forewarning(Family.SPMD_TOO_LATE))
        if (found := EXCEPTION.match(text)) and self._is_exception(found[1], text):
            traceback, self._traceback = self._traceback, None
            if traceback:
                traceback.end_at(text)
            self._begin(found[1], text[found.end() :], traceback)
            self._error_is_quoted = self._follows_words
        elif complaint := announcements.complaint(text):
            self._note_complaint(complaint)
        elif error := announcements.announced(text):
            self._begin(*error, None)
            self._error_is_quoted = error[0] in (CHECK, STATUS)
        elif any(map(text.__contains__, memory.CLUES)) and memory.ANNOUNCES.search(text):
            self._begin(STATUS, text, None)
            self._error_is_quoted = True
        else:
            return False
        return True

    def _is_exception(self, name: str, text: str) -> bool:
        if name.startswith(_COMPILER_ERRORS) and _CLASS_NAME.fullmatch(name):
            return bool(self._traceback) or name != text.rstrip(":")
        if self._traceback is None:
            return name.endswith(EXCEPTION_ENDINGS) and is_from_xla(text)
        if name.endswith(EXCEPTION_ENDINGS):
            return not name.rpartition(".")[2].islower()
        is_near = self._since_frame <= _ERROR_REACH and name not in _NOT_EXCEPTIONS
        return is_near and bool(_CLASS_NAME.fullmatch(name))

    def _note_complaint(self, complaint: Complaint) -> None:
        """The latest reason is kept, on the whole file: a plugin's lines carry no rank's tag."""
        if complaint.specific or self._complaint is None:
            self._complaint = complaint, self._position()
            self.summary.compiler_complaint = complaint.reason

    def _begin(self, name: str, message: str, traceback: Traceback | None) -> None:
        self._finish()
        self._error = ErrorText(name, message, traceback)
        self._error_position = self._position()
        self._error_has_heading = self._has_heading
        self._error_is_chained = self._next_is_chained and traceback is not None
        self._next_is_chained = False
        self._error_reason = ""
        if self.summary.compiler_complaint and _HAS_NO_REASON.search(message):
            self._error_reason, self._complaint = self.summary.compiler_complaint, None

    def _position(self) -> _Position:
        log = self.stream.dump or self.stream.blocks
        latest = (log.entries[index].graph for index in reversed(log.order[-2:]))
        return _Position(
            max(len(self.stream.blocks), len(self.stream.dump)), next(filter(None, latest), None)
        )

    def _went_on_since(self, position: _Position) -> bool:
        return self._position().runs - position.runs >= _RUNS_TO_SURVIVE

    def interrupt(self) -> None:
        if self._error:
            self._error.end_message()

    def _finish(self) -> None:
        error, self._error = self._error, None
        if error is None:
            return
        is_ignored, self._is_ignored = self._is_ignored, False
        if error.traceback and error.traceback.is_too_deep:
            self.summary.note("limit", f"{limits.deep_stack()}; some of its frames were not read.")
        reason, position = self._error_reason, self._error_position
        message = "\n".join(error.lines)
        if reason not in message:
            message = "\n".join([*error.lines[:1], reason, *error.lines[1:]])
        crash = Crash(
            error.name,
            message,
            error.stack,
            error.code,
            native_frames=len(error.native),
            memory=memory.parse_memory(message, error.details),
            caused_by_previous=self._error_is_chained,
            op_frames=error.op_frames,
            last_graph=position.graph,
            ended_process=self.summary.basename.startswith(_DEATH_FILE),
            in_runtime_thread=bool(error.threads and error.threads.in_runtime_thread),
        )
        about_xla = bool(error.xla_stack) or _is_about_xla(crash)
        self.summary.mentions_xla |= about_xla
        handled = self._was_handled(crash, error, about_xla)
        if not is_ignored:
            self._keep(interpreted(crash._replace(handled=handled), error.xla_stack, reason))

    def _was_handled(self, crash: Crash, error: ErrorText, about_xla: bool) -> bool:
        """Whether the log shows the job going on after the error.

        People paste an error and then the job's log, and a dying job prints its buffered output
        after its traceback. So what follows counts only if executions came before the error too,
        or if the error looks caught: quoted by the job, or with a traceback short of the script.
        """
        position = self._error_position
        looks_caught = not crash.left_the_script if crash.frames else self._error_is_quoted
        if self._went_on_since(position):
            return looks_caught or bool(crash.frames and (position.runs or not about_xla))
        # A paste may have lost its outer frames, and one worker may die while others train on.
        is_whole = not crash.frames or (self._error_has_heading and not crash.ended_a_worker)
        # A script flushes its output before a fatal traceback. With -m, runpy's frame is outermost.
        is_at_top = bool(crash.frames) and crash.frames[-1].function == "<module>"
        looks_caught = looks_caught or (is_at_top and error.progress_carries_on)
        return looks_caught and is_whole and error.is_followed_by_progress

    def _keep(self, crash: Crash) -> None:
        crash, crashes = crash._replace(rank=self.stream.label or None), self.summary.crashes
        if len(crashes) >= _MOST_ERRORS and crash not in crashes:
            self.summary.note(
                "limit", f"only the first {_MOST_ERRORS:,} distinct errors were kept."
            )
        else:
            crashes[crash] = crashes.get(crash, 0) + 1

    def close(self) -> None:
        self._finish()
        if self._complaint:  # No exception took it up.
            (source, reason, _), position = self._complaint
            crash = Crash(
                source,
                reason,
                memory=memory.parse_memory(reason, []),
                handled=self._went_on_since(position),
                last_graph=position.graph,
            )
            self.summary.mentions_xla = True
            self._keep(interpreted(crash))
        if self._traceback and self._traceback.stack() and self._has_heading:
            self.summary.cut("a traceback")
        self._traceback = self._complaint = None


def _is_about_xla(crash: Crash) -> bool:
    """Any program can leave a traceback. This says whether a PyTorch/XLA job may have."""
    files = (frame.file for frame in crash.frames)
    words = "\n".join([*files, *filter(None, crash.code), crash.text])
    about_torch = _ABOUT_TORCH.search(words) and not _ABOUT_GPUS.search(crash.message)
    from_runtime = crash.error in (CHECK, FATAL, STATUS) or crash.memory or is_from_xla(crash.text)
    return bool(from_runtime or about_torch or RUNTIME_WORDS.search(words))
