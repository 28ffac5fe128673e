"""Traceback frames, as Python, IPython, Colab, pytest, rich and faulthandler print them."""

from __future__ import annotations

from xlalog.model.graph import Frame, Stack
from xlalog.model.patterns import regex
from xlalog.read import limits

_LINE = r"(?P<line>\d{1,9})"
_CALL = r"(?P<function><cell line: \d+>|[\w.<>]+)"
_FRAMES = [
    regex(pattern)
    for pattern in (
        rf'File ["“](?P<file>[^"”]+)["”], line {_LINE},?(?: in (?P<function>\S+))?',
        rf"(?P<file>Cell In ?\[\d+\]), line {_LINE}(?:, in {_CALL})?",
        rf"File (?P<file>.{{1,1000}}?):{_LINE}(?:, in {_CALL}|$)",
        rf"│ (?P<file>\S+\.py):{_LINE} in (?P<function>\S+)",
        rf"(?P<file>\S+\.py):{_LINE}:(?: in (?P<function>\S+))?$",
        # These leave the line number to an arrow further down.
        rf"(?P<file>Input In \[\d+\]), in {_CALL}",
        rf"(?P<file><[\w\-]+>|[/~\w]\S*\.pyx?|/.{{1,1000}}?\.py) in {_CALL}(?:\(|$)",
    )
]
_ARROW = regex(rf"-+> *{_LINE}(?: |$)")

_LONGEST_FRAME = 4096
_SHARED_REACH = 200
"""How many frames one rank may be ahead of another that prints the same traceback."""

_FRAME_STARTS = ("File ", "<ipython", "Cell In", "Input In")
FRAME_CLUES = (*_FRAME_STARTS, ".py in ", ".pyx in ", ".py:0 in ", ".py:0: in ", ".py:0:\n")
"""The first frame of a traceback holds one of these, digits aside."""
_FRAME_CLUE = regex(r"\.py(?:x? in |:\d+(?::? in |:$))")


def may_be_frame(text: str) -> bool:
    """A quick test, to spare most lines the patterns."""
    return text.startswith(_FRAME_STARTS) or (".py" in text and bool(_FRAME_CLUE.search(text)))


class Traceback:
    """Frames gathered line by line. Source lines, and anything else between them, are skipped.

    `is_shared` says that several ranks are printing it at once, so that frames come repeated.
    `is_too_deep` says that outer frames were dropped.
    """

    def __init__(self, innermost_first: bool = False) -> None:
        self._innermost_first = innermost_first
        self._frames: list[Frame] = []
        self._codes: list[str | None] = []
        self._other_lines: set[str] = set()
        self._awaits_code = False
        self._had_arrow = False
        self.is_shared = False
        self.is_too_deep = False

    def take(self, text: str) -> bool:
        """True if the line named a frame or its line number."""
        if len(text) > _LONGEST_FRAME:
            return False
        if self._frames and (arrow := _ARROW.match(text)):
            if self._had_arrow:  # GitHub drops `<ipython-input-3>` from a paste, as an HTML tag.
                self._add(Frame("", "<ipython-input-?>", 0))
            self._had_arrow = True
            self._frames[-1] = self._frames[-1]._replace(line=int(arrow["line"]))
            self._codes[-1] = text[arrow.end() :].strip() or None
            return True
        found = next(filter(None, (pattern.match(text) for pattern in _FRAMES)), None)
        if found is None:
            # Where ranks print at once, the line after a frame may be another rank's.
            if self._awaits_code and text and not text[0].isdigit() and not self.is_shared:
                self._codes[-1] = text
            if len(self._other_lines) < limits.STACK_FRAMES:
                self._other_lines.add(text)
            self._awaits_code = False
            return False
        fields = found.groupdict()
        function = (fields["function"] or "<module>").rpartition(".")[2]
        name = "<module>" if function.startswith("<cell") else function
        frame = Frame(name, fields["file"], int(fields.get("line") or 0))
        is_new = not (self.is_shared and frame in self._frames[-_SHARED_REACH:])
        if is_new:
            self._add(frame)
        self._awaits_code = is_new and text.startswith('File "') and not self._innermost_first
        return True

    def _add(self, frame: Frame) -> None:
        if len(self._frames) >= limits.STACK_FRAMES:
            outermost = -1 if self._innermost_first else 0
            del self._frames[outermost], self._codes[outermost]
            self.is_too_deep = True
        self._frames.append(frame)
        self._codes.append(None)
        self._had_arrow = False

    def end_at(self, error_line: str) -> None:
        """Where Python could not show a frame's source, the line after it is the error's own."""
        if self._codes[-1:] == [error_line]:
            self._codes[-1] = None

    def repeats(self, text: str) -> bool:
        """Whether a line is a slower rank's copy of one in this traceback."""
        return self.is_shared and text in self._other_lines

    def stack(self) -> Stack:
        """Innermost first."""
        return tuple(self._frames if self._innermost_first else reversed(self._frames))

    def code(self) -> tuple[str | None, ...]:
        """The source line that the traceback shows for each frame of `stack`."""
        return tuple(self._codes if self._innermost_first else reversed(self._codes))
