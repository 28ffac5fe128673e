"""Moves a `.to(device)`: past work that has no weights, or out of the step."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from xlalog.fixer.rewrite import Candidate, Rewrite, atom
from xlalog.fixer.source import (
    SourceFile,
    Statement,
    assignments,
    called,
    changed,
    dotted,
    find,
    receiver,
    variables,
)

_DEVICE = re.compile(r"dev|xla|tpu", re.IGNORECASE)


class Upload(NamedTuple):
    """The two halves of `x.to(device)`, as code: `x` and `.to(device)`."""

    on_host: str
    move: str


def as_upload(source: SourceFile, node: cst.CSTNode | None) -> Upload | None:
    moved = receiver(node)
    if called(node) != "to" or moved is None or not isinstance(node, cst.Call):
        return None
    given = [one.value for one in node.args if dotted(one.keyword) != "non_blocking"]
    if len(given) != 1 or not _DEVICE.search(source.code(given[0])):
        return None
    return Upload(source.code(moved), f".to({source.code(given[0])})")


def work_before_upload(source: SourceFile, statement: Statement) -> Iterator[Candidate]:
    """For an assignment that needs only this step's uploads, and modules that nothing else uses."""
    pairs = assignments(statement)
    if len(pairs) != 1 or not _is_names(pairs[0][0]):
        return
    (target, value), rewrite = pairs[0], Rewrite(source)
    needed, work = variables(value), [statement]
    uploads: dict[cst.BaseExpression, Upload] = {}
    on_host: set[str] = set()
    # Backwards, to the uploads that the statement is computed from.
    for earlier in reversed(source.before(statement)):
        if not changed(earlier) & needed:
            continue
        work.insert(0, earlier)
        if not assignments(earlier) or not all(_is_names(name) for name, _ in assignments(earlier)):
            return
        for name, given in assignments(earlier):
            if variables(name) & needed:
                needed -= variables(name)
                if upload := as_upload(source, given):
                    uploads[given] = upload
                else:
                    needed |= variables(given)
    # Forwards, to see which names are then on the CPU, and that nothing else uses them meanwhile.
    for one in source.before(statement):
        if one not in work and variables(one) & on_host:
            return
        for name, given in assignments(one) if one in work else ():
            if given in uploads or variables(given) & on_host:
                on_host |= variables(name)
    if not uploads or not _leave_on_host(source, rewrite, needed, work):
        return
    for one in work[:-1]:
        _without_uploads(source, rewrite, one, uploads)
    move = next(iter(uploads.values())).move
    later = sorted(on_host & variables(*source.after(statement)) - variables(target))
    if isinstance(target, cst.Name):
        rewrite.swap(value, atom(source, value) + move)
    else:
        later = [*(dotted(one.value) for one in find(target, cst.Element)), *later]
    if later:
        rewrite.insert_after(
            statement, f"{', '.join(later)} = {', '.join(n + move for n in later)}"
        )
    rewrite.explain(
        statement, "This needs only the batch, so it runs on the CPU, before the upload."
    )
    yield Candidate("before-upload", "do this work before .to(device)", rewrite.text())


def _is_names(target: cst.BaseExpression) -> bool:
    parts = [one.value for one in target.elements] if isinstance(target, cst.Tuple) else [target]
    return all(isinstance(part, cst.Name) for part in parts)


def _leave_on_host(
    source: SourceFile, rewrite: Rewrite, names: set[str], work: list[Statement]
) -> bool:
    """Drop the `.to(device)` of what the work uses. False if something else needs it there."""
    for name in names:
        built = source.definition(name)
        uses = sum(len(source.mentions(name, one)) for one in work)
        if upload := as_upload(source, built):
            if built is None or len(source.mentions(name)) != uses + 1:
                return False
            rewrite.swap(built, upload.on_host)
            continue
        methods = {
            called(source.parent(source.parent(one)))
            for one in source.mentions(name)
            if isinstance(source.parent(one), cst.Attribute)
        }
        methods |= {called(call) for call in find(built, cst.Call)} if built else set()
        if name.startswith("self.") or methods & {"to", "parameters"}:
            return False
    return True


def _without_uploads(
    source: SourceFile,
    rewrite: Rewrite,
    statement: Statement,
    uploads: dict[cst.BaseExpression, Upload],
) -> None:
    pairs = [
        (source.code(name), uploads[given].on_host if given in uploads else source.code(given))
        for name, given in assignments(statement)
    ]
    kept = [(name, given) for name, given in pairs if name != given]
    if len(kept) == len(pairs):
        for _, given in assignments(statement):
            if given in uploads:
                rewrite.swap(given, uploads[given].on_host)
    elif kept:
        rewrite.swap(statement, " = ".join(", ".join(side) for side in zip(*kept, strict=True)))
    else:
        rewrite.remove(statement)


def upload_once(source: SourceFile, statement: Statement) -> Iterator[Candidate]:
    """For a tensor that the file makes once, and uses for nothing but this upload."""
    for call in find(statement, cst.Call):
        upload, name = as_upload(source, call), dotted(receiver(call))
        built = source.definition(name)
        if upload is None or built is None or len(source.mentions(name)) != 2:
            continue
        # Each upload was a copy, which the step was free to change.
        holder = source.statement_of(call)
        aliases = {dotted(target) for target, value in assignments(holder) if value is call}
        if name in changed(holder) or aliases & changed(*source.after(holder)):
            continue
        rewrite, place = Rewrite(source), holder
        if "." not in name and source.scope(built) is not source.scope(call):
            rewrite.swap(built, atom(source, built) + upload.move)
            place = source.statement_of(built)
        else:
            while (loop := source.loop(place)) and not variables(call) & changed(loop):
                place = loop
            rewrite.insert_before(place, f"{name} = {name}{upload.move}")
        rewrite.swap(call, name)
        rewrite.explain(place, "Upload this once, and keep it on the device.")
        yield Candidate("upload-once", "upload the tensor once", rewrite.text())
