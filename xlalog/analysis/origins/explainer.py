"""Explains one finding. Each method tries one kind of cause, the most specific first."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from xlalog.analysis.advice import decompositions, libraries, notes, recipes
from xlalog.analysis.advice.cures import cure_for
from xlalog.analysis.context import Context
from xlalog.analysis.origins.conditions import Vague
from xlalog.analysis.origins.explanation import Explanation, Quote, quote, quote_branch
from xlalog.analysis.origins.fresh_data import is_batch, needs_only_the_batch
from xlalog.analysis.origins.inputs import named_input
from xlalog.analysis.origins.no_option import without_an_option
from xlalog.analysis.origins.options import OptionFinder, Switch
from xlalog.analysis.origins.trail import Step, Trail, main_step, recorded, trail_of
from xlalog.analysis.origins.user_lines import UserLines
from xlalog.model.code import UPLOAD
from xlalog.model.finding import Finding, Variation
from xlalog.model.graph import Stack
from xlalog.model.origin import Origin
from xlalog.model.terms import Cause, Kind, Reason
from xlalog.model.wording import listing

_ADVISED = (Kind.RECOMPILE, Kind.HOST_SYNC, Kind.CPU_FALLBACK)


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
        self._quote = quote(self._trail)

    def explanation(self) -> Explanation:
        finding = self._finding
        if finding.kind == Kind.CRASH:
            return self._option_behind_crash() or Explanation(quote=self._quote)
        if finding.kind not in _ADVISED or finding.advice:
            return Explanation(quote=self._quote)
        return (
            self._curated_cure()
            or self._changing_input()
            or self._fresh_data()
            or self._decomposition()
            or self._varying_branch()
            or self._option()
            or self._plain()
        )

    def _trails(self, stacks: Iterable[Stack]) -> list[Trail]:
        trails = (trail_of(self._context, stack) for stack in dict.fromkeys(stacks))
        return [trail for trail in trails if trail]

    @property
    def _is_plain_input(self) -> bool:
        """An input is located where it is first used, which says nothing about why it changes."""
        variation = self._variation
        is_made_there = self._trail and UPLOAD.search(self._trail[0].code.source)
        return variation.is_input and not (variation.sized_by or is_made_there)

    def _curated_cure(self) -> Explanation | None:
        """One call may need two cures: an encoder-decoder reads a mask of each kind."""
        finding = self._finding
        trails = self._trails([finding.frames, self._variation.read_at, *finding.other_stacks])
        found = (cure_for(finding.kind, [step.label for step in trail]) for trail in trails)
        cures = list(dict.fromkeys(filter(None, found)))
        if not cures:
            return None
        cure = cures[0]
        setting = cure.option and self._user_lines.setting(cure.option, (), ())
        lines = (self._user_lines.matching("(", pattern) for pattern in cure.lines)
        frame = setting.frame if setting else next(filter(None, lines), None)
        origin = self._user_lines.origin(frame, cure.option)
        advice = " Other reads need more: ".join(one.text for one in cures)
        return Explanation(advice, origin, self._quote or quote(trails[0]))

    def _changing_input(self) -> Explanation | None:
        variation = self._variation
        if self._finding.reason != Reason.SHAPE or variation.sized_by:
            return None
        if not (named := named_input(self._context, variation)):
            return None
        loader, frame = named.loader, named.loader.maker
        if frame:
            advice = recipes.for_input(variation, f" in {frame.function}()")
        elif loader.library_class and not loader.is_dataset:
            advice = libraries.pad_in_collator(loader.library_class, loader.options)
        else:
            advice = recipes.for_input(variation)
        frame = frame or self._user_lines.construction(
            [loader.library_class or "DataLoader", "DataLoader"]
        )
        others = f", with {listing(named.others, 3)}" if named.others else ""
        origin = self._user_lines.origin(frame, named.name)
        return Explanation(f"That is {named.name}{others}. {advice}", origin, Quote())

    def _fresh_data(self) -> Explanation | None:
        if self._is_plain_input or self._finding.reason == Reason.GROWTH:
            return None
        if self._trail:
            is_fresh = needs_only_the_batch(self._context, self._finding)
            return Explanation(recipes.BEFORE_UPLOAD, None, self._quote) if is_fresh else None
        # A slice of changing size would change on its way to the device just the same.
        fed_by = self._variation.fed_by
        is_loaded = fed_by and all(is_batch(self._context, shape) for shape in fed_by)
        is_fresh = self._variation.on_fresh_data or bool(is_loaded)
        if not is_fresh or self._finding.reason != Reason.CONSTANT:
            return None
        recipe = self._recipe()
        return Explanation(f"{recipes.BEFORE_UPLOAD} Or {recipe[0].lower()}{recipe[1:]}")

    def _decomposition(self) -> Explanation | None:
        """It keeps the results, so it comes before any option."""
        ops = self._finding.ops
        if (
            self._finding.kind == Kind.CPU_FALLBACK
            and ops
            and ops[0] in decompositions.composable(ops)
        ):
            return Explanation(self._recipe(), None, self._quote)
        return None

    def _varying_branch(self) -> Explanation | None:
        if self._finding.reason != Reason.STRUCTURE:
            return None
        stacks = [self._finding.frames, *self._variation.stacks]
        trails = self._trails(stacks)
        if switch := self._options.to_steady(trails):
            advice = libraries.steady_branch(switch.step.subject, *_wording(switch))
            shown = quote_branch(switch.step, switch.condition)
            return Explanation(advice, self._origin_of(switch), shown)
        for step in (step for trail in trails for step in trail[::-1]):
            for one in (one for one in step.code.conditions if one.varies):
                advice = libraries.varying_branch(step.subject, one.is_loop)
                return Explanation(advice, None, quote_branch(step, one))
        known = self._context.once(recorded).lines
        for frame in filter(self._context.stacks.is_user, self._finding.frames):
            for one in known[frame].conditions if frame in known else ():
                origin = self._user_lines.origin(frame._replace(line=one.line), None)
                advice = self._recipe() if one.is_loop else libraries.varying_branch(None, False)
                return Explanation(advice, origin, self._quote)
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
                if finding.kind == Kind.CPU_FALLBACK and _only_picks_an_op(trails[0][0], switch):
                    advice += f" {libraries.ANOTHER_OP}"
                called = trails[0][-1].frame
                if elsewhere := libraries.run_elsewhere(called.file, called.function):
                    advice += f" Or {elsewhere[0].lower()}{elsewhere[1:]}"
                shown = quote(trails[0], switch.step, switch.condition)
                return Explanation(advice, self._origin_of(switch), shown)
        return None

    def _option_behind_crash(self) -> Explanation | None:
        """Only an option that the user set, and that the failing function itself tests."""
        switch, _ = self._options.to_avoid([self._trail]) or (None, 0)
        if not (switch and switch.setting and switch.step == main_step(self._trail)):
            return None
        shown = quote(self._trail, switch.step, switch.condition)
        return Explanation("", self._origin_of(switch), shown)

    def _origin_of(self, switch: Switch) -> Origin | None:
        lines = self._user_lines
        if switch.setting:
            return lines.origin(switch.setting.frame, switch.name)
        if switch.function:
            return None
        frame = lines.construction(switch.takers) or lines.assignment_of_callee()
        return lines.origin(frame, switch.name)

    def _plain(self) -> Explanation:
        if self._is_plain_input and self._finding.reason == Reason.SHAPE:
            upload = not self._variation.is_appended_to and self._user_lines.upload_of_argument()
            origin = self._user_lines.origin(*upload) if upload else None
            is_torch = self._trail and not any(step.is_third_party for step in self._trail)
            return Explanation(self._recipe(), origin, Quote() if is_torch else self._quote)
        if self._trail and not self._is_plain_input:
            return without_an_option(
                self._context, self._finding, self._trail, self._user_lines, self._recipe()
            )
        return Explanation(self._recipe(), self._forward_line(), self._quote)

    def _forward_line(self) -> Origin | None:
        """A fallback in the backward pass has no stack, but the user may call its op by name."""
        if self._finding.file:
            return None
        names = (re.sub(r"^\w+::_*|_(?:backward|grad)\b.*", "", op) for op in self._finding.ops)
        calls = (self._user_lines.matching(name, rf"\.{re.escape(name)}\(") for name in names)
        return self._user_lines.origin(next(filter(None, calls), None), None)

    def _recipe(self) -> str:
        finding = self._finding
        if finding.kind == Kind.HOST_SYNC:
            return notes.READ_AFTER_SYNC if finding.after_sync else recipes.for_read(finding.source)
        if finding.kind == Kind.RECOMPILE:
            return recipes.for_recompile(finding.reason, self._variation, self._line_reads())
        lacks_stacks = not (finding.frames or self._context.run.environment.command)
        return recipes.for_fallback(finding.ops) + f" {notes.CAPTURE}" * lacks_stacks

    def _line_reads(self) -> bool:
        """Whether the finding's line ever reads a value. One that is on hand runs no graph."""
        context = self._context
        stacks = [call.frames for call in context.run.fallbacks]
        stacks += [t.place.frames for site, t in context.sites.items() if site.cause == Cause.READ]
        return any(stack[:1] == self._finding.frames[:1] for stack in stacks if stack)


def _only_picks_an_op(inner: Step, switch: Switch) -> bool:
    """Where the op is the function's whole result, as in interpolate(), another takes its place."""
    return switch.step == inner and inner.code.source.startswith("return torch.")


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
