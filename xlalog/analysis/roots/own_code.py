"""Chooses the rewrite that fits a line, from what was seen and from the line's own syntax."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

from xlalog.analysis.code import statements
from xlalog.analysis.code.statements import calls, name_of
from xlalog.analysis.context import Context
from xlalog.analysis.cures import cure, fallbacks
from xlalog.analysis.repeats.variation import Variation
from xlalog.analysis.roots.trail import trail_of
from xlalog.model.code import Code
from xlalog.model.diagnosis import Cure, Edit, Observation
from xlalog.model.graph import Frame, Stack
from xlalog.model.patterns import regex
from xlalog.model.terms import SYNC_CAUSES, Cause, Kind, Reason

_READS = ("item", "cpu", "numpy", "tolist", "print", "float", "int", "bool", "format")
_LOSSES = regex(r"\w+_loss|\w*cross_entropy\w*")
_TAKES_AN_INDEX = regex("slice|select|narrow|roll|pad")
_MOST_OP_CURES = 3


class InnerLine:
    """The innermost line of a stack that does work of its own: a library's, or else the user's.

    `frame` is set only for the user's, and `following` holds the few lines after that.
    """

    def __init__(self, context: Context, frames: Stack, user: Frame | None) -> None:
        trail = trail_of(context, frames)
        self.frame = None if trail else user
        self.text = trail[0].code.source if trail else context.sources.line(user) or ""
        self.statement = statements.parsed(self.text)
        around = context.sources.around(self.frame)
        self.following = [statements.parsed(t) for at, t in around if user and at > user.line]

    def rewritten(self, node: ast.expr | ast.stmt, text: str) -> Edit | None:
        """The line with a node replaced, if the line is the user's and a whole statement."""
        if not (self.frame and statements.tree(self.text)) or self.text.endswith("..."):
            return None
        new = statements.spliced(self.text, node.col_offset, node.end_col_offset, text)
        return Edit(self.frame.file, self.frame.line, new)


def rewrites(context: Context, seen: Observation[Any], name: str = "") -> list[Cure]:
    """What to do if the line can be rewritten. `name` is what the user calls a changing input."""
    facts = seen.facts
    line = InnerLine(context, seen.place.frames, seen.place.user)
    if seen.kind == Kind.HOST_SYNC:
        return _for_read(line)
    if not isinstance(facts, Variation):
        return _for_ops(seen.ops, line)
    if facts.sized_by:
        line = InnerLine(context, facts.read_at, context.stacks.place(facts.read_at).user)
        return _for_ops([facts.sized_by], line, otherwise="keep-full-size")
    if seen.reason == Reason.SHAPE:
        return for_input(context, facts, name) if facts.is_input else [cure("one-size")]
    if seen.reason == Reason.GROWTH:
        syncs = any(site.cause in SYNC_CAUSES for site in context.sites)
        return [cure("sync-in-the-loop" if syncs else "add-sync")]
    if seen.reason == Reason.CONSTANT:
        return [_for_constant(context, seen)]
    return [cure("same-ops")] if seen.reason == Reason.STRUCTURE else []


def _for_read(line: InnerLine) -> list[Cure]:
    statement = line.statement
    if any(len(call.args) + len(call.keywords) == 1 for call in calls(statement, "one_hot")):
        return [cure("pass-num-classes")]
    if isinstance(statement, ast.If):
        return [cure("choose-with-where"), cure("test-after-sync")]
    if isinstance(statement, ast.While | ast.Assert):
        return [cure("test-after-sync")]
    formats = any(isinstance(node, ast.JoinedStr) for node in statements.nodes(statement))
    if statement and not (formats or calls(statement, *_READS)):
        return [cure("use-a-tensor-op")]
    match statement:
        case ast.AugAssign(total, ast.Add(), ast.Call(ast.Attribute(value, "item"), []) as read):
            if name_of(total) and name_of(value):
                edit = line.rewritten(read, f"{name_of(value)}.detach()")
                return [cure("keep-a-total", edit, total=name_of(total))]
    return [cure("read-after-sync")]


def _for_ops(ops: Sequence[str], line: InnerLine, otherwise: str = "use-other-ops") -> list[Cure]:
    composable = fallbacks.composable(ops)
    found: dict[Cure, str] = {}
    for op in ops:
        if op in composable:
            one = cure("decompose", code=fallbacks.registration(composable))
        elif fallbacks.SELECTS.search(op):
            one = _for_selection(line)
        else:
            one = cure(fallbacks.cure_for(op) or otherwise)
        found.setdefault(one, op)
    if len(found) <= 1:
        return list(found)
    best = sorted(found, key=lambda one: one.id == otherwise)[:_MOST_OP_CURES]
    return [one._replace(arguments=(*one.arguments, ("for_op", found[one]))) for one in best]


def _for_selection(line: InnerLine) -> Cure:
    """For `x[mask]`, `x[mask] = y` and `nonzero`. What becomes of the selection decides."""
    statement = line.statement
    match statement:
        case ast.Assign([ast.Subscript(tensor, mask)], value) if _selects_only_by(mask, value):
            # A comparison with the tensor itself has the tensor's shape, so nothing can go wrong.
            is_exact = isinstance(mask, ast.Compare) and name_of(mask.left) == name_of(tensor) != ""
            is_number = statements.literal(value) is not statements.UNKNOWN
            parts = (ast.get_source_segment(line.text, node) for node in (tensor, mask, value))
            edit = None
            if is_exact and is_number:
                edit = line.rewritten(statement, "{}.masked_fill_({}, {})".format(*parts))
            return cure("masked-assignment", edit, tensor=name_of(tensor) or "x")
    if any(calls(read, "nonzero") for read in calls(statement, "item")):
        return cure("position-by-argmax")
    indexes = (n.slice for n in statements.nodes(statement) if isinstance(n, ast.Subscript))
    mask_name = next(filter(None, map(name_of, indexes)), "mask")
    made = set(statements.assigned(statement))
    uses = [statement, *(one for one in line.following if made.intersection(statements.used(one)))]
    functions = {statements.called(node) for one in uses for node in statements.nodes(one)}
    keywords = (k for one in uses for k in statements.nodes(one) if isinstance(k, ast.keyword))
    if any(map(_LOSSES.fullmatch, functions)) and all(k.arg != "reduction" for k in keywords):
        return cure("masked-loss", mask=mask_name)
    if "mean" in functions:
        return cure("masked-mean", mask=mask_name)
    return cure("keep-full-size")


def _selects_only_by(mask: ast.expr, value: ast.expr) -> bool:
    """In `out[at] = x[mask]` it is the value that selects, and not the assignment."""
    indexes = {name_of(n.slice) for n in ast.walk(value) if isinstance(n, ast.Subscript)}
    return not calls(value, "nonzero", "where", "masked_select") and indexes <= {name_of(mask), ""}


def _for_constant(context: Context, seen: Observation[Variation]) -> Cure:
    changes = seen.facts.repeat.typical_changes
    if not (changes and _TAKES_AN_INDEX.search(changes[0].node.label.rpartition(" in ")[2])):
        return cure("pass-a-tensor")
    # A value that is on hand runs no graph, so only the tracker may have seen the read.
    reads = [call.frames for call in context.run.fallbacks]
    reads += [t.place.frames for site, t in context.sites.items() if site.cause == Cause.READ]
    is_read = any(stack[:1] == seen.place.frames[:1] for stack in reads if stack)
    return cure("index-without-reading" if is_read else "index-with-tensor")


def for_input(context: Context, facts: Variation, name: str = "") -> list[Cure]:
    shapes, name = facts.shapes, name or "the input"
    if len({shape.dtype for shape in shapes}) > 1:
        return [cure("one-dtype", name=name)]
    gains = {after - before for one in facts.repeat.typical_changes for before, after in one.moves}
    are_ids = len({shape.dims[:-1] for shape in shapes}) == 1 and shapes[0].dtype in ("s64", "s32")
    if gains == {1} and are_ids and len(shapes[0].dims) == 2 and not _has_a_loader(context):
        return [cure("pad-sequence", name=name)]  # It is sampled a token at a time, on the host.
    cures = [cure("pad-input", name=name)]
    if len({shape.dims[1:] for shape in shapes}) == 1:
        begins_full = all(shape.elements <= shapes[0].elements for shape in shapes)
        if begins_full and (_has_a_loader(context) or not context.run.sources):
            cures.append(cure("drop-last"))
    elif shapes and all(len(shape.dims) >= 4 for shape in shapes):
        cures.append(cure("resize-images"))
    return cures


def _has_a_loader(context: Context) -> bool:
    is_recorded = any(code.loaders for code in context.run.facts(Code))
    syncs = any(site.cause == Cause.LOADER for site in context.sites)
    return is_recorded or syncs or any(context.sources.files_with("Loader"))
