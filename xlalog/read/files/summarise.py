"""Reads one source into summaries. Sources are independent, so any process can do this."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Iterator

from xlalog.model.errors import InputError, LimitError
from xlalog.model.patterns import regex
from xlalog.read import limits
from xlalog.read.files import archives, decode, exports, kinds
from xlalog.read.files.archives import Peeked
from xlalog.read.files.bombs import unless_a_bomb
from xlalog.read.files.inputs import STDIN, InputFile, is_passed_over
from xlalog.read.records import FileSummary
from xlalog.read.text import binary, scan

_OURS = regex(rb'\s*\{\s*"format"\s*:\s*"xlalog-')
_OUR_REPORT = regex(rb'\s*(?:\{\s*"schema_version"|<!doctype html.{0,2000}?xlalog)', re.I | re.S)

# How many stored bytes lie behind the text being read, as far as is known.
_Stored = Callable[[], int]


def summarise(source: InputFile, on_read: Callable[[int], None] | None = None) -> list[FileSummary]:
    """One summary, or one for each file of an archive. Failures are recorded, not raised."""
    name = "stdin" if source.name == STDIN else source.name.replace(os.sep, "/")
    try:
        with source.open() as file:
            peeked = Peeked(file, on_read)
            seekable = source.size is not None and file.seekable()
            return list(_contents(name, peeked, seekable, 0, lambda: peeked.position))
    except (OSError, InputError) as error:
        return [_failed(name, getattr(error, "strerror", None) or str(error))]


def _failed(name: str, reason: str) -> FileSummary:
    summary = FileSummary(name)
    summary.failure = f"{name}: {reason}."
    return summary


def _contents(
    name: str, source: Peeked, seekable: bool, depth: int, stored: _Stored
) -> Iterator[FileSummary]:
    if depth > limits.ARCHIVE_DEPTH:
        raise LimitError(f"archives nest deeper than the limit of {limits.ARCHIVE_DEPTH}")
    if inner := archives.decompressed(source):
        yield from _contents(name, Peeked(inner), False, depth + 1, stored)
        return
    if archives.is_archive(source.head):
        yield from _members(name, source, seekable, depth, stored)
        summary = FileSummary(name)
    else:
        summary = _file(name, source, stored)
    if source.damage:
        if summary.has_records or archives.is_archive(source.head):
            summary.cut(f"damaged data ({source.damage})")
        else:
            summary.failure = f"{name} is damaged ({source.damage})."
    yield summary


def _members(
    name: str, source: Peeked, seekable: bool, depth: int, stored: _Stored
) -> Iterator[FileSummary]:
    for member, opener, size in archives.members(source, seekable):
        if is_passed_over(member):
            continue
        path = f"{name}/{member.removeprefix('./')}"
        try:
            file = opener()
        except Exception as error:  # A password, an unknown method, a damaged header.
            yield _failed(path, str(error))
            continue
        try:
            behind = stored if size is None else lambda size=size: size
            yield from _contents(path, Peeked(file), False, depth + 1, behind)
        except LimitError:
            raise
        except InputError as error:
            yield _failed(path, str(error))


def _file(name: str, source: Peeked, stored: _Stored) -> FileSummary:
    summary = FileSummary(name)
    chunks = source.chunks()
    first = next(chunks, b"")
    chunks = itertools.chain([first], chunks)
    if kinds.is_profile(name, first):
        from xlalog.read.profile import xplane

        summary.profile = xplane.read(decode.whole(chunks, "the profile"))
        return summary
    if kinds.is_compiler_file(summary.basename, first):
        from xlalog.read.files import compiler_files

        compiler_files.read(summary, chunks)
        return summary
    # Our own documents are read whole, under a limit of their own.
    texts = decode.text(chunks if _OURS.match(first) else unless_a_bomb(chunks, summary, stored))
    start = next(texts, "")
    head, texts = decode.plain(start), itertools.chain([start], texts)
    if _OURS.match(head):
        summary.document = decode.load_json(map(str.encode, texts), "the file")
    elif not binary.is_not_a_log(head) and not _OUR_REPORT.match(head):
        _read_text(head, decode.plain_chunks(texts, summary), summary)
    summary.is_empty = not head.strip()
    return summary


def _read_text(head: bytes, chunks: Iterator[bytes], summary: FileSummary) -> None:
    """A limit that is passed is a warning if anything could be read, and otherwise an error."""
    try:
        if kinds.is_trace(head):
            from xlalog.read.dynamo import trace

            trace.read(chunks, summary)
        else:
            scan.scan(exports.log_text(head, chunks, summary), summary)
    except LimitError as error:
        if not summary.has_records:
            raise
        summary.note("limit", f"{error}; the rest of the file was not read.")
    for notice in summary.notices:
        if notice.code == "limit" and not (summary.has_records or summary.crashes):
            raise LimitError(notice.message.removeprefix(f"{summary.name}: ").partition(";")[0])
    if kinds.MODULE_NAME.match(summary.basename):
        from xlalog.read.files import compiler_files

        compiler_files.promote(summary)
