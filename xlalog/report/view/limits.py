"""How much a format may show, and how it says what it left out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from xlalog.model.wording import printable, shorten

T = TypeVar("T")
U = TypeVar("U")


class Limits(NamedTuple):
    """The most `findings`, table `rows`, stack `frames` and `items` of any other list, and the
    most characters of a `message` and of any other text (`width`)."""

    findings: int
    rows: int
    frames: int
    items: int
    message: int
    width: int

    def halved(self) -> Limits:
        """Tighter limits, down to a floor at which any report fits any format."""
        floor = Limits(findings=1, rows=1, frames=2, items=1, message=200, width=40)
        return Limits(*(max(now // 2, least) for now, least in zip(self, floor, strict=True)))

    def line(self, text: str) -> str:
        """The text on one line."""
        if len(text) <= self.width and text.isprintable():
            return text
        start = text[: self.width + 1].replace("\n", " ").replace("\t", " ")
        return shorten(printable(start), self.width)

    def path(self, text: str) -> str:
        """Like `line`, but a long one keeps its end, where the file's name is."""
        return self.line(text if len(text) <= self.width else "..." + text[3 - self.width :])

    def paragraph(self, text: str) -> str:
        """The text with its line breaks."""
        shown = printable(text[: self.message].strip())
        if len(text) <= self.message:
            return shown
        return f"{shown}... ({self.message:,} of {len(text):,} characters)"


def showing(count: int, total: int, noun: str) -> str:
    """What to say under a list that was shortened; nothing under a whole one."""
    return f"Showing {count:,} of {total:,} {noun}." if count < total else ""


class Part(Generic[T]):
    """The first `items` of a list. `note` says how many of how many, or is empty if that is all."""

    def __init__(self, items: Sequence[T], total: int, noun: str) -> None:
        self.items = items
        self.total = total
        self.note = showing(len(items), total, noun)

    def __bool__(self) -> bool:
        return bool(self.items)


def first(items: Sequence[T], most: int, noun: str, show: Callable[[T], U]) -> Part[U]:
    """At most `most` of the items, each passed through `show`."""
    return Part([show(item) for item in items[:most]], len(items), noun)


def fit(render: Callable[[Limits], str], limits: Limits, most_bytes: int) -> str:
    """The fullest rendering that takes at most `most_bytes` in UTF-8.

    Escaping and nested lists multiply, so limits that suit the worst input would starve every
    real one. Measuring the result serves both.
    """
    text = render(limits)
    while len(text.encode()) > most_bytes and limits != limits.halved():
        limits = limits.halved()
        text = render(limits)
    return text
