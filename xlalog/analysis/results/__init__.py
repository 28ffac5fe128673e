"""Says whether two runs computed the same, within what rounding explains."""

import math
from typing import NamedTuple

from xlalog.analysis.results.gaps import ROUNDING, Gap, Pairing, changes
from xlalog.analysis.results.printed import lacks_results, printed_gaps
from xlalog.model.numbers import Numbers
from xlalog.model.results import Agreement, Digests, Printed, Results, Role
from xlalog.model.run import Run
from xlalog.model.wording import plural

STEPS_BEFORE_DRIFT = 32
DRIFT_SHARE = 0.1
"""Training can amplify rounding without limit. Runs that part after this many steps, and had used
this share of the tolerance before, may have done no more than that."""
_NOUNS = {
    Role.WEIGHT: "weights",
    Role.BUFFER: "buffers",
    Role.GRADIENT: "gradients",
    Role.LOSS: "losses",
    Role.READ: "values read",
    None: "printed numbers",
}
_SEEDING = {"torch": "torch.manual_seed", "numpy": "numpy.random.seed", "random": "random.seed"}


class _Pair(NamedTuple):
    """What one process computed in each run."""

    before: Digests
    after: Digests


def compare_results(before: Run, after: Run, again: Run | None = None) -> Results:
    """`again` is a repeat of `before`. It tells what an edit changed from what varies anyway."""
    ours, theirs = _recorded(before), _recorded(after)
    if not ours or not theirs:
        which = (
            "Neither run" if not (ours or theirs) else f"The {'second' if ours else 'first'} run"
        )
        verb = "has" if which == "Neither run" else "has no"
        return _unchecked(f"{which} {verb} recorded results. Capture both with --numbers.")
    if len(ours) != len(theirs):
        return _unchecked(f"One run has {len(ours)} processes and the other {len(theirs)}.")
    repeat = _compare(before, again, again) if again else None
    if repeat and repeat.verdict != Agreement.SAME and repeat.step is not None:
        why = f"The job is not repeatable: two runs of it disagree. {repeat.message}"
        return repeat._replace(verdict=Agreement.UNCHECKED, message=why)
    return _compare(before, after, again)


def prints_less(before: Run, after: Run) -> bool:
    """Whether both runs went to their end, and the second left out some line of results."""
    ended = {before.environment.ended, after.environment.ended}
    return ended == {"exit"} and lacks_results(_printed(before), _printed(after))


def _recorded(run: Run) -> list[Digests]:
    """Of each process that computed anything, by rank."""
    ranked = sorted(run.facts_by_rank(Numbers), key=lambda pair: pair[0])
    every = [fact.digests for _, fact in ranked if fact.digests]
    return (
        [one for one in every if one.steps or one.syncs] or [o for o in every if o.tracks] or every
    )


def _unchecked(why: str) -> Results:
    return Results(Agreement.UNCHECKED, why)


def _rounding(runs: tuple[Run, Run], pairs: list[_Pair]) -> float:
    """A TPU rounds the inputs of a float32 matrix product to bfloat16, unless told otherwise."""
    dtypes = [one.half or "float32" for pair in pairs for one in pair]
    dtypes += ["bfloat16" for run in runs if run.environment.device == "TPU"]
    return max(ROUNDING[dtype] for dtype in dtypes)


def _printed(run: Run) -> Printed:
    return next(iter(run.facts(Printed)), Printed())


def _compare(before: Run, after: Run, again: Run | None) -> Results:
    runs = before, after
    pairs = list(map(_Pair, _recorded(before), _recorded(after)))
    if not pairs:
        return _unchecked("The repeat has no recorded results.")
    rounding = _rounding(runs, pairs)
    failed = [
        run.environment.ended != "steps" and bool(run.environment.exit_status) for run in runs
    ]
    is_cut = any(run.environment.ended not in ("exit", None) for run in runs) or any(failed)
    pairings = [
        Pairing(*pair, rounding, is_cut or pair[0].steps != pair[1].steps) for pair in pairs
    ]
    gaps = [gap for pairing in pairings for gap in pairing.gaps()]
    repeated = _printed(again) if again else None
    printed = printed_gaps(_printed(before), _printed(after), repeated, rounding, len(pairs) == 1)
    if real := [gap for gap in gaps + printed.sure if gap.is_real]:
        return _parting(min(real, key=_moment), gaps, pairs)
    steps = [one.steps for one in pairs[0]]
    if any(failed):
        return _unchecked(f"The {'first' if failed[0] else 'second'} run failed.")
    if steps[0] != steps[1] and not is_cut:
        message = (
            f"The first run took {plural(steps[0], 'optimizer step')}, and the second {steps[1]:,}."
        )
        return Results(Agreement.DIFFER, message, min(steps) + 1)
    if odd := next((gap for gap in printed.unsure if gap.is_real), None):
        return _unchecked(f"{_sentence(odd)} Nothing else differs, so it may be only a timing.")
    if any(fact.failed for run in runs for fact in run.facts(Numbers)):
        return _unchecked(
            "The probe met an error while it recorded results, and may have missed some."
        )
    weights = [one.digests for pairing in pairings for one in pairing.before.of(Role.WEIGHT)]
    if any(digests[-1].unusual > digests[0].unusual for digests in weights if digests):
        return _unchecked("The weights stop being finite, and that would hide any difference.")
    moved = {t.name for pairing in pairings for t in pairing.before.of(Role.WEIGHT) if changes(t)}
    if not any(gap.role == Role.GRADIENT or gap.name in moved for gap in gaps):
        if not printed.same_words and not is_cut:
            return _unchecked("The job trains nothing, and the two runs print different text.")
        if not printed.has_results and not any(g.role in (Role.READ, Role.LOSS) for g in gaps):
            return _unchecked(
                "The job trains nothing, and no result is read or printed in both runs."
            )
    return _same(gaps + printed.sure + printed.unsure * printed.has_results, min(steps), is_cut)


def _moment(gap: Gap) -> tuple[float, int, float]:
    """The earliest first. In one step, a named tensor says more than the loss does."""
    order = [Role.BUFFER, Role.LOSS, Role.GRADIENT, Role.WEIGHT, Role.READ, None]
    step = math.inf if gap.step is None else gap.step + gap.is_at_end
    return step, order.index(gap.role), -gap.difference


def _parting(gap: Gap, gaps: list[Gap], pairs: list[_Pair]) -> Results:
    """The runs differ. Is the edit the only thing that can explain it?"""
    difference = gap.difference if math.isfinite(gap.difference) else None
    found = Results(Agreement.DIFFER, _sentence(gap), gap.step, gap.name, difference, gap.tolerance)
    step, why = gap.step or 0, None
    earlier = [one for one in gaps if one.step is not None and one.step < step]
    for before, after in pairs:
        calls = [
            f"{_SEEDING.get(name, 'seed')}(0)"
            for name, state in before.generators.items()
            if after.generators.get(name, state) != state and (name == "torch" or step <= 1)
        ]
        if calls:
            why = f"The runs are not seeded alike: call {' and '.join(calls)} at the start of both."
        if not why and before.follows_syncs and before.syncs != after.syncs and gap.step != 0:
            why = (
                "The job draws random numbers on the device, as dropout does. They change with the "
                f"number of syncs, which went from {before.syncs:,} to {after.syncs:,}."
            )
    had_drifted = any(one.difference > DRIFT_SHARE * one.tolerance for one in earlier)
    if not why and step > STEPS_BEFORE_DRIFT and had_drifted:
        why = (
            "The runs agree at first and drift apart slowly, as rounding alone can make them. "
            f"Compare shorter ones, with --steps {STEPS_BEFORE_DRIFT}."
        )
    if why:
        return found._replace(verdict=Agreement.UNCHECKED, message=f"{why} {found.message}")
    return found


def _sentence(gap: Gap) -> str:
    if gap.role is None:
        one, other = (gap.name.replace("#", value) for value in gap.values or ("#", "#"))
        return f'The first run printed "{one}", and the second "{other}".'
    subject = {
        Role.LOSS: "The loss",
        Role.READ: f"The value read at {gap.name}",
        Role.GRADIENT: f"The gradient of {gap.name}",
    }.get(gap.role, f"The {gap.role} {gap.name}")
    if gap.lacking:
        return f"{subject} changes in step {gap.step}, and the {gap.lacking} run has none like it."
    when = f"{'after' if gap.role in (Role.WEIGHT, Role.READ) else 'in'} step {gap.step}"
    if gap.is_at_end:
        when = "at the end"
    elif not gap.step:
        when = "from the start" if gap.role == Role.WEIGHT else "between the runs"
    if gap.values:
        return f"{subject} differs {when}: {gap.values[0]}, and then {gap.values[1]}."
    if not math.isfinite(gap.difference):
        return f"{subject} differs {when}: in one run it holds values that are not finite."
    return (
        f"{subject} differs {when}, by {_share(gap.difference)}. "
        f"Rounding explains {_share(gap.tolerance)}."
    )


def _share(ratio: float) -> str:
    return f"{ratio:.0%}" if ratio >= 0.1 else f"{ratio:.1%}" if ratio >= 0.001 else f"{ratio:.0e}"


def _same(gaps: list[Gap], steps: int, is_cut: bool) -> Results:
    roles = {gap.role for gap in gaps}
    nouns = [noun for role, noun in _NOUNS.items() if role in roles]
    worst = max(gaps, key=lambda gap: (not gap.has_slack, gap.difference))
    within = f"within {_share(worst.difference)}" if worst.difference else "exactly"
    span = f" over {'the first ' * is_cut}{plural(steps, 'step')}" if steps else ""
    subject = " and ".join(filter(None, [", ".join(nouns[:-1]), nouns[-1]])).capitalize()
    message = f"{subject} are the same{span} ({within})."
    return Results(
        Agreement.SAME, message, None, None, worst.difference, worst.tolerance, tuple(nouns)
    )
