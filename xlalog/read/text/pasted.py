"""Undoes what Markdown and copying do within a line: emphasis, links, and lost line breaks."""

from xlalog.model.patterns import regex

_LINK = regex(r"^\[([^\]]{1,500})\]\(https?://[^)]{0,500}\)")
_ESCAPE = regex(r"\\([*\[\]])|^\\(?=\d)")
_BOLD = regex(r"(?<![\w*(])\*\*(?=[^\s*])([^*]{1,2000})(?<=\S)\*\*(?![\w*])")
_HEADING = regex(r"^#{1,6} (?=[\w.]{1,100}(?:Error|Exception)\b)")
_QUOTED = regex(r"Metric: |Counter: |IR \{\\n|HloModule |Analysis: =")
_ERROR = r"[\w.]{0,100}(?:Error|Exception): "
_STARTS_WITH_ERROR = regex(rf"(?:E +)?{_ERROR}")

# A line that holds both clues has lost its breaks, which go back before each match.
_JOINED = [
    (first, second, regex(breaks))
    for first, second, breaks in (
        (
            ("Metric: ", "Counter: "),
            (" TotalSamples: ", " Value: "),
            r" (?=(?:Metric|Counter|TotalSamples|Accumulator|(?:Value)?Rate|Mean|StdDev"
            r"|Percentiles|Value): )",
        ),
        (
            ("Analysis: ",),
            ("= Compilation Analysis: ", "= Execution Analysis: ", "Cause Execution Analysis: "),
            r"(?<!Post)(?<!Unexpected) (?=(?:Post |Unexpected )?\w{9,11} Analysis:)",
        ),
        (("IR { %",), ("::",), r" (?=%\d{1,18} = |\}$)"),
        (('File "',), (' File "',), r' (?=File "[^"]{1,500}", line \d)'),
    )
]
_BEFORE_ERROR = regex(rf"(?:(?<=[:(`])|(?<=[:()]) )(?={_ERROR})")
_MARKS = ("[", "\\", "IR {", "'", "**")
# What is removed from a line can stand in the middle of a reader's anchor.
ANCHORS = ("**", "\\*", "\\[", "\\]", "](http")
_LONGEST = 1 << 20


def restored(line: str) -> list[str]:
    """The stripped lines that a stripped line stands for: nearly always itself alone."""
    if len(line) > _LONGEST or not (": " in line or '"' in line or line.startswith(_MARKS)):
        return [line]
    if line[:1] in "[#":
        line = _HEADING.sub("", _LINK.sub(r"\1", line))
    if "\\" in line:
        if "\\n" in line and _QUOTED.search(line):  # A REPL showed the string, not its text.
            return [part.strip() for part in line.strip("'\"").split("\\n")]
        line = _ESCAPE.sub(r"\1", line)
    if "**" in line:
        line = _BOLD.sub(r"\1", line)
    lines = [line]
    for first, second, breaks in _JOINED:
        if any(map(line.__contains__, first)) and any(map(line.__contains__, second)):
            lines = breaks.split(line)
            break
    if "Error: " in line and not _STARTS_WITH_ERROR.match(lines[-1]):
        lines[-1:] = _BEFORE_ERROR.split(lines[-1], maxsplit=1)
    return lines if len(lines) == 1 else [part.strip() for part in lines]
