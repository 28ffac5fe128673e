"""Values that stand next to a secret's name: in assignments, as defaults, and in tables."""

from __future__ import annotations

import heapq
import re
from collections.abc import Iterator

from xlalog.report.redact import secrets
from xlalog.report.redact.spans import MASK, SECRET, WORD, Span, before, run_start

_TELLING_WORDS = b"token secret pass credential cookie auth key _pat pwd _dsn webhook"
_TELLING = tuple(map(re.compile, _TELLING_WORDS.split()))
_REST_OF_NAME = re.compile(r"[\w-]{0,40}")
_FIRST_WORD = re.compile(r"(?i:\b(?:api|access|secret|private) )\Z")

_OPENING_QUOTE = r"""(?:[bru]?(?:\'\'|\"\"(?=\"))?(?P<quote>\\?["']))"""
_ASSIGNED = re.compile(
    rf"""(?P<close>\\?["']\]?)?
    (?: (?P<typed>:\ ?[A-Za-z][\w.\[\],|\ ]{{0,60}}?\ ?=\ ?|\ ?(?::=|=>)\ ?)(?=\(?\s*[bru]?\\?["'])
      | (?P<compared>\ ?[=!]=\ ?)(?=\\?["'])
      | (?P<sign>[ \t]{{0,40}}[=:](?![=:])[ \t]{{0,40}} | ,\s{{0,40}}(?=\\?["'])
               | [ \t]{{1,8}}(?![-\s]))
    )
    (?:\(\s{{0,40}}(?=\\?["']))?
    (?:(?:Bearer|Basic|Token)\ )?
    {_OPENING_QUOTE}?""",
    re.VERBOSE,
)
_QUOTED = {
    '"': re.compile(r'(?:[^"\\\n]|\\.){1,4096}'),
    "'": re.compile(r"""(?:[^'"\\\n]|\\.){1,4096}"""),
}
_IN_ESCAPED_QUOTES = re.compile(r"""[^"'\\\n]{1,4096}""")
_SHELL_WORD = re.compile(r"""[^\s"'\\`]{1,4096}""")
_BARE_WORD = re.compile(r"""[^\s"'\\`,;&)\]}]{1,4096}""")
_GRAPH_HASH = re.compile(r"[0-9a-f]{24,32}")

_FIRST_ARGUMENT = re.compile(r"""[(,]\s*\\?["']\Z""")
_TAKES_A_VALUE = re.compile(r"""\(\s*(?:key=)?\\?["']\Z""")
_STATEMENT_GOES_ON = re.compile(r"""\\?["']|[ \t]*=|: ?[A-Za-z]""")
_STATEMENT_PART = re.compile(r"""[()\[\]{},;\n]|\\n|(\\?["'])(?:(?!\1)[^\n]){0,300}\1""")
_LONGEST_STATEMENT = 400
_DEFAULT = re.compile(
    r"""(?:\b(?:default(?:_value)?|fallback|value)\s?=\s?|\b(?:or|else)\s+|(?:Secret\w*|Field)\(
    |(?:env|\.get|\.pop|setdefault|config)\(\s*\\?["'][\w.-]{1,120}\\?["'],\s*)"""
    + _OPENING_QUOTE,
    re.VERBOSE,
)
_SHELL_DEFAULT = re.compile(r""":?[-=]["']?([^\s"'\\$}]{1,400})""")

_STARTS_A_LIST = re.compile(
    r"""[`'"\]\\]{0,4}(?: [a-z]{1,12}: |\s?[=:]\s?(?:\w{0,30}Auth)?[(\[])"""
)
_LISTED = re.compile(r"""(?:`?,)?\s{0,40}`?(\\?["'])([^"'\\\n]{1,400})\1""")

_BARS = "|\u2502\u2503\u2551"
_CELL = rf"[^{_BARS}\s\"\\<](?:[^{_BARS}\n\"\\<]{{0,400}}[^{_BARS}\s\"\\<])?"
_NEXT_CELLS = (
    re.compile(rf"[`*]{{0,2}}[ \t]{{0,200}}[{_BARS}][ \t]{{0,200}}({_CELL})"),
    re.compile(rf"</t[dh]>\s{{0,40}}<td[^<>]{{0,200}}>\s?({_CELL})"),
    re.compile(rf">({_CELL})</"),
    # A list of variables, as Kubernetes has them.
    re.compile(r"""["']?,?\s{1,40}["']?value["']?: ?["']?([^\s"'\\]{1,400})"""),
    # Columns made with a tab, with spaces, or with dots as in Megatron's list of arguments.
    re.compile(r"(?:\t+| {2,200}| \.{3,200} )([^\s\"\\]{1,400})(?=[ \t\r]*(?:\n|\\n|\Z))"),
)
_ROW = re.compile(rf"[^\n]{{0,40}}?[{_BARS}][^\n]{{0,2000}}\n?")
_BAR = re.compile(rf"[{_BARS}]")
_RULE = re.compile(rf"[-+=: \r{_BARS}\u2500-\u257f]{{5,2000}}\n")


def by_name(text: str) -> list[Span]:
    found: list[Span] = []
    # One byte for each character, so positions carry over; IGNORECASE would be much slower.
    folded = text.encode("ascii", "replace").lower()
    done = 0
    for at in heapq.merge(*(map(re.Match.start, word.finditer(folded)) for word in _TELLING)):
        if at < done or not (rest := _REST_OF_NAME.match(text, at)):
            continue
        start, done = run_start(text, at, WORD + "-"), rest.end()
        if first_word := _FIRST_WORD.search(text, max(0, start - 9), start):
            start = first_word.start()
        name = text[start:done]
        if secrets.is_secret_name(name):
            found += _defaults(text, start, done)
            found += _listed(text, done)
            found += _table_cells(text, start, done)
        if span := _assigned(text, start, done):
            found.append(span)
            done = span.end
    return sorted(found, key=lambda span: (span.start, -span.end))


def _assigned(text: str, start: int, end: int) -> Span | None:
    """`NAME=value`, `--name value`, `"name": "value"`, `name: str = "value"` and the like."""
    name, assigned = text[start:end], _ASSIGNED.match(text, end)
    if not assigned:
        return None
    sign, quote = "=" if assigned["sign"] is None else assigned["sign"].strip(), assigned["quote"]
    is_option = name.startswith("--")
    is_paired = sign == "," and bool(_TAKES_A_VALUE.search(before(text, start)[-40:]))
    is_set = sign == "" and text.endswith(("ENV ", "setenv "), 0, start)
    if sign in ("", ",") and not (is_option or is_paired or is_set):
        return None
    is_secret = secrets.is_secret_name(name)
    if not is_secret and not (sign == "=" and secrets.last_word(name) == "key"):
        return None
    in_json = sign == ":" and bool(assigned["close"])
    in_shell = not in_json and (is_option or is_set or (name.isupper() and assigned["sign"] == "="))
    if quote:
        pattern = _QUOTED.get(quote, _IN_ESCAPED_QUOTES)
    else:
        pattern = _SHELL_WORD if in_shell else _BARE_WORD
    value = pattern.match(text, assigned.end())
    if not value or not secrets.is_value(value[0]) or value[0].startswith("--"):
        return None
    if not is_secret:
        is_secret = secrets.looks_random(value[0][:80], 16) and not _GRAPH_HASH.fullmatch(value[0])
    elif assigned["compared"] and secrets.is_vague(name):
        is_secret = secrets.looks_random(value[0][:80], 8)
    elif is_paired and value[0].isupper() and secrets.is_secret_name(value[0]):
        is_secret = False  # ("HF_TOKEN", "WANDB_API_KEY") lists names.
    elif quote or in_shell:
        # In `["HF_TOKEN=", "x"]` the quote ends a string and does not start one.
        is_secret = not (quote and value[0].lstrip()[:1] in ("", ",", ":", ")", "]", "}", "+"))
    elif in_json:
        is_secret = value[0].isdigit()
    else:
        is_secret = secrets.is_bare_secret(name, value[0][:80], sign)
    if not is_secret:
        return None
    # JSON must stay JSON when the secret was a number.
    mark = assigned["close"] if in_json and not quote else ""
    return Span(*value.span(), SECRET, f"{mark}{MASK}{mark}")


def _defaults(text: str, start: int, end: int) -> Iterator[Span]:
    """`default="value"` or `or "value"` in the name's statement, and `${NAME:-value}`."""
    if text.endswith("${", 0, start) and (value := _SHELL_DEFAULT.match(text, end)):
        yield Span(*value.span(1), SECRET, MASK)
    elif goes_on := _STATEMENT_GOES_ON.match(text, end):
        is_quoted = goes_on[0][-1] in "\"'"
        is_argument = is_quoted and bool(_FIRST_ARGUMENT.search(before(text, start)[-40:]))
        position = goes_on.end() if is_quoted else end
        for default in _DEFAULT.finditer(
            text, position, _statement_end(text, position, is_argument)
        ):
            value = _QUOTED.get(default["quote"], _IN_ESCAPED_QUOTES).match(text, default.end())
            if value and secrets.is_value(value[0]) and value[0][0] not in " ,:)]}":
                yield Span(*value.span(), SECRET, MASK)


def _listed(text: str, end: int) -> Iterator[Span]:
    """Every string in `auth=("user", "password")`, or in `name takes: 'one', 'another'`."""
    item = _STARTS_A_LIST.match(text, end)
    while item and (item := _LISTED.match(text, item.end())):
        if secrets.is_value(item[2]):
            yield Span(*item.span(2), SECRET, MASK)


def _statement_end(text: str, position: int, in_call: bool) -> int:
    """The first comma or line end outside brackets. `in_call` says that one is open already."""
    depth, limit = int(in_call), position + _LONGEST_STATEMENT
    for part in _STATEMENT_PART.finditer(text, position, limit):
        depth += (part[0] in "([{") - (part[0] in ")]}")
        if depth < 0 or (depth == 0 and part[0] in (",", ";", "\n", "\\n")):
            return part.start()
    return limit


def _table_cells(text: str, start: int, end: int) -> Iterator[Span]:
    """The cell after a name, and the column below one that is a heading."""
    name = text[start:end]
    cell = next(filter(None, (pattern.match(text, end) for pattern in _NEXT_CELLS)), None)
    for one in filter(None, (cell, *_column_below(text, start))):
        value = one[1].strip("`*'")
        if secrets.is_value(value) and secrets.is_bare_secret(name, value[:80], "="):
            yield Span(*one.span(1), SECRET, MASK)


def _column_below(text: str, start: int) -> Iterator[re.Match[str]]:
    lead = before(text, start).rpartition("\n")[2]
    column = len(_BAR.findall(lead))
    heading = _ROW.match(text, start - len(lead)) if column else None
    # A name in the first column labels its row, even in a table with a rule under every row.
    if not heading or not lead.strip(f"{_BARS} `*") or not _RULE.match(text, heading.end()):
        return
    position = heading.end()
    while row := _RULE.match(text, position) or _ROW.match(text, position):
        bars = list(_BAR.finditer(text, *row.span()))
        if row.re is _ROW and len(bars) >= column:
            yield from filter(None, [_NEXT_CELLS[0].match(text, bars[column - 1].start())])
        position = row.end()
