"""What launchers, loggers and Markdown put around a line.

The patterns see lines whose digits have all become 0, so that one decision serves every line of
the same shape. Decorations that are not listed are learned from lines that we recognise.
"""

import functools
import re
from typing import NamedTuple

from xlalog.model.patterns import regex
from xlalog.read.text.framing import TAGS

_CLOCK = r"00:00:00(?:[.,]0+)?"
_DATE = r"(?:0000[-/]00[-/]00|00/00/0000|00/00/00|00-00|0000)"
_LEVEL = r"(?:DEBUG|INFO|WARNING|WARN|ERROR|CRITICAL|NOTICE)"
_SOURCE = r"[\w./\-]{1,120}:0+"
_BAR = (
    r"(?:0+%(?:\|[^|]{0,200}\|)? +[0.]+[kMG]?/[0.]+[kMG]?|0+it) "
    r"\[0+:00[^\]]{0,200}\]"
)
# Fatal log lines keep their prefix, which is all that marks them as fatal.
_NATIVE_LOG = (
    rf"0000-00-00 {_CLOCK}: [IWE] +(?:0+ )?{_SOURCE}\]|\[?[IWE]0000 [0:.]+ +(?:0+ +)?{_SOURCE}\]"
)
_RANK_WORD = (
    r"(?:(?:local|global)[ _]?)?(?:rank|default|worker|host|node|proc(?:ess)?|replica|task)"
)

_PLAIN = "|".join(
    [
        rf"\[?(?:{_DATE}[T ])?{_CLOCK}(?:Z|[+-]00:?00| UTC)?\]?:?(?: std(?:out|err) [FP])?",
        rf"\[ *0+\.0+\]|0+\.0s\s+0+(?=\s|$)|[A-Z][a-z][a-z] [ 0]0 {_CLOCK}",
        r"[A-Z][a-z][a-z] 00?, 0000, 00?:00:00(?:.{1,3}[AP]M)?",  # Colab's runtime log
        rf"(?:- )?(?:[\w.\-]{{1,60}} - )?{_LEVEL} -(?: [\w.\-:]{{1,80}} -(?= |$))?",
        rf"\| {_LEVEL} *\| [\w.:<>]{{1,120}} -",
        rf"\[{_LEVEL}(?:\|{_SOURCE})?\]:?|{_LEVEL}(?::[\w.\-]{{1,80}}:|:|(?=\s|$))",
        rf"\[?{_SOURCE}\]:?|pt-xla-profiler:|>+(?= |$)|>(?=[A-Z\[#%>])",
        r"```(?:(?:python|py|text|txt|bash|sh|shell|console|log|mlir|llvm)$)?|`|~~~+\w*$",
        r"</?(?:pre|code|details|p)>",
        r"0+:(?=[A-Za-z\[#}*])|0{5,}:(?= |$)",  # grep -n
        rf"(?=.*\[0+:00)(?:[^|\r]{{0,80}}?: +)?{_BAR}",
    ]
)
_IDENTITY = "|".join(
    [
        rf"\[(?i:{_RANK_WORD}|xla|tpu|gpu)[ :=_\-]{{0,2}}0+(?:/0+)?\]:?",
        r"\[0+,0+\]<std(?:out|err)>:|\[0{1,4}\]:?(?= |$)|0{1,4}:(?= |$)",
        r"\([^()]{0,80}pid=0+[^()]{0,80}\)|\[pod/[^\]]{1,200}\]",
    ]
)
_PIECE = regex(
    rf"[ \t]*(?:(?P<tags>{_IDENTITY})|(?P<native>{_NATIVE_LOG})|{_PLAIN})[ \t]?".encode()
)
_ONLY_A_BAR = regex(rf"\s*(?:.{{0,80}}?{_BAR})?\s*".encode())
_TRAILER = regex(rf"(?:`+|</(?:pre|code)>| \[repeated 0+x across cluster\].*| {_BAR})$".encode())
_RANK_TAG = regex(
    rf"(?<![a-z])(?:{_RANK_WORD}|pod|pid|tpu|xla|gpu|device|w)[-_ =:]{{0,2}}0+".encode()
    + rb"|0+\.0+\.0+\.0+",
    re.IGNORECASE,
)
_A_NAME = regex(rb" *\[?[A-Za-z][\w.\-@/]{0,100}(?:\[0+\])?(?:\]:?| *[:|])")

# Text that only torch_xla or a traceback starts a line with. _WHOLE_LINES end it too.
_WHOLE_LINES = (
    r"(?:Unexpected |Post )?(?:Execution|Compilation) Analysis: "
    r"(?:={20,}|-{20,}|\w+ Cause|Graph Info:|Python Frame Triggered Execution:)"
    rf"|\[(?:{TAGS})\]|TensorsGraphInfo:|## (?:BEGIN|END)_GRAPH|IR \{{|\[MetricsData; step=0+\]"
    r"|Traceback \(most recent call last\):|TotalSamples: 0+|Value: 0+|(?:Metric|Counter): [\w:.]+"
    r'|File "[^"]{1,300}", line 0+, in [\w<>]+|\*\*\* (?:Begin|End) stack trace \*\*\*'
    r"|\[TAG \w+ From Thread 0+\]|C\+\+ Frames:|FRAME \(count=0+\):|Unlowered Op: \"\w+\""
)
_LINE_STARTS = (
    r"(?:Unexpected |Post )?(?:Execution|Compilation) Analysis:|HloModule \w|ENTRY %?\w"
    r"|%0+ = \(?[a-z]+0*\[|Total hbm usage|Program hbm requirement|Unpadded size:"
)
_KNOWN_TEXT = regex(rf"(?P<whole>{_WHOLE_LINES})|{_LINE_STARTS}".encode())
# Decorations are learned only from lines with an anchor. These known lines have no other one.
ANCHORS = (
    *(" stack trace ***", "C++ Frames:", "Unlowered Op:", "Total hbm usage", "Program hbm req"),
    *("Unpadded size:", 'File "', "Traceback (most"),
)
# How wide a prefix or a suffix can be.
_REACH = 400
_MOST_LEARNED = 1024


class Cut(NamedTuple):
    """The part of a line to keep, and the parts that say which rank wrote it."""

    keep: slice
    tags: tuple[slice, ...]


def is_only_a_bar(shape: bytes) -> bool:
    """Whether one drawing of a line is a progress bar, or blank."""
    return len(shape) < 2 * _REACH and _is_only_a_bar(shape)


@functools.lru_cache(maxsize=10_000)
def _is_only_a_bar(shape: bytes) -> bool:
    return bool(_ONLY_A_BAR.fullmatch(shape))


def _shape(decoration: bytes) -> bytes:
    """A pattern for a decoration, whatever the width of its numbers and padding."""
    escaped = re.escape(b" ".join(decoration.split()))
    return re.sub(rb"0+", b"0+", escaped).replace(b"\\ ", rb"\s+")


class _Learned:
    """Decorations seen beside two different known lines. Text seen beside one may be prose."""

    def __init__(self, template: bytes) -> None:
        self._template = template
        self._sightings: dict[bytes, bytes] = {}
        self._shapes: dict[bytes, None] = {}
        self.pattern: re.Pattern[bytes] | None = None
        self.seen = 0

    def see(self, decoration: bytes, known: bytes) -> bool:
        shape = _shape(decoration)
        is_emphasis = not decoration.strip(b"* ")  # It comes in pairs, which `pasted` removes.
        if is_emphasis or shape in self._shapes or len(self._shapes) >= _MOST_LEARNED:
            return False
        self.seen += 1
        if len(self._sightings) > 20 * _MOST_LEARNED:
            self._sightings.clear()
        if self._sightings.setdefault(shape, known) == known:
            return False
        self._shapes[shape] = None
        return True

    def compile(self) -> None:
        if self._shapes:
            longest_first = sorted(self._shapes, key=len, reverse=True)
            self.pattern = re.compile(self._template % b"|".join(longest_first))


class Decorations:
    """Decides where to cut each line of one file."""

    def __init__(self) -> None:
        self._prefixes = _Learned(rb" *(?:%b) ?")
        self._suffixes = _Learned(rb"\s(?:%b)$")

    @property
    def sightings(self) -> int:
        """How often a decoration that was not yet known has been seen."""
        return self._prefixes.seen + self._suffixes.seen

    def learn(self, lines: list[bytes]) -> bool:
        """Look for unlisted decorations. True if earlier decisions may no longer hold."""
        changed = False
        for line in lines:
            # Dynamo's messages quote frames, and their reader needs its prefix on every line.
            is_dynamos = b"] [__" in line or b" torch/_dynamo/" in line
            if is_dynamos or not _KNOWN_TEXT.search(line, 0, 2 * _REACH):
                continue
            text = line[self.cut(line).keep]
            known = _KNOWN_TEXT.search(text, 0, 2 * _REACH)
            if known is None or known.start() > _REACH:
                continue
            rest = text[known.start() : known.start() + 60]
            changed |= self._prefixes.see(text[: known.start()], rest)
            after = text[known.end() :]
            # More known text after it means lines that were joined, and no suffix.
            apart = len(after) < _REACH and after[:1].isspace() and not _KNOWN_TEXT.search(after)
            if known["whole"] and apart:
                changed |= self._suffixes.see(after, known[0])
        if changed:
            self._prefixes.compile()
            self._suffixes.compile()
        return changed

    def cut(self, line: bytes) -> Cut:
        tags: list[slice] = []
        start, end = self._start(line, 0, tags), len(line)
        # A carriage return draws over what came before it, but not over the launcher's tag.
        while (back := line.rfind(b"\r", start, end)) >= 0:
            if is_only_a_bar(line[back + 1 : end]):
                end = back
            else:
                start = self._start(line, back + 1, tags, end)
        end = start + len(line[start:end].rstrip())
        may_trail = line.endswith((b"`", b">", b"]"), 0, end) or b"across cluster]" in line
        for pattern in (_TRAILER if may_trail else None, self._suffixes.pattern):
            # One byte back, as a blank line's suffix follows the space that ended its prefix.
            if pattern and (found := pattern.search(line, max(start - 1, end - _REACH, 0), end)):
                if pattern is not _TRAILER:
                    tags += [slice(*m.span()) for m in _RANK_TAG.finditer(line, found.start(), end)]
                end = start + len(line[start : found.start()].rstrip())
            elif pattern and not start and pattern.fullmatch(b" " + line[: min(end, _REACH)]):
                tags += [slice(*m.span()) for m in _RANK_TAG.finditer(line, 0, end)]
                end = 0
        return Cut(slice(start, end), tuple(tags))

    def _start(self, line: bytes, at: int, tags: list[slice], end: int | None = None) -> int:
        end = min(len(line) if end is None else end, at + 2 * _REACH)
        learned = self._prefixes.pattern
        for _ in range(12):
            if found := _PIECE.match(line, at, end):
                if found["native"] and b"Compiling IR graph" in line:
                    break  # Its timestamp is the only record of how long a compile took.
                tags += [slice(*found.span("tags"))] if found["tags"] else []
            elif learned and (found := learned.match(line, at, end)):
                name = _A_NAME.match(line, at, found.end())
                named = [slice(*name.span())] if name else []
                tags += named + [
                    slice(*tag.span())
                    for tag in _RANK_TAG.finditer(line, name.end() if name else at, found.end())
                ]
            else:
                break
            at = found.end()
        return at
