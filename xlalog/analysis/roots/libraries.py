"""Rules for what happens inside a library, whose code the user cannot simply rewrite."""

import re
from typing import Any, NamedTuple

from xlalog.analysis.code import paths
from xlalog.analysis.code.statements import UNKNOWN
from xlalog.analysis.context import Context
from xlalog.analysis.cures import cure, fallbacks
from xlalog.analysis.cures.libraries import KNOWN
from xlalog.analysis.repeats.variation import Variation
from xlalog.analysis.roots.options import Option, option_behind
from xlalog.analysis.roots.own_code import rewrites
from xlalog.analysis.roots.trail import (
    Level,
    Trail,
    built_at,
    main_level,
    quoting,
    recorded,
    trail_of,
)
from xlalog.analysis.roots.user_source import UserSource
from xlalog.model.code import DEVICE_COUNTER
from xlalog.model.diagnosis import Cure, Diagnosis, Edit, Observation, Root, RootKind
from xlalog.model.terms import Kind, Reason

# Work that need not be part of the step, by the `file:function` that the user calls.
_ELSEWHERE = {
    "metric-on-cpu": r"(?:(?:\b|_|torch)metrics?\b|^torcheval/).*"
    r":(?:update|forward|compute|wrapped_func)$",
    "metric-after-step": r"metrics/functional/",
    "loader-on-cpu": r":__(?:iter|next)__$",
    "transform-on-cpu": r"/(?:transforms|data|augment\w*)/",
}
# Of the rewrites for a read, those that are more than "do not read it".
_FOR_LIBRARY_READS = ("pass-num-classes", "choose-with-where")


class Inside(NamedTuple):
    """It happens in the class or function `subject`, which tests `option` on its way there.

    `needs_a_copy` says that the cures are changes to the library's code. Without a capture,
    `is_recorded` is false, and nothing is known of that code.
    """

    subject: str
    is_recorded: bool = True
    needs_a_copy: bool = False
    option: Option | None = None


def known_cure(context: Context, seen: Observation[Any]) -> Diagnosis | None:
    """One call may need two cures: an encoder-decoder reads a mask of each kind."""
    if isinstance(seen.facts, Variation):
        stacks = [(seen.place.frames, False), (seen.facts.read_at, not seen.facts.sized_by)]
    else:
        stacks = [(one, seen.kind == Kind.HOST_SYNC) for one in (seen.place.frames, *seen.stacks)]
    found: dict[str, Trail] = {}
    for stack, is_read in stacks:
        trail = trail_of(context, stack)
        labels = "\n".join(level.label for level in trail)
        fitting = (id for id, row in KNOWN.items() if is_read or not row.only_reads)
        if id := next((id for id in fitting if re.search(f"(?m)^{KNOWN[id].where}", labels)), None):
            found.setdefault(id, trail)
    if not found:
        return None
    (id, trail), *more = found.items()
    row, source, near = KNOWN[id], context.once(UserSource), seen.place.user
    call, setting = source.call_to(row.built, near), None
    if row.option:
        named = (one for one in source.settings(row.option, near) if one.name == row.option)
        setting = next(
            (one for one in named if row.is_to_blame(one.value, one.call and one.call.callee)), None
        )
    call, frame = (setting.call, setting.frame) if setting else (call, call and call.frame)
    edit = source.edit(call, row.option, row.value) if call and row.option and row.value else None
    frame = frame or (built_at(trail) if row.option else None)
    root = Root(RootKind.FUNCTION, id, frame or near)
    if row.option:
        root = Root(RootKind.OPTION, row.option, frame or near)
    cures = cure(id, edit), *(cure(other) for other, _ in more)
    return quoting(Diagnosis(root, cures, origin=frame), trail)


def varying_branch(context: Context, seen: Observation[Any]) -> Diagnosis | None:
    """A branch or a loop, a library's or the user's, that goes differently from step to step."""
    if seen.reason != Reason.STRUCTURE or not isinstance(seen.facts, Variation):
        return None
    trails = [trail_of(context, one) for one in dict.fromkeys([seen.place.frames, *seen.stacks])]
    option = option_behind(context, trails, seen.place.user, varying=True)
    levels = (level for trail in trails for level in trail[::-1])
    branches = ((level, one) for level in levels for one in level.code.conditions if one.varies)
    if branch := (option.level, option.condition) if option else next(branches, None):
        level, condition = branch
        line, inside = (
            level.quote(condition),
            Inside(level.subject, needs_a_copy=True, option=option),
        )
        found = Diagnosis(
            Root(RootKind.FUNCTION, level.name, seen.place.user),
            (cure("same-ops" if condition.is_loop else "branch-by-flag"),),
            library_frame=line.frame,
            library_lines=(line,),
            facts=inside,
        )
        found = _blaming(context, seen, option, found) if option else found
        if option and option.name.endswith("layerdrop"):
            edit = next((one.edit for one in found.guesses), None)
            cures = (cure("no-layerdrop", edit, option=option.name, subject=level.subject),)
            return found._replace(cures=cures, guesses=(), facts=None)
        return found
    lines = context.once(recorded).lines
    for frame in filter(context.stacks.is_user, seen.place.frames):
        for one in lines[frame].conditions if frame in lines else ():
            cures = (cure("same-ops" if one.is_loop else "branch-by-flag"),)
            return Diagnosis(cures=cures, origin=frame._replace(line=one.line))
    return None


def in_a_library(context: Context, seen: Observation[Any]) -> Diagnosis | None:
    """The cures that keep the results, and after them the option that leads there, as a fact."""
    trail, near = trail_of(context, seen.place.frames), seen.place.user
    level = main_level(trail)
    if level is None or seen.reason in (Reason.GROWTH, Reason.UNKNOWN):
        return None
    cures, needs_a_copy = _library_cures(context, seen, trail, level)
    # A module's own work has one cure, from however many lines it is called.
    is_a_module = seen.kind != Kind.RECOMPILE and needs_a_copy and any(s.code.owner for s in trail)
    root = Root(
        RootKind.FUNCTION, f"{trail[0].name} {level.subject}", None if is_a_module else near
    )
    is_called_directly = len(trail) == 1 or not level.is_third_party
    is_replaced = seen.kind != Kind.HOST_SYNC and is_called_directly
    is_replaced |= cures[:1] == [cure("another-optimizer")]
    built = built_at(trail)
    call = context.once(UserSource).call_to([re.escape(level.subject)], built or near)
    origin = (call.frame if call else built) if is_replaced else None
    inside = Inside(level.subject, bool(level.code.source), needs_a_copy)
    # A function that only wraps the op is not worth naming: torch.unique calls _return_inverse().
    is_only_the_op = _replaces_the_op(seen) and not needs_a_copy and level.subject.endswith("()")
    found = Diagnosis(root, tuple(cures), origin=origin, facts=None if is_only_the_op else inside)
    read_at = seen.facts.read_at if isinstance(seen.facts, Variation) else ()
    option = option_behind(context, [trail_of(context, read_at), trail], near)
    if option and not _replaces_the_op(seen):
        found = _blaming(
            context, seen, option, found._replace(facts=inside._replace(option=option))
        )
        return quoting(found, option.trail, option.level, option.condition)
    return quoting(found, trail, trail[0] if seen.kind == Kind.HOST_SYNC else None)


def _replaces_the_op(seen: Observation[Any]) -> bool:
    """Whether its cure is about a whole op, and so holds for any wrapper or option of the op."""
    sized_by = seen.facts.sized_by if isinstance(seen.facts, Variation) else None
    ops = [sized_by] if sized_by else seen.ops
    return bool(ops) and (ops[0] in fallbacks.composable(ops) or bool(fallbacks.cure_for(ops[0])))


def _library_cures(
    context: Context, seen: Observation[Any], trail: Trail, level: Level
) -> tuple[list[Cure], bool]:
    """The cures, and whether they take a copy of the library's code."""
    inner, called, is_read = trail[0], trail[-1], seen.kind == Kind.HOST_SYNC
    own, line = rewrites(context, seen), context.sources.line(seen.place.user) or ""
    if own and own[0].id == "decompose":
        return own, False
    if is_read and (name := _counter_in(inner)):
        return [cure("counter-on-cpu", subject=inner.subject, name=name)], False
    if is_read and len(trail) == 1 and re.match(r"[\w.]+\(", line):
        read = re.search(
            r"\b(?:float|int|bool)\((\w+)\)|(?<![\w.])(\w+)\.item\(", inner.code.source
        )
        if read and (name := read[1] or read[2]) in inner.code.parameters:
            return [cure("call-after-sync", subject=inner.subject, name=name)], False
    if id := next((id for id, at in _ELSEWHERE.items() if re.search(at, called.name)), None):
        return [cure(id)], False
    takes = context.once(recorded).options.get(called.code.owner or "", {})
    if called.frame.function == "step" and "params" in takes:
        return [cure("another-optimizer")], False
    if is_read and inner.code.is_check:
        return [cure("copy-without-check", function=inner.frame.function)], False
    if is_read:
        return [one for one in own if one.id in _FOR_LIBRARY_READS], True
    for name in (name for name in level.code.parameters if "label" in name):
        asks = any(one.holds and one.test == f"{name} is not None" for one in level.code.conditions)
        if asks and f"{name}=" in line:
            return [cure("own-loss", name=name), *own], False
    if len(trail) == 1 and paths.is_functional(inner.frame.file):
        return own, False  # The user's own line calls `F.pad`, say, and can be rewritten.
    is_op = _replaces_the_op(seen) or own[:1] == [cure("use-other-ops")]
    return own, not (is_op and (len(trail) == 1 or not level.is_third_party))


def _counter_in(level: Level) -> str | None:
    """The attribute that a line reads, if it is a count or a flag that the object keeps."""
    for name, values in level.code.values.items():
        is_own = re.fullmatch(r"self\.\w+", name) and name in level.code.source
        if is_own and values == (DEVICE_COUNTER,):
            return name.removeprefix("self.")
    return None


def _blaming(
    context: Context, seen: Observation[Any], option: Option, found: Diagnosis
) -> Diagnosis:
    """A diagnosis with the option as its root, and the option's other value as a guess."""
    source, near = context.once(UserSource), seen.place.user
    call, frame = None, None
    if option.setting:
        call, frame = option.setting.call, option.setting.frame
    elif not option.is_argument:
        built = built_at(option.trail)
        call = source.call_to(list(map(re.escape, option.takers)), built or near)
        frame = call.frame if call else built
    guesses: tuple[Cure, ...] = ()
    if option.other is not UNKNOWN:
        value, at = repr(option.other), frame or near
        edit = Edit(at.file, at.line, option=option.name, value=value) if at else None
        edit = source.edit(call, option.name, value) if call else edit
        guesses = (cure("another-value", edit, option=option.name, value=value),)
    root = Root(RootKind.OPTION, option.name, frame or near)
    return found._replace(root=root, guesses=guesses, origin=frame)
