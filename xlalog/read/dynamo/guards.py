"""The text of a failed guard.

0/1: tensor 'x' size mismatch at index 0. expected 4, actual 5
2/1: ring.filled == 1      # self.filled += 1  # oject/train.py:28 in push
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from xlalog.model.dynamo import Changed, GuardMiss
from xlalog.model.graph import Frame
from xlalog.model.patterns import regex
from xlalog.model.wording import shorten
from xlalog.read.dynamo.frames import traceback_frames, whole_path

VERSION = regex(r"(?:!?[0-9]{1,9}/){1,2}([0-9]{1,9})(?:_[0-9]+)?: ")
_WIDTH = 2000
_SHOWN = 120
_COMMENT = regex(r"  +# ")
_LOCATION = regex(r"(.{1,400}?):([0-9]{1,9}) in (\S+)")
_CHECKED_TENSOR = regex(r"check_tensor\((.{1,400}?), [\w.]+, DispatchKeySet")
_HAS_ATTRIBUTE = regex(r"(?:not )?___dict_contains\('(\w+)', (.+)\.__dict__\)$")
_EXPECTED = r"(?:.*?expected (?:requires_grad=)?(?P<expected>.*?)(?:, actual (?P<actual>.*))?$)?"
_FORMS = [
    (changed, regex(pattern))
    for changed, pattern in (
        (
            Changed.SIZE,
            rf"tensor '(?P<subject>.+)' size mismatch at index (?P<aspect>\d+){_EXPECTED}",
        ),
        (Changed.LAYOUT, rf"tensor '(?P<subject>.+)' (?P<aspect>[\w ]+) mismatch{_EXPECTED}"),
        (
            Changed.SIZE,
            r"(?P<subject>[\w.\[\]']+)\.size\(\)\[(?P<aspect>\d+)\] == (?P<expected>\d+)$",
        ),
        (Changed.SIZE, r".*?(?P<subject>[A-Za-z_][\w.\[\]']*)\.size\(\)\[(?P<aspect>\d+)\]"),
        (Changed.MODE, r"GLOBAL_STATE changed: (?P<subject>.*)"),
        (Changed.LENGTH, r"len\((?P<subject>.+)\) == (?P<expected>\d+)$"),
        (Changed.LENGTH, r"not (?P<subject>[A-Za-z][\w.\[\]']*)$"),
        (Changed.OBJECT, r"___check_(?:obj|type)_id\((?P<subject>.+?), \d+\)"),
        (Changed.OBJECT, r"Cache line invalidated because (?P<subject>.+) got deallocated"),
        (Changed.OBJECT, r"expected type of '(?P<subject>.+?)' to be a tensor"),
        (Changed.VALUE, r"___as_tensor\((?P<subject>.+)\)\.item\(\) == (?P<expected>.*)"),
        (Changed.VALUE, r"(?P<subject>.+?) (?:==|is) (?P<expected>.*)"),
    )
]
# From Dynamo's way of reaching a value to the way that the source spells it.
_SPELLINGS = [
    (regex(pattern), replacement)
    for pattern, replacement in (
        (r"G\['__import_(\w+)'\]", lambda found: found[1].replace("_dot_", ".")),
        (r"\b[LG]\['(\w+)'\]", lambda found: found[1]),
        (r"\._modules\['([0-9]+)'\]", lambda found: f"[{found[1]}]"),
        (r"\.(?:_modules|_parameters|_buffers|__dict__)\['(\w+)'\]", lambda found: f".{found[1]}"),
    )
]


def misses(reasons: Sequence[str], guards: Iterable[str], files: Sequence[str]) -> list[GuardMiss]:
    """Oldest version first. `guards` are the new version's checks, which locate tensors."""
    tensors = {}
    for guard in guards:
        if found := _CHECKED_TENSOR.search(guard):
            tensors[_as_in_source(found[1])] = _located(guard, files)
    found_misses = []
    # Releases that do not number the versions list the newest first.
    for version, reason in enumerate(reversed(reasons)):
        miss = _miss(reason, version, files)
        if not miss.frames and miss.subject in tensors:
            frames, code = tensors[miss.subject]
            miss = miss._replace(frames=frames, code=code)
        found_misses.append(miss)
    return sorted(found_misses, key=lambda miss: miss.version)


def _miss(reason: str, version: int, files: Sequence[str]) -> GuardMiss:
    line, _, stack = reason.partition("\n")
    if numbered := VERSION.match(line):
        version, line = int(numbered[1]), line[numbered.end() :]
    frames, code = _located(line, files)
    if whole := traceback_frames(stack.split("\n")):
        frames = whole
    check = _as_in_source(_COMMENT.split(line[:_WIDTH])[0].strip())
    check = _HAS_ATTRIBUTE.sub(r"\2.\1 == ", check)
    for changed, form in _FORMS:
        if found := form.match(check):
            parts = {name: shorten(text or "", _SHOWN) for name, text in found.groupdict().items()}
            return GuardMiss(version, changed, frames=frames, code=code, **parts)
    # The numbers in a check may differ from version to version, and the rest says what it is about.
    subject = shorten(re.sub(r"\b[0-9]+\b", "N", check), _SHOWN)
    return GuardMiss(version, Changed.OTHER, subject, frames=frames, code=code)


def _located(guard: str, files: Sequence[str]) -> tuple[tuple[Frame, ...], str]:
    """The line that a guard's comments name, and its text."""
    comments = _COMMENT.split(guard[:_WIDTH])[1:]
    for at in reversed(range(len(comments))):
        if found := _LOCATION.match(comments[at]):
            frame = Frame(found[3], whole_path(found[1], files), int(found[2]))
            return (frame,), "  # ".join(comments[:at])
    return (), ""


def _as_in_source(expression: str) -> str:
    for pattern, replacement in _SPELLINGS:
        expression = pattern.sub(replacement, expression)
    return expression
