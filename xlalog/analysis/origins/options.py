"""Finds the option that leads a library to a line, and a value that would lead it elsewhere."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from xlalog.analysis.origins.conditions import Test, Vague, argument_for, literal
from xlalog.analysis.origins.trail import Step, Trail
from xlalog.analysis.origins.user_lines import Setting, UserLines
from xlalog.model.code import Condition

Defaults = Mapping[str, Mapping[str, str]]

# These say what the job is doing, not how, so no one would change them to save a read.
_NOT_OPTIONS = re.compile(
    r"training|train|do_train|is_(?:encoder_)?decoder|self|device|dtype|inplace"
)
_OF_A_CONFIG = re.compile(r"(?:^|[._])(?:config|args)\.\w+$")


class Switch(NamedTuple):
    """With option `name` at `new_value`, `condition` keeps the library from the line at `step`.

    `values` are those that it was seen to have. `takers` are the classes whose constructors take
    it, outermost first, and `function` the function that the user calls, if that takes it.
    `depth` counts the frames between the condition and the line at which the trouble is.
    """

    name: str
    values: tuple[object, ...]
    new_value: object
    step: Step
    condition: Condition
    depth: int
    takers: tuple[str, ...]
    function: str | None
    setting: Setting | None


class OptionFinder:
    def __init__(self, defaults: Defaults, user_lines: UserLines) -> None:
        self._defaults = defaults
        self._user_lines = user_lines

    def to_avoid(self, trails: Sequence[Trail]) -> tuple[Switch, int] | None:
        """The best way round the first trail's line, and how many of the trails it avoids."""
        each = [list(self._switches(trail, varying=False)) for trail in trails]

        def avoided(switch: Switch) -> int:
            return sum(any(one.name == switch.name for one in found) for found in each)

        def worth(switch: Switch) -> tuple[object, ...]:
            is_exact = switch.new_value is not Vague.OTHER or None in switch.values
            return is_exact, avoided(switch), switch.setting is not None

        if not each or not each[0]:
            return None
        best = max(each[0], key=worth)
        # Passing what the library would otherwise work out changes less than turning it off.
        supplied = (one for one in each[0] if one.function and one.values == (None,))
        best = next((one for one in supplied if one.condition == best.condition), best)
        return best, avoided(best)

    def to_steady(self, trails: Sequence[Trail]) -> Switch | None:
        """The option that makes a branch go the same way in every step."""
        switches = [one for trail in trails for one in self._switches(trail, varying=True)]
        return max(switches, key=lambda switch: switch.setting is not None, default=None)

    def _switches(self, trail: Trail, varying: bool) -> Iterator[Switch]:
        """Innermost first."""
        for depth, step in enumerate(trail):
            for condition in reversed(step.code.conditions):
                if condition.is_loop or (not condition.varies if varying else condition.is_shared):
                    continue
                test = Test(condition.test, step.code.definitions)
                for dotted in test.names:
                    if switch := self._switch(trail, depth, condition, test, dotted, varying):
                        yield switch

    def _switch(
        self, trail: Trail, depth: int, condition: Condition, test: Test, dotted: str, varying: bool
    ) -> Switch | None:
        step = trail[depth]
        name = _outermost_name(trail[depth:], dotted).rpartition(".")[2].strip("_")
        seen = {key: tuple(map(literal, texts)) for key, texts in step.code.values.items()}
        known = {key: values[0] for key, values in seen.items() if len(values) == 1}
        if test.outcome(known) is (not condition.holds):
            seen, known = {}, {}  # The function changed them before it returned.
        values = seen.get(dotted, ())
        if _NOT_OPTIONS.fullmatch(name) or Vague.OBJECT in values:
            return None
        if not values and test.outcome({dotted: Vague.OTHER}) is (not condition.holds):
            # `if size is None: size = ...` was taken, so it was None, whatever it is now.
            values = (None,) * bool(re.search(rf"{re.escape(dotted)} is None", condition.test))
        classes = [one for at in trail[depth:] for one in (at.code.owner, at.code.config) if one]
        name = self._as_taken(name, step, classes)
        takers = tuple(dict.fromkeys(c for c in classes[::-1] if name in self._defaults.get(c, ())))
        called = next((at for at in trail[::-1] if at.code.parameters[1:]), None)
        is_argument = called and "." not in dotted and name in called.code.parameters
        function = called.frame.function if called and is_argument else None
        setting = self._user_lines.setting(name, values, takers)
        if not values and setting and not isinstance(setting.value, Vague):
            if test.outcome({dotted: setting.value}) is (not condition.holds):
                setting = None
            else:
                values = (setting.value,)
        is_parameter = dotted in step.code.parameters
        is_taken = ("." in dotted or is_parameter) and (takers or function)
        is_confirmed = setting and setting.value in values and not is_parameter
        if not (is_taken or is_confirmed or _OF_A_CONFIG.search(dotted)):
            return None
        # `if encoder_outputs is None:` skips a whole module, and with it what the user came for.
        if (
            not setting
            and not varying
            and any(at.frame.function == "forward" for at in trail[:depth])
        ):
            return None
        if varying:
            rates = [value for value in values if isinstance(value, float) and 0 < value < 1]
            if rates and not setting:
                setting = self._user_lines.setting_to(max(rates))
            new_values: list[object] = [0.0] * bool(rates)
        else:
            default = literal(self._defaults[takers[0]][name]) if takers else Vague.UNKNOWN
            new_values = [
                value
                for value in _worth_trying(values, default, test)
                if test.outcome({**known, dotted: value}) is (not condition.holds)
            ]
        if not new_values:
            return None
        name = setting.name if setting else name
        return Switch(
            name, values, new_values[0], step, condition, depth, takers, function, setting
        )

    def _as_taken(self, name: str, step: Step, classes: Sequence[str]) -> str:
        """An option may start with the part that it is for: an Encoder's `encoder_layerdrop`."""
        taken = {option for one in classes for option in self._defaults.get(one, ())}
        parts = re.findall(r"[A-Z][a-z]+", step.code.owner or "")
        names = (name, *(f"{part.lower()}_{name}" for part in parts))
        return next((one for one in names if one in taken), name)


def _outermost_name(trail: Trail, dotted: str) -> str:
    """A parameter may go by another name in each of the functions that pass it down."""
    for step, caller in itertools.pairwise(trail):
        code = step.code
        passed = argument_for(dotted, code.parameters, step.frame.function, caller.code.source)
        if passed is None or not ("." in passed or passed in caller.code.parameters):
            break
        dotted = passed
    return dotted


def _worth_trying(values: Sequence[object], default: object, test: Test) -> list[object]:
    """Values of the option's own type, starting with its default.

    With no value on record, a test against None is no help: the name may well hold a tensor.
    """
    examples = values or [default]
    tried: list[object] = [] if isinstance(default, Vague) or not values else [default]
    if any(isinstance(value, bool) for value in examples):
        tried = [False, True]  # A default of None would only mean "decide for me".
    elif any(isinstance(value, str) for value in examples):
        tried += [*test.words, Vague.OTHER]
    elif any(isinstance(value, int | float) for value in values):
        tried += [None, 0.0 if isinstance(values[0], float) else 0]
    elif None in values:
        tried.append(Vague.OTHER)
    return [value for value in tried if not any(value is one or value == one for one in values)]
