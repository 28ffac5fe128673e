"""The forms of a graph, and how one is held until an analysis opens it.

A new text form is one module, listed in TEXT_FORMS.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import NamedTuple, Protocol

from xlalog.model.census import Census, census_of
from xlalog.model.errors import LimitError, ParseError
from xlalog.model.graph import Graph
from xlalog.model.patterns import regex
from xlalog.model.wording import shorten
from xlalog.read.graphs import census
from xlalog.read.zstd import zstd


class Gatherer(Protocol):
    """Picks one graph's lines, given stripped, out of a log."""

    closed: bool

    @staticmethod
    def opens(line: str) -> bool:
        """Whether a graph of this form can start at the line."""

    def take(self, line: str, first: bool) -> str | None:
        """The line as the runtime would print it, or None if it is not part of this graph."""


class TextForm(Protocol):
    """The module that reads one form."""

    Gatherer: type[Gatherer]

    def parse(self, text: str) -> Graph: ...

    def count_nodes(self, body: bytes) -> int: ...


TEXT_FORMS = {
    "text": (b"IR {\n",),
    "dot": (b"digraph G {\n",),
    "hlo": (b"HloModule ",),
    "stablehlo": (b"#loc", b"module @"),
}
"""What a whole graph of each form can begin with."""

# Each line that opens a graph, or that a closed one still takes, holds one of these.
ANCHORS = (
    *("IR {", "%0 = ", "digraph G {", "HloModule ", "ENTRY ", ".0 = "),
    *("module @", "func.func ", "#loc"),
)

# What drifts between printings of one graph: scopes, locations, device ordinals, module numbers.
_DRIFT = regex(
    rb"(?:, |\\n)(?:scope|location|device)=(?:[^,\\\n\"]|,(?! [A-Za-z_]+=))*"
    rb"|, metadata=\{.*|\n#loc.*|\n at #loc.*|^#loc.*"
    rb'| "[^"\n]{0,300}"(?:\(#loc\d*\))?(?=[,)\n])| \[(?:#loc[^\]\n]{0,300}|unknown)\]'
)


@functools.cache
def text_form(name: str) -> TextForm:
    return importlib.import_module(f"{__package__}.{name}")


def digest(body: bytes) -> str:
    """A key for a graph that has no hash, blind to scope counters and locations."""
    import hashlib  # Slow to import, and most dumps have hashes.

    return hashlib.blake2b(_DRIFT.sub(b"", body).strip(), digest_size=16).hexdigest()


def form_of(head: bytes) -> str | None:
    """The text form that a whole graph starting with `head` is in."""
    return next((name for name, starts in TEXT_FORMS.items() if head.startswith(starts)), None)


def form_opened_by(line: str) -> str | None:
    """The text form of a graph that can start at a stripped line of a log."""
    if " = " not in line and line[-1:] != "{" and not line.startswith("HloModule"):
        return None  # Nearly every line of a log leaves here.
    return next((name for name in TEXT_FORMS if text_form(name).Gatherer.opens(line)), None)


def parse_text(text: str) -> Graph:
    """One graph in any text form. Every line must parse."""
    lines = text.replace("\r\n", "\n").split("\n")
    first = next((line.strip() for line in lines if line.strip()), "")
    form = form_opened_by(first)
    if form is None:
        raise ParseError(f"not a graph in text IR, HLO, StableHLO or dot: {shorten(first, 60)!r}")
    graph = text_form(form).parse("\n".join(lines))
    for number in graph.unparsed:
        raise ParseError(
            f"line {number} does not parse: {shorten(lines[number - 1].strip(), 80)!r}"
        )
    return graph


class StoredGraph(NamedTuple):
    """A GraphBody. Graph text shrinks some twentyfold, so thousands can stay in memory."""

    form: str
    nodes: int
    packed: bytes
    file: str = ""
    line: int = 1
    planned_bytes: int | None = None

    @classmethod
    def of(cls, form: str, nodes: int, raw: bytes, file: str = "", line: int = 1) -> StoredGraph:
        return cls(form, nodes, zstd.compress(raw, 1), file, line)

    def raw(self) -> bytes:
        return zstd.decompress(self.packed)

    def parse(self) -> Graph:
        try:
            if self.form in TEXT_FORMS:
                return text_form(self.form).parse(self.raw().decode())
            from xlalog.read.graphs import plan, proto

            raw = self.raw()
            return proto.parse(raw) if self.form == "proto" else plan.parse(raw.decode())
        except LimitError as error:
            raise LimitError(f"{self.file}: in the graph at line {self.line}, {error}") from None

    def census(self) -> Census:
        if self.form == "text":
            return census.of_text(self.raw())
        if self.form == "proto":
            from xlalog.read.graphs import proto

            return proto.census(self.raw())
        return census_of(self.parse().nodes)

    def export(
        self, rewrite: Callable[[str], str], leave_out: Callable[[int], bool] | None = None
    ) -> bytes:
        if self.form == "proto":
            from xlalog.read.graphs.proto_redaction import rewritten

            return rewritten(self.raw(), rewrite, leave_out)
        return rewrite(self.raw().decode()).encode()
