"""The facts about a recompile that origins and advice are chosen by."""

from __future__ import annotations

import re
from collections import Counter

from xlalog.analysis.context import Context
from xlalog.analysis.diff.changes import op_name
from xlalog.analysis.findings.recompile.causes import Case, RecompileCause
from xlalog.model.finding import Variation
from xlalog.model.terms import SYNC_CAUSES

_DATA_DEPENDENT = re.compile(r"nonzero|unique|masked_select|repeat_interleave|bincount|nms")


def variation(context: Context, cause: RecompileCause) -> Variation:
    changes = cause.typical_changes
    lines = {cause.place.user, *(place.user for place in cause.also)}
    sizing = (c.op for c in context.cpu_calls if c.place.user in lines)
    general = Variation(
        trigger=cause.cases[0].explained.compile.site.cause,
        were_compared=any(case.explained.changes for case in cause.cases),
        job_syncs=any(site.cause in SYNC_CAUSES for site in context.sites),
    )
    if not changes:
        return general
    node = changes[0].node
    shapes = (side.shape for one in changes for side in (one.old, one.new) if side)
    stacks = Counter(change.node.frames for change in changes if change.node.frames)
    return general._replace(
        op=node.label.rpartition(" in ")[2],
        ops=tuple(dict.fromkeys(op for change in changes for op in change.ops)),
        values=tuple(dict.fromkeys(v for one in changes for v in (one.before, one.after))),
        shapes=tuple(dict.fromkeys(shapes)),
        stacks=tuple(stack for stack, _ in stacks.most_common()),
        is_input=node.is_input,
        is_appended_to=all(map(_is_appended_to, cause.typical)),
        sized_by=next((op for op in sizing if op and _DATA_DEPENDENT.search(op)), None),
    )


def _is_appended_to(case: Case) -> bool:
    change, changes = case.change, case.explained.changes
    if not (change and changes and change.node.is_input):
        return False
    graph = changes.alignment.new
    joined = any(
        op_name(graph.nodes[at]) in ("cat", "concatenate") for at in graph.users[change.at]
    )
    return joined and all(before < after for before, after in change.steps)
