"""Logs that a tool exported as records: notebooks, Kaggle's and Docker's JSON, and Cloud Logging's.

Cloud Logging lists the newest entry first by default, and mixes the pods of a job.
"""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from xlalog.model.errors import InputError, LimitError
from xlalog.model.patterns import regex
from xlalog.read import limits
from xlalog.read.files.decode import load_json, plain, whole
from xlalog.read.records import FileSummary
from xlalog.read.text import binary, order

_MESSAGE_KEYS = ("log", "textPayload", "message", "msg", "jsonPayload.message")
_NOTEBOOK = regex(rb'\s*\{\s*"(?:cells|nbformat(?:_minor)?|metadata)"\s*:')
_KAGGLE = regex(rb'"stream_name"\s*:\s*"std(?:out|err)"')
_ARRAY = regex(rb'\s*\[\s*\{\s*"')
_RECORD_OR_LINE = regex(r'[\s\[\],]*(?:(?P<record>\{)\s*"|(?P<line>.*))')
_MOST_BROKEN_RECORDS = 100
_CSV_HEADER = regex(
    rb'(?:"?[\w./\-"]{1,200},){0,200}"?(?:textPayload|jsonPayload\.message)"?[,\r\n]'
)
_YAML = regex(rb"(?m)^(?:textPayload: |jsonPayload:\r?$)")
_YAML_FIELD = regex(r"(?m)^( *)(textPayload|message|timestamp|pod_name): .*(?:\n(?:\1 .*|'?\r?$))*")
_POD_NAME = regex(r"[\w.\-]{1,190}")


def log_text(head: bytes, chunks: Iterator[bytes], summary: FileSummary) -> Iterator[bytes]:
    """The log that UTF-8 chunks hold, out of any wrapping. `head` is the first of them."""
    head, chunks = (
        head if b"\n" in head else head.replace(b"\r", b"\n"),
        _returns_as_newlines(chunks),
    )
    if _NOTEBOOK.match(head) and (b'"cell_type"' in head or b'"nbformat' in head):
        return _cells(load_json(chunks, "the notebook"))
    if _KAGGLE.search(head):
        return _kaggle_lines(_array(chunks, summary))
    if _json_line(head.partition(b"\n")[0]).is_record:
        return _json_lines(head, chunks)
    if b"Payload" in head:
        if _ARRAY.match(head):
            return _oldest_first(filter(None, map(_entry, _array(chunks, summary))))
        if _CSV_HEADER.match(head):
            return _oldest_first(_csv_rows(whole(chunks, "the export")))
        if b"\ntimestamp: " in head and _YAML.search(head):
            return _oldest_first(_yaml_entries(whole(chunks, "the export"), summary))
    if binary.is_framed(head):
        return binary.unframed(chunks)
    return order.oldest_first(head, chunks)


def _returns_as_newlines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """A file's lines end in carriage returns for as long as no newline shows otherwise."""
    for chunk in chunks:
        if b"\n" in chunk:
            yield chunk
            break
        yield chunk.replace(b"\r", b"\n")
    yield from chunks


def _items(value: Any, key: str) -> list[Any]:
    found = value.get(key) if isinstance(value, dict) else None
    return found if isinstance(found, list) else [found] if found else []


def _cells(notebook: Any) -> Iterator[bytes]:
    """The outputs, and the text cells: a kernel that dies leaves no output, so people paste one."""
    for cell in _items(notebook, "cells"):
        if _items(cell, "cell_type") in (["markdown"], ["raw"]):
            text = plain("".join(map(str, _items(cell, "source"))))
            yield from order.oldest_first(text, iter([text]))
        for output in _items(cell, "outputs"):
            # A stream can be split mid-line between outputs, so nothing is put between them.
            yield plain("".join(map(str, _items(output, "text"))))
            for data in _items(output, "data"):
                yield plain("\n" + "".join(map(str, _items(data, "text/plain"))) + "\n")
            if lines := _items(output, "traceback"):
                yield plain("\n" + "\n".join(map(str, lines)) + "\n")
        yield b"\n\n"


def _array(chunks: Iterable[bytes], summary: FileSummary) -> Iterator[Any]:
    """The objects of a JSON array, which may be cut short, and any lines of text around it."""
    text, at, broken = whole(chunks, "the export").decode(), 0, 0
    while at < len(text) and (found := _RECORD_OR_LINE.match(text, at)):
        at = found.end()
        if not found["record"]:
            yield {"data": f"{found['line']}\n"}
            continue
        try:
            record, at = json.JSONDecoder().raw_decode(text, found.start("record"))
            yield record
        except (ValueError, RecursionError) as error:
            summary.note("unreadable-input", "some of its entries are not valid JSON.")
            at = text.find("\n", at) + 1 or len(text)
            if (broken := broken + 1) > _MOST_BROKEN_RECORDS:
                raise InputError(f"the export is not valid JSON ({error})") from None


def _kaggle_lines(records: Iterable[Any]) -> Iterator[bytes]:
    """A record is one write to stdout or stderr, which may hold part of a line."""
    unfinished: dict[str | None, list[str]] = defaultdict(list)
    lines: list[str] = []
    for record in records:
        pieces = unfinished[_field(record, "stream_name")]
        ended, newline, rest = (_field(record, "data") or "").rpartition("\n")
        if newline:
            lines += [*pieces, ended, newline]
            pieces.clear()
        pieces.append(rest)
        if len(lines) > 10_000:
            yield plain("".join(lines))
            lines.clear()
    yield plain("".join(lines) + "\n".join(map("".join, unfinished.values())))


class _Entry(NamedTuple):
    """Whole lines. `time` is an ISO timestamp, or empty."""

    text: bytes
    time: str = ""
    is_record: bool = True


def _field(record: Any, path: str) -> str | None:
    """`a.b` is a column's name in CSV, and nested objects in JSON."""
    for key in [path] if isinstance(record, dict) and path in record else path.split("."):
        record = record.get(key) if isinstance(record, dict) else None
    return record if isinstance(record, str) else None


def _entry(record: Any) -> _Entry | None:
    texts = [text for key in _MESSAGE_KEYS if (text := _field(record, key)) is not None]
    if not texts:
        return None
    text = max(texts, key=len).removesuffix("\n")
    if (pod := _field(record, "resource.labels.pod_name")) and _POD_NAME.fullmatch(pod):
        text = "\n".join(f"[pod/{pod}] {line}" for line in text.split("\n"))
    # Without its `Z`, a time sorts rightly against one with a longer fraction.
    return _Entry(plain(text) + b"\n", (_field(record, "timestamp") or "").rstrip("Z"))


def _json_line(line: bytes) -> _Entry:
    try:
        entry = _entry(json.loads(line)) if line.startswith(b'{"') else None
    except (ValueError, RecursionError):
        entry = None
    return entry or _Entry(line + b"\n", is_record=False)


def _runs_backwards(entries: list[_Entry]) -> bool:
    return order.runs_backwards([entry.time for entry in entries if entry.time])


def _oldest_first(entries: Iterable[_Entry]) -> Iterator[bytes]:
    listed = list(entries)
    if _runs_backwards(listed):
        listed.reverse()
    for start in range(0, len(listed), 5000):
        yield b"".join(entry.text for entry in listed[start : start + 5000])


def _json_lines(head: bytes, chunks: Iterable[bytes]) -> Iterator[bytes]:
    if _runs_backwards([_json_line(line) for line in head.split(b"\n", 2000)[:2000]]):
        yield from _oldest_first(map(_json_line, whole(chunks, "the export").split(b"\n")))
        return
    held = b""
    for chunk in itertools.chain(chunks, [b"\n"]):
        *lines, held = (held + chunk).split(b"\n")
        if len(held) > limits.LINE_BYTES:
            raise LimitError(limits.long_line())
        yield b"".join(_json_line(line).text for line in lines)


def _yaml_entries(data: bytes, summary: FileSummary) -> Iterator[_Entry]:
    """What `gcloud logging read` prints by default. Only the fields that matter are parsed."""
    import yaml

    for document in re.split(r"(?m)^---\r?$", data.decode()):
        record: dict[str, Any] = {}
        # The entry's own fields win over nested ones of the same name.
        for field in sorted(_YAML_FIELD.finditer(document), key=lambda found: -len(found[1])):
            try:
                record |= yaml.load(field[0] + "\n", yaml.BaseLoader)
            except (yaml.YAMLError, RecursionError):
                summary.note("unreadable-input", "some of its entries are not valid YAML.")
        if entry := _entry(record | {"resource.labels.pod_name": record.get("pod_name")}):
            yield entry


def _csv_rows(data: bytes) -> Iterator[_Entry]:
    import csv
    import io

    previous_limit = csv.field_size_limit(limits.LINE_BYTES)
    try:
        text = io.StringIO(data.decode(), newline="")
        yield from filter(None, map(_entry, csv.DictReader(text)))
    except csv.Error as error:
        raise InputError(f"the export is not valid CSV ({error})") from None
    finally:
        csv.field_size_limit(previous_limit)
