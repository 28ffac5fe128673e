"""The frames of a traceback, as Python, IPython, Colab, rich and faulthandler print them."""

from __future__ import annotations

from xlalog.model import patterns
from xlalog.model.graph import Frame, Stack
from xlalog.read import limits

_LINE = r"(?P<line>\d{1,9})"
_CALL = r"(?P<function><cell line: \d+>|[\w.<>]+)"
_FRAMES = [
    patterns.lazy(pattern)
    for pattern in (
        rf'File ["“](?P<file>[^"”]+)["”], line {_LINE},?(?: in (?P<function>\S+))?',
        rf"(?P<file>Cell In ?\[\d+\]), line {_LINE}(?:, in {_CALL})?",
        rf"File (?P<file>.{{1,1000}}?):{_LINE}(?:, in {_CALL}|$)",
        rf"│ (?P<file>\S+\.py):{_LINE} in (?P<function>\S+)",
        # These leave the line number to an arrow further down.
        rf"(?P<file>Input In \[\d+\]), in {_CALL}",
        rf"(?P<file><[\w\-]+>|[/~\w]\S*\.pyx?|/.{{1,1000}}?\.py) in {_CALL}(?:\(|$)",
    )
]
_ARROW = patterns.lazy(rf"-+> *{_LINE}(?: |$)")


class Traceback:
    """Frames gathered line by line. Source lines, and anything else between them, are passed."""

    def __init__(self, innermost_first: bool = False) -> None:
        self._innermost_first = innermost_first
        self._frames: list[Frame] = []
        self._codes: list[str | None] = []
        self._awaits_code = False

    def take(self, text: str) -> bool:
        """True if the line named a frame or its line number."""
        if len(text) > 4096:
            return False
        if self._frames and (arrow := _ARROW.match(text)):
            self._frames[-1] = self._frames[-1]._replace(line=int(arrow["line"]))
            self._codes[-1] = text[arrow.end() :].strip() or None
            return True
        found = next(filter(None, (pattern.match(text) for pattern in _FRAMES)), None)
        if found is None:
            if self._awaits_code and text and not text[0].isdigit():
                self._codes[-1] = text
            self._awaits_code = False
            return False
        fields = found.groupdict()
        function = (fields["function"] or "<module>").rpartition(".")[2]
        if len(self._frames) >= limits.STACK_FRAMES:
            del self._frames[-1], self._codes[-1]
        self._frames.append(
            Frame(
                "<module>" if function.startswith("<cell") else function,
                fields["file"],
                int(fields.get("line") or 0),
            )
        )
        self._codes.append(None)
        self._awaits_code = text.startswith('File "') and not self._innermost_first
        return True

    def stack(self) -> Stack:
        """Innermost first."""
        return tuple(self._frames if self._innermost_first else reversed(self._frames))

    def code(self) -> tuple[str | None, ...]:
        """The source line that the traceback shows for each frame of `stack`."""
        return tuple(self._codes if self._innermost_first else reversed(self._codes))
