"""Finds the option that leads a library to a line.

Another value may well skip the line by leaving out what the user came for. So advice only states
the option as a fact, and the other value is a guess that nothing but a trial may recommend.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xlalog.analysis.context import Context
from xlalog.analysis.roots.conditions import Test, Vague, argument_for, literal
from xlalog.analysis.roots.trail import Step, Trail, built_at, recorded
from xlalog.analysis.roots.user_source import Setting, UserSource
from xlalog.model.code import Condition
from xlalog.model.graph import Frame

# These say what the job is doing, not how, so no one would change them to save a read.
_NOT_OPTIONS = re.compile(
    r"training|train|do_train|is_(?:encoder_)?decoder|self|device|dtype|inplace"
)
_OF_A_CONFIG = re.compile(r"(?:^|[._])(?:config|args)\.\w+$")
_OTHER_RATES = ("lr", "learning_rate", "weight_decay")


class Option(NamedTuple):
    """With `name` at `other` in place of `value`, `condition` at `step` would go the other way.

    `takers` are the classes whose constructors take it, outermost first. `is_argument` says that
    the function which the user calls takes it.
    """

    name: str
    value: object
    other: object
    trail: Trail
    step: Step
    condition: Condition
    takers: tuple[str, ...]
    is_argument: bool
    setting: Setting | None


def option_behind(
    context: Context, trails: Sequence[Trail], near: Frame | None, varying: bool = False
) -> Option | None:
    """One that the user set, or else the innermost. `varying` asks about random branches."""
    found = [one for trail in trails for one in _options(context, trail, near, varying)]
    best = max(found, key=lambda one: (bool(one.setting), one.other != Vague.OTHER), default=None)
    # An argument that the library has to work out says more than the option that makes it do so.
    left_out = (one for one in found if one.is_argument and one.value is None)
    return next((one for one in left_out if best and one.condition == best.condition), best)


def _options(context: Context, trail: Trail, near: Frame | None, varying: bool) -> Iterator[Option]:
    for depth, step in enumerate(trail):
        for condition in reversed(step.code.conditions):
            if not condition.is_loop and (condition.varies if varying else not condition.is_shared):
                test = Test(condition.test, step.code.definitions)
                for dotted in test.names:
                    option = _option(context, trail, depth, condition, dotted, near, varying)
                    yield from filter(None, [option])


def _option(
    context: Context,
    trail: Trail,
    depth: int,
    condition: Condition,
    dotted: str,
    near: Frame | None,
    varying: bool,
) -> Option | None:
    step, defaults, source = trail[depth], context.once(recorded).options, context.once(UserSource)
    test, other_way = Test(condition.test, step.code.definitions), not condition.holds
    seen = {key: tuple(map(literal, texts)) for key, texts in step.code.values.items()}
    known = {key: values[0] for key, values in seen.items() if len(values) == 1}
    if test.outcome(known) is other_way:
        seen, known = {}, {}  # The function changed them before it returned.
    values = seen.get(dotted, ())
    if not values and f"{dotted} is None" in condition.test:
        # `if size is None: size = ...` was taken, so it was None, whatever it is now.
        values = (None,) * (test.outcome({dotted: Vague.OTHER}) is other_way)

    classes = [one for at in trail[depth:] for one in (at.code.owner, at.code.config) if one]
    name = _outermost_name(trail[depth:], dotted).rpartition(".")[2].strip("_")
    if _NOT_OPTIONS.fullmatch(name) or Vague.OBJECT in values:
        return None
    # An option may start with the part that it is for: an Encoder's `encoder_layerdrop`.
    parts = re.findall(r"[A-Z][a-z]+", step.code.owner or "")
    names = (name, *(f"{part.lower()}_{name}" for part in parts))
    name = next((one for one in names for c in classes if one in defaults.get(c, ())), name)
    takers = tuple(dict.fromkeys(one for one in classes[::-1] if name in defaults.get(one, ())))
    called = next((at.code.parameters for at in trail[::-1] if at.code.parameters[1:]), ())
    is_argument, is_parameter = "." not in dotted and name in called, dotted in step.code.parameters

    setting = source.setting(name, values, takers, built_at(trail[depth:]) or near)
    if not values and setting and not isinstance(setting.value, Vague):
        agrees = test.outcome({dotted: setting.value}) is not other_way
        setting, values = (setting, (setting.value,)) if agrees else (None, ())
    is_taken = ("." in dotted or is_parameter) and (takers or is_argument)
    is_confirmed = setting and setting.value in values and not is_parameter
    # `if encoder_outputs is None:` skips a whole module, which is no option of that module's.
    skips_a_module = any(at.frame.function == "forward" for at in trail[:depth])
    if not (is_taken or is_confirmed or _OF_A_CONFIG.search(dotted)) or (
        skips_a_module and not (setting or varying)
    ):
        return None

    default = literal(defaults[takers[0]][name]) if takers else Vague.UNKNOWN
    value = values[0] if values else default
    if varying:
        if not (isinstance(value, float) and 0 < value < 1):
            return None
        # A library may keep a rate under another name, but the number identifies it.
        alike = (one for one in source.settings(repr(value), near) if one.value == value)
        setting = setting or next((one for one in alike if one.name not in _OTHER_RATES), None)
        others: list[object] = [0.0]
    else:
        others = _other_values(values, default, test)
        others = [one for one in others if test.outcome({**known, dotted: one}) is other_way]
    # A mode that nobody turned on, and that leaves out a whole call, is not why the call is made.
    if not others or (value is False and depth > 0 and not setting):
        return None
    name = setting.name if setting else name
    return Option(name, value, others[0], trail, step, condition, takers, is_argument, setting)


def _outermost_name(trail: Trail, dotted: str) -> str:
    """A parameter may go by another name in each of the functions that pass it down."""
    for step, caller in itertools.pairwise(trail):
        code = step.code
        passed = argument_for(dotted, code.parameters, step.frame.function, caller.code.source)
        if passed is None or not ("." in passed or passed in caller.code.parameters):
            break
        dotted = passed
    return dotted


def _other_values(values: Sequence[object], default: object, test: Test) -> list[object]:
    """Values of the option's own type, starting with its default.

    With no value on record, a test against None is no help: the name may well hold a tensor.
    """
    examples = values or [default]
    others: list[object] = [] if isinstance(default, Vague) or not values else [default]
    if any(isinstance(value, bool) for value in examples):
        others = [False, True]  # A default of None would only mean "decide for me".
    elif any(isinstance(value, str) for value in examples):
        others += [*test.words, Vague.OTHER]
    elif any(isinstance(value, int | float) for value in values):
        others += [None, 0.0 if isinstance(values[0], float) else 0]
    elif None in values:
        others.append(Vague.OTHER)
    return [value for value in others if value not in values]
