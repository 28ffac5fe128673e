"""What TORCH_LOGS=recompiles,graph_breaks prints, and the warnings that Dynamo always prints."""

from __future__ import annotations

from xlalog.model.dynamo import CompileMessages
from xlalog.model.graph import Frame
from xlalog.model.patterns import regex
from xlalog.read.dynamo.breaks import STACK_HEADINGS
from xlalog.read.dynamo.frames import FRAME_LINE, NOWHERE
from xlalog.read.dynamo.guards import VERSION
from xlalog.read.dynamo.messages import dynamo_log
from xlalog.read.records import FileSummary, Stream
from xlalog.read.text.reader import Reader

_MOST_MESSAGES = 20_000
_MOST_LINES = 400
_REACH = 500

# torch ends its prefix with the log's name, or else with the compile's number or its own line.
_NAMED_PREFIX = regex(r"__(?:recompiles(?:_verbose)?|graph_breaks)(?:\]|:(?: \[DEBUG\])?)")
_OTHER_PREFIX = regex(
    r"(?:^|\s)\[!?[0-9]{1,9}(?:/[0-9]{1,9}){1,2}(?:_[0-9]+)?\](?=\s|$)|_dynamo/[\w/]+\.py:[0-9]+\]"
)
_RECOMPILE = regex(r"Recompiling function (\S+) in (.{1,1000}?):([0-9]{1,9})\b")
_LIMIT = regex(r"torch\._dynamo hit config\.(\w+_limit \([0-9]{1,9}\))")
_LIMIT_FUNCTION = regex(r"function: '(\S+)' \((.{1,1000}):([0-9]{1,9})\)")
_LIMIT_REASON = regex(r"(?:last reason|reasons): +(.*)")
_BREAK = regex(
    r"Graph break(?: \(user stack suppressed[^)]*\))? in user code at "
    r"|Graph break:(?: skip:)? from user code at:|Graph break from `Tensor\.item\(\)`"
)
_LISTED = regex(r"(?:^|\s)- (.*)")


def _continues_stack(reason: str, text: str) -> bool:
    """Newer releases follow a failed guard with the stack that made it."""
    after_frame = FRAME_LINE.match(reason.rpartition("\n")[2])
    return bool(after_frame or FRAME_LINE.match(text) or text == "User stack trace:")


class _Message:
    """One message, gathered line by line."""

    def take(self, text: str) -> bool:
        """False if the line is no part of it."""
        raise NotImplementedError

    def result(self) -> CompileMessages | None:
        """None if it was cut off before it said anything."""
        raise NotImplementedError


class _Recompile(_Message):
    def __init__(self, function: Frame) -> None:
        self._function = function
        self._reasons: list[str] = []

    def take(self, text: str) -> bool:
        # The clean-up of prefixes may have taken the dash before each item.
        listed = _LISTED.search(text)
        item = listed[1] if listed and not VERSION.match(text) else text
        is_numbered = bool(self._reasons and VERSION.match(self._reasons[-1]))
        if VERSION.match(item) or (text.startswith("- ") and not is_numbered):
            self._reasons.append(item)
        elif is_numbered and (text.startswith("- ") or _continues_stack(self._reasons[-1], item)):
            self._reasons[-1] += f"\n{item}"
        else:
            return not text or "guard failure" in text or text.endswith(" failures:")
        return True

    def result(self) -> CompileMessages | None:
        reasons = tuple(self._reasons)
        return CompileMessages(self._function, reasons=reasons) if reasons else None


class _Limit(_Message):
    def __init__(self, limit: str) -> None:
        self._found = CompileMessages(NOWHERE, failure=limit)

    def take(self, text: str) -> bool:
        if named := _LIMIT_FUNCTION.search(text, 0, 3 * _REACH):
            self._found = self._found._replace(function=Frame(named[1], named[2], int(named[3])))
        elif reason := _LIMIT_REASON.search(text):
            self._found = self._found._replace(reasons=(reason[1],))
        elif self._found.reasons and _continues_stack(self._found.reasons[0], text):
            self._found = self._found._replace(reasons=(f"{self._found.reasons[0]}\n{text}",))
        else:
            return False
        return True

    def result(self) -> CompileMessages | None:
        return None if self._found.function == NOWHERE else self._found


class _Break(_Message):
    """Free text, then the job's stack, and in some releases a traceback of Dynamo's own."""

    def __init__(self, header: str) -> None:
        self._lines = [header]
        self._in_stack = header.endswith(STACK_HEADINGS)
        self._in_traceback = False

    def take(self, text: str) -> bool:
        last = self._lines[-1]
        if self._in_traceback:
            self._in_traceback = not text.startswith("torch._dynamo.exc.Unsupported")
        elif self._in_stack:
            # Only a message that gives its reason last goes on with a traceback.
            lacks_reason = self._lines[0].endswith(STACK_HEADINGS)
            self._in_traceback = lacks_reason and text.startswith("Traceback (most")
            is_stack = FRAME_LINE.match(text) or FRAME_LINE.match(last) or not text.strip("^~")
            if not (is_stack or self._in_traceback):
                return False
        elif text.startswith("Traceback (most") or self._is_whole_without_stack():
            return False
        self._in_stack |= text.endswith(STACK_HEADINGS)
        self._lines.append(text)
        return True

    def awaits(self, text: str) -> bool:
        """The warning about `item()` heads its stack with what otherwise starts a message."""
        return not self._in_stack and "item()" in self._lines[0] and text.endswith(STACK_HEADINGS)

    def _is_whole_without_stack(self) -> bool:
        return "suppressed" in self._lines[0] and self._lines[-1].startswith("Explanation: ")

    def result(self) -> CompileMessages | None:
        return CompileMessages(NOWHERE, breaks=("\n".join(self._lines),))


class DynamoReader(Reader):
    ANCHORS = ("Recompiling function ", "torch._dynamo hit ", "Graph break", "__graph_breaks")

    def __init__(self, summary: FileSummary, stream: Stream) -> None:
        super().__init__(summary, stream)
        self._open: _Message | None = None
        self._opened_at = self._lines_seen = 0
        self._is_named = False
        self._found: dict[object, CompileMessages] = {}

    def is_idle(self) -> bool:
        return self._open is None

    def line(self, text: str, number: int) -> bool:
        if self._open is None and not any(anchor in text for anchor in self.ANCHORS):
            return False
        named = _NAMED_PREFIX.search(text, 0, _REACH)
        prefixes = [named] if named else list(_OTHER_PREFIX.finditer(text, 0, _REACH))[:2]
        body = text[prefixes[-1].end() :].strip() if prefixes else text
        is_item_warning = isinstance(self._open, _Break) and self._open.awaits(body)
        if not is_item_warning and (message := _opened_by(body)):
            self._finish()
            self._open, self._opened_at, self._is_named = message, number, bool(named)
            return True
        self._lines_seen += 1
        if self._open and self._lines_seen < _MOST_LINES:
            # In a log that names its lines, the job's own may fall in the middle of a message.
            is_apart = self._is_named and not named
            if not (is_apart and isinstance(self._open, _Break)) and self._open.take(body):
                self._lines_seen -= bool(named)
                return True
            if is_apart or (named and isinstance(self._open, _Recompile)):
                return bool(named)
        self._finish()
        return bool(named)

    def _finish(self) -> None:
        message, self._open, self._lines_seen = self._open, None, 0
        found = message.result() if message else None
        if message and not found:
            self.summary.cut("a message of Dynamo's", self._opened_at)
        elif found and len(self._found) >= _MOST_MESSAGES:
            self.summary.note(
                "limit", f"only Dynamo's first {_MOST_MESSAGES:,} messages were read."
            )
        elif found:
            self._keep(found)

    def _keep(self, new: CompileMessages) -> None:
        """Ranks that share a log without a tag repeat one another, so each version counts once."""
        versions = [int(found[1]) for found in map(VERSION.match, new.reasons) if found]
        if new.failure:
            # The refused compile has just been logged as a recompile, with all of its reasons.
            earlier = [key for key, one in self._found.items() if one.function == new.function]
            key = earlier[-1] if earlier else new
            self._found[key] = self._found.get(key, new)._replace(failure=new.failure)
        else:
            self._found.setdefault((new.function, max(versions)) if versions else new, new)

    def close(self) -> None:
        self._finish()
        log = dynamo_log(list(self._found.values()), (), self.stream.label or None, is_whole=False)
        if log.compiles or log.breaks:
            self.summary.facts.append(log)


def _opened_by(text: str) -> _Message | None:
    if found := _RECOMPILE.search(text, 0, 3 * _REACH):
        return _Recompile(Frame(found[1], found[2], int(found[3])))
    if found := _LIMIT.search(text, 0, _REACH):
        return _Limit(found[1])
    if found := _BREAK.search(text, 0, _REACH):
        return _Break(text[found.start() :])
    return None
