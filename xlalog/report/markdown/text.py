"""Puts a stranger's text into GitHub's Markdown so that it stays text.

Backslashes are not enough: GitHub finds @mentions, #123, commit hashes, emoji and bare links after
parsing, everywhere but in code. So each word that is not plainly a word or a number becomes code,
which also suits the shapes, paths and operation names that most of them are.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence

_PLAIN = re.compile(r"[A-Za-z0-9]+(?:[-'/][A-Za-z0-9]+|[.,]\d+)*[%']?|C\+\+|[=+-]|\.\.\.|")
_REFERENCE = re.compile(r"www|gh-\d|[0-9a-f]{7}", re.IGNORECASE)
_BLOCK_START = re.compile(r"[=+-]|\d+[.)]")
_OUR_CODE = re.compile(r"(?<![^ (])`([^`]+)`(?![^ .,;:)])")
_FENCE_LIKE = re.compile(r"^(?=[ \t]*```)", re.MULTILINE)


def code(text: str) -> str:
    """A code span of one line."""
    text = text.replace("\n", " ").strip()
    if not text:
        return ""
    # The shortest unused run, since GitHub's parser gives up on runs longer than 80.
    used = {len(run) for run in re.findall("`+", text)}
    ticks = "`" * next(length for length in itertools.count(1) if length not in used)
    pad = " " if used else ""
    return f"{ticks}{pad}{text}{pad}{ticks}"


def prose(text: str) -> str:
    """One line of running text. What it already has between backticks stays code."""
    line = " ".join(text.split())
    # A tab holds each quoted phrase together: `split` has just removed any other.
    words = _OUR_CODE.sub(lambda quoted: quoted[0].replace(" ", "\t"), line).split(" ")
    shown = [_word(word.replace("\t", " ")) for word in words]
    if _BLOCK_START.fullmatch(words[0]):
        shown[0] = code(words[0])
    return " ".join(shown)


def _word(word: str) -> str:
    core = word.rstrip(".,:;?!")
    if core.startswith("(") and core.count("(") > core.count(")"):
        return "(" + _inside(core[1:]) + word[len(core) :]
    if core.endswith(")") and core.count(")") > core.count("("):
        core = core[:-1]
    elif core.startswith("(") and core.endswith(")") and "," not in core:
        return f"({_inside(core[1:-1])})" + word[len(core) :]
    return _inside(core) + word[len(core) :]


def _inside(core: str) -> str:
    if quoted := _OUR_CODE.fullmatch(core):
        return code(quoted[1])
    return core if _PLAIN.fullmatch(core) and not _REFERENCE.search(core) else code(core)


def fenced(lines: Iterable[str], language: str = "text") -> str:
    """A code block. A line that could end it is indented until it cannot."""
    body = _FENCE_LIKE.sub("    ", "\n".join(lines))
    return f"```{language}\n{body}\n```"


def in_cell(markdown: str) -> str:
    """Markdown for a table cell, where a bar would end the cell even inside a code span."""
    # Parsers disagree on whether the bar of `\\\\|` is escaped.
    return markdown.replace("\\|", "\\ |").replace("|", "\\|")


def grid(columns: Sequence[str], rules: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A table of cells that are Markdown already."""
    lines = (f"| {' | '.join(map(in_cell, row))} |" for row in (columns, rules, *rows))
    return "\n".join(lines) if rows else ""
