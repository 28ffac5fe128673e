"""Explains one finding. Each method tries one kind of cause, the most specific first."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from xlalog.analysis.advice import libraries, notes, recipes
from xlalog.analysis.advice.cures import cure_for
from xlalog.analysis.context import Context
from xlalog.analysis.origins.conditions import Vague
from xlalog.analysis.origins.inputs import named_input
from xlalog.analysis.origins.options import OptionFinder, Switch
from xlalog.analysis.origins.trail import Step, Trail, main_step, recorded, trail_of
from xlalog.analysis.origins.user_lines import UserLines
from xlalog.model.code import DEVICE_COUNTER
from xlalog.model.finding import Finding, Variation
from xlalog.model.graph import Stack
from xlalog.model.origin import LibraryLine, Origin
from xlalog.model.terms import Cause, Kind, Reason
from xlalog.model.wording import listing

_ADVISED = (Kind.RECOMPILE, Kind.HOST_SYNC, Kind.CPU_FALLBACK)
_UPLOADS = re.compile(r"\btorch\.(?:tensor|as_tensor|from_numpy)\(|\.to\(|\bdevice=")
_WHAT_CHANGES: dict[str, str] = {
    Reason.SHAPE: "makes a tensor whose size changes",
    Reason.CONSTANT: "bakes a changing Python value into the graph",
    Reason.STRUCTURE: "runs different ops from step to step",
}


class Explanation(NamedTuple):
    """The last of `lines` is the finding's library frame. None says that no library is to blame."""

    advice: str = ""
    origin: Origin | None = None
    lines: tuple[LibraryLine, ...] | None = ()


class Explainer:
    """`related` holds the other findings that have the same root."""

    def __init__(self, context: Context, finding: Finding, related: Sequence[Finding]) -> None:
        self._context = context
        self._finding = finding
        self._related = related
        self._variation = finding.variation or Variation()
        self._user_lines = UserLines(context, finding)
        self._options = OptionFinder(context.once(recorded).options, self._user_lines)
        self._trail = trail_of(context, finding.frames)
        self._step = main_step(self._trail)
        self._lines = (self._step.quote(),) if self._step else ()

    def explanation(self) -> Explanation:
        finding = self._finding
        if finding.kind == Kind.CRASH:
            return self._option_behind_crash() or Explanation(lines=self._lines)
        if finding.kind not in _ADVISED or finding.advice:
            return Explanation(lines=self._lines)
        return (
            self._curated_cure()
            or self._changing_input()
            or self._fresh_data()
            or self._varying_branch()
            or self._option()
            or self._counter()
            or Explanation(self._plain_advice(), None, self._lines)
        )

    def _trails(self, stacks: Iterable[Stack]) -> list[Trail]:
        trails = (trail_of(self._context, stack) for stack in dict.fromkeys(stacks))
        return [trail for trail in trails if trail]

    @property
    def _is_plain_input(self) -> bool:
        """An input is located where it is first used, which says nothing about why it changes."""
        variation = self._variation
        is_made_there = self._trail and _UPLOADS.search(self._trail[0].code.source)
        return variation.is_input and not (variation.sized_by or is_made_there)

    def _curated_cure(self) -> Explanation | None:
        finding = self._finding
        stacks = [finding.frames, self._variation.read_at, *finding.other_stacks]
        for trail in self._trails(stacks):
            if found := cure_for(finding.kind, [step.label for step in trail]):
                cure, at = found
                setting = cure.option and self._user_lines.setting(cure.option, (), ())
                lines = (self._user_lines.matching("(", pattern) for pattern in cure.lines)
                frame = setting.frame if setting else next(filter(None, lines), None)
                origin = self._user_lines.origin(frame, cure.option)
                return Explanation(cure.text, origin, self._lines or (trail[at].quote(),))
        return None

    def _changing_input(self) -> Explanation | None:
        variation = self._variation
        if self._finding.reason != Reason.SHAPE or variation.sized_by:
            return None
        if not (named := named_input(self._context, variation)):
            return None
        loader, frame = named.loader, named.loader.maker
        if frame:
            advice = recipes.for_input(variation, f" in {frame.function}()")
        elif loader.collator:
            advice = libraries.pad_in_collator(loader.collator, loader.options)
        else:
            advice = recipes.for_input(variation)
        frame = frame or self._user_lines.construction([loader.collator or "DataLoader"])
        others = f", with {listing(named.others, 3)}" if named.others else ""
        origin = self._user_lines.origin(frame, named.name)
        return Explanation(f"That is {named.name}{others}. {advice}", origin, None)

    def _fresh_data(self) -> Explanation | None:
        if not self._variation.on_fresh_data or self._is_plain_input:
            return None
        if self._finding.reason == Reason.SHAPE and not self._trail:
            return None  # The user's own slice would reach the device in changing sizes still.
        advice = recipes.BEFORE_UPLOAD
        if not self._trail and self._finding.reason == Reason.CONSTANT:
            plain = self._plain_advice()
            advice += f" Or {plain[0].lower()}{plain[1:]}"
        return Explanation(advice, None, self._lines)

    def _varying_branch(self) -> Explanation | None:
        if self._finding.reason != Reason.STRUCTURE:
            return None
        stacks = [self._finding.frames, *self._variation.stacks]
        trails = self._trails(stacks)
        if switch := self._options.to_steady(trails):
            advice = libraries.steady_branch(switch.step.subject, *_wording(switch))
            lines = (switch.step.quote(switch.condition),)
            return Explanation(advice, self._origin_of(switch), lines)
        for step in (step for trail in trails for step in trail[::-1]):
            for one in (one for one in step.code.conditions if one.varies):
                advice = libraries.varying_branch(step.subject, one.is_loop)
                return Explanation(advice, None, (step.quote(one),))
        known = self._context.once(recorded).lines
        for frame in filter(self._context.stacks.is_user, self._finding.frames):
            for one in known[frame].conditions if frame in known else ():
                origin = self._user_lines.origin(frame._replace(line=one.line), None)
                advice = (
                    self._plain_advice() if one.is_loop else libraries.varying_branch(None, False)
                )
                return Explanation(advice, origin, self._lines)
        return None

    def _option(self) -> Explanation | None:
        """A value that is baked in, or a size, is best avoided where it is read."""
        finding = self._finding
        reads = [one.frames for one in self._related if one.kind != Kind.RECOMPILE]
        searches = [[finding.frames, *finding.other_stacks]]
        if finding.kind == Kind.RECOMPILE:
            own = [] if self._is_plain_input else [[finding.frames]]
            searches = [[self._variation.read_at], *own, reads]
        for trails in map(self._trails, searches):
            if found := self._options.to_avoid(trails):
                switch, avoided = found
                subject = switch.step.subject
                advice = libraries.set_option(subject, *_wording(switch), avoided < len(trails))
                line = main_step(trails[0][: switch.depth + 1]) or switch.step
                lines = dict.fromkeys([switch.step.quote(switch.condition), line.quote()])
                return Explanation(advice, self._origin_of(switch), tuple(lines))
        return None

    def _option_behind_crash(self) -> Explanation | None:
        """Only an option that the user set, and that the failing function itself tests."""
        switch, _ = self._options.to_avoid([self._trail]) or (None, 0)
        if not (switch and switch.setting and switch.step == self._step):
            return None
        lines = dict.fromkeys([switch.step.quote(switch.condition), *self._lines])
        return Explanation("", self._origin_of(switch), tuple(lines))

    def _origin_of(self, switch: Switch) -> Origin | None:
        lines = self._user_lines
        if switch.setting:
            return lines.origin(switch.setting.frame, switch.name)
        if switch.function:
            return None
        frame = lines.construction(switch.takers) or lines.assignment_of_callee()
        return lines.origin(frame, switch.name)

    def _counter(self) -> Explanation | None:
        if self._finding.kind != Kind.HOST_SYNC or not self._trail:
            return None
        step = self._trail[0]
        for name, values in step.code.values.items():
            is_own = re.fullmatch(r"self\.\w+", name) and name in step.code.source
            if is_own and values == (DEVICE_COUNTER,):
                advice = libraries.counter_on_device(step.subject, name.removeprefix("self."))
                return Explanation(advice, None, (step.quote(),))
        return None

    def _plain_advice(self) -> str:
        finding = self._finding
        if finding.kind == Kind.HOST_SYNC:
            recipe, what = recipes.for_read(finding.source), "reads a value"
        elif finding.kind == Kind.CPU_FALLBACK:
            recipe, what = recipes.for_fallback(finding.ops), "calls it"
            recipe += f" {notes.CAPTURE}" * (not finding.frames and not finding.file)
        else:
            recipe = recipes.for_recompile(finding.reason, self._variation, self._line_reads())
            what = _WHAT_CHANGES.get(finding.reason or "", "")
        if self._step is None or not what or self._is_plain_input:
            return recipe
        return self._library_advice(self._step, what, recipe)

    def _library_advice(self, step: Step, what: str, recipe: str) -> str:
        """A recipe for rewriting the line is of use only where the user can replace the call."""
        is_read = self._finding.kind == Kind.HOST_SYNC
        called = self._trail[-1]
        known = libraries.no_option(step.subject, step.package, what, bool(step.code.source))
        if elsewhere := libraries.run_elsewhere(called.frame.file):
            return f"{known} {elsewhere}"
        if not is_read:
            is_replaceable = len(self._trail) == 1 or not step.is_third_party
            return recipe if is_replaceable else f"{known} {libraries.rewrite(recipe)}"
        hidden = recipes.hidden_read(self._trail[0].code.source)
        return f"{known} {libraries.rewrite(hidden)}" if hidden else known

    def _line_reads(self) -> bool:
        """Whether the finding's line ever reads a value. One that is on hand runs no graph."""
        context = self._context
        stacks = [call.frames for call in context.run.fallbacks]
        stacks += [t.place.frames for site, t in context.sites.items() if site.cause == Cause.READ]
        return any(stack[:1] == self._finding.frames[:1] for stack in stacks if stack)


def _wording(switch: Switch) -> tuple[str, str, str | None]:
    """What the option is now, the change, and what takes it if the user does not set it yet."""
    name, value = switch.name, switch.new_value
    now = switch.setting.value if switch.setting else next(iter(switch.values), Vague.UNKNOWN)
    was = name if isinstance(now, Vague) else f"{name}={now!r}"
    change = f"Set {name}={value!r}"
    if value is Vague.OTHER:
        change = f"Give {name} {'a' if now is None else 'another'} value"
    taker = switch.takers[0] if switch.takers else switch.function and "this call"
    return was, change, None if switch.setting else taker
