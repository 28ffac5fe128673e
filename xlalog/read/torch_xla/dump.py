"""The sections of XLA_SAVE_TENSORS_FILE, and graphs printed without that envelope."""

from __future__ import annotations

from xlalog.model.errors import LimitError
from xlalog.model.graph import Frame
from xlalog.model.patterns import regex
from xlalog.model.run import GraphRecord
from xlalog.model.terms import Cause
from xlalog.read import limits
from xlalog.read.graphs import forms
from xlalog.read.records import Entry, FileSummary, Stream
from xlalog.read.text.framing import TAGS
from xlalog.read.text.reader import Reader, clean_lines
from xlalog.read.torch_xla import syntax
from xlalog.read.torch_xla.triggers import cause_of_stack, is_dynamo_compile

_LAST_HASH = r"\n<_GRAPH_HASH>(<HASH>)\n+<_END>"
_ELLIPSIS = regex(r"[(\[<]?(?:\.{3,}|…+)[)\]>]?")
_MARKED_NODE = regex(r"[-+<!] *%[\w.\-]+ = ")
_UNINDENTED = regex(rb"\n(?!  )")
_BEGIN, _END = b"## BEGIN_GRAPH\n", b"## END_GRAPH\n"
_WORTH_A_SHORTCUT = 16_384


class _Section:
    def __init__(self, tag: str | None, line: int) -> None:
        self.tag = tag
        self.line = line
        self.name: str | None = None
        self.frames: list[Frame] | None = None
        self.roots = ""
        self.begun = False
        self.graph_hash: str | None = None
        self.entry: Entry | None = None


class _Body:
    """A graph being gathered. Other lines become blank ones, so that line numbers stay true."""

    def __init__(self, form: str, line: int) -> None:
        self.form = form
        self.line = line
        self.gatherer = forms.text_form(form).Gatherer()
        self._text = bytearray()
        self._last = line - 1

    def take(self, text: str, number: int) -> bool:
        line = self.gatherer.take(text, not self._text)
        if line is None:
            return False
        # A fragment has no first line of its own, but its first node must still follow a newline.
        if not self._text and line.startswith(" "):
            self.line, self._last = self.line - 1, self._last - 1
        self._text += b"\n" * min(number - self._last - 1, 1000) + line.encode() + b"\n"
        self._last = number
        if len(self._text) > limits.GRAPH_BYTES:
            raise LimitError(limits.large_graph())
        return True

    def raw(self) -> bytes:
        return bytes(self._text)


class DumpReader(Reader):
    """A section is an execution. A graph is stored the first time that its hash is seen."""

    ANCHORS = (
        *(f"[{tag}]" for tag in TAGS.split("|")),
        *("TensorsGraphInfo:", "Graph Name:", "Hashes: (", "Graph Hash:", "_GRAPH"),
        *(":0)", ":-1)"),  # The end of a frame.
        *forms.ANCHORS,
    )

    def __init__(self, summary: FileSummary, stream: Stream) -> None:
        super().__init__(summary, stream)
        self._section: _Section | None = None
        self._body: _Body | None = None
        self._headers: dict[bytes, _Section] = {}
        self._by_roots: dict[int, str] = {}

    def whole(self, buffer: bytes, start: int, end: int, number: int) -> bool:
        begin = buffer.find(_BEGIN, start, end)
        roots = buffer.rfind(b"\n\n", start, begin - 2)
        self.close()
        section = self._header(buffer[start : roots if roots > 0 else begin], number)
        if section is None:
            return False
        begin += len(_BEGIN)
        # In Latin-1 each byte is one character, so places in the ending are those in the buffer.
        near_end = max(begin - 1, end - 80)
        found = syntax.GRAMMAR.pattern(_LAST_HASH).search(buffer[near_end:end].decode("latin-1"))
        section.graph_hash = found[1] if found else None
        known = self.summary.graphs.get(section.graph_hash or "")
        if known and known.nodes is not None and not known.partial:
            self._log(section, known.key)
            return True
        raw = buffer[begin : near_end + found.start() + 1 if found else end - len(_END)]
        form = forms.form_of(raw[:20])
        after_header = buffer[roots + 2 if roots > 0 else start : begin]
        hashes = syntax.dump_line(after_header.partition(b"\n")[0].decode())
        section.roots = hashes.value if hashes and hashes.name == "root_hashes" else ""
        if section.graph_hash or not (key := self._shortcut(section, raw)):
            if form is None or not _is_clean(form, raw):
                return False
            key = self._keep(section, form, raw, number + buffer.count(b"\n", start, begin), True)
        self._log(section, key)
        return True

    def _header(self, header: bytes, number: int) -> _Section | None:
        if header not in self._headers:
            lines = clean_lines(header)
            tag = lines and syntax.dump_line(lines[0])
            if not lines or not tag or tag.name != "tag":
                return None
            section = _Section(tag.value, number)
            if not all(self._header_line(section, line) for line in lines[1:] if line):
                return None
            if len(self._headers) > 10_000:
                self._headers.clear()
            self._headers[header] = section
        return self._headers[header]

    def _shortcut(self, section: _Section, raw: bytes) -> str | None:
        """Before 2.2 there is no graph hash, and digesting a big graph again and again is slow."""
        return self._by_roots.get(hash(section.roots)) if len(raw) > _WORTH_A_SHORTCUT else None

    def is_idle(self) -> bool:
        return self._body is None or self._body.gatherer.closed

    def line(self, text: str, number: int) -> bool:
        if not text:
            return False
        if self._body and self._body.take(text, number):
            return True
        if self._envelope(text, number):
            return True
        form = forms.form_opened_by(text)
        if form is None:
            return self._stray(text, number)
        if self._body:
            self.close()
        self._body = _Body(form, number)
        return self._body.take(text, number)

    def _stray(self, text: str, number: int) -> bool:
        """Count the nodes that a poster left out of a graph, or marked up as a diff."""
        if not self._body or self._body.gatherer.closed:
            return False
        if _ELLIPSIS.fullmatch(text):
            self.summary.cut("the middle of a graph", number)
        elif _MARKED_NODE.match(text):
            self.summary.bad_line(number)
        else:
            return False
        return True

    def _envelope(self, text: str, number: int) -> bool:
        section = self._section
        match syntax.dump_line(text):
            case "tag", tag:
                self.close()
                self._section = _Section(tag, number)
            case "end", _:
                self._finish(ended=True, line=number)
            case "stack_heading", _:
                if section is None or section.begun or section.frames is not None:
                    section = self._untagged_section(number)
                section.frames = []
            case "begin", _:
                if section is None or section.begun:
                    section = self._untagged_section(number)
                section.begun = True
            case "graph_hash", graph_hash if section:
                section.graph_hash = graph_hash
            case _:
                return bool(section and not section.begun and self._header_line(section, text))
        return True

    def _untagged_section(self, number: int) -> _Section:
        self.close()
        self._section = _Section(None, number)
        return self._section

    def _header_line(self, section: _Section, text: str) -> bool:
        match syntax.dump_line(text):
            case "stack_heading", _:
                section.frames = []
            case "graph_name", name:
                section.name = name
            case "root_hashes", hashes:
                section.roots = hashes
            case _ if section.frames is not None and (frame := syntax.frame_line(text)):
                self.summary.add_frame(section.frames, frame)
            case _:
                return False
        return True

    def interrupt(self) -> None:
        if self._body and self._body.gatherer.closed and not self._section:
            self.close()

    def close(self) -> None:
        self._finish(ended=False, line=0)

    def _finish(self, ended: bool, line: int) -> None:
        section, body, self._section, self._body = self._section, self._body, None, None
        if section is None:
            if body:
                self._loose(body)
            if ended:
                self.summary.cut("the start of a dumped graph", line)
            return
        if section.frames is None and not section.begun and body is None:
            if section.tag != "dynamo":  # Prose mentions `[dynamo]` for other reasons.
                self.summary.cut("a dumped graph", section.line)
            return
        if not ended:
            self.stream.dump.cut = True
            self.summary.cut("a dumped graph", section.line)
        key = section.graph_hash
        if not key and section.roots and not ended:
            key = self._by_roots.get(hash(section.roots))
        if body and (key is None or section.graph_hash):
            key = self._keep(section, body.form, body.raw(), body.line, body.gatherer.closed)
        if key and key not in self.summary.graphs:
            self.summary.hashes.add(key)
            self.summary.describe(key)
        if key or section.begun or section.roots:
            self._log(section, key)

    def _keep(self, section: _Section, form: str, raw: bytes, line: int, whole: bool) -> str:
        # Early dynamo dumps print no nodes, which leaves only the root hashes to go by.
        key = section.graph_hash or forms.digest(raw + section.roots.encode() * (len(raw) < 12))
        if section.graph_hash:
            self.summary.hashes.add(key)
        known = self.summary.graphs.get(key)
        if known is None or known.nodes is None or (known.partial and whole):
            nodes = forms.text_form(form).count_nodes(raw)
            body = self.summary.store(form, nodes, raw, line)
            self.summary.describe(
                key, body=body, nodes=nodes, root_hashes=section.roots, name=section.name
            )
            self.summary.describe(key, partial=not whole)
        if whole and section.roots:
            self._by_roots[hash(section.roots)] = key
        return key

    def _log(self, section: _Section, key: str | None) -> None:
        if section.entry is None:
            section.entry = _entry(section)
        self.stream.dump.add(section.entry._replace(graph=key))

    def _loose(self, body: _Body) -> None:
        raw = body.raw()
        key = forms.digest(raw)
        nodes = forms.text_form(body.form).count_nodes(raw)
        if nodes and key not in self.summary.loose_graphs:
            stored = self.summary.store(body.form, nodes, raw, body.line)
            partial = not body.gatherer.closed
            self.summary.loose_graphs[key] = GraphRecord(
                key, body=stored, nodes=nodes, partial=partial
            )
            if partial:
                self.summary.cut("a graph", body.line)


def _entry(section: _Section) -> Entry:
    """What a header says of an execution, whichever graph follows it."""
    frames = tuple(section.frames or ())
    if section.tag == "dynamo":
        return Entry("replay", None, Cause.DYNAMO, frames)
    role = "compile" if is_dynamo_compile(frames) else "execute"
    cause = Cause.UNKNOWN if section.frames is None else cause_of_stack(frames)
    return Entry(role, None, cause, frames)


def _is_clean(form: str, raw: bytes) -> bool:
    """Whether a body can be stored as it is. The line-by-line path would store the same."""
    if b"\r" in raw or b"\x1b" in raw:
        return False
    if form in ("text", "dot"):
        last = _UNINDENTED.search(raw)
        return last is not None and raw[last.start() :].rstrip() == b"\n}"
    return b"\n  " in raw and b"%|" not in raw
