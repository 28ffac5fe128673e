"""Finds an option that a library tests on its way to a line.

Another value may well skip the line by leaving out what the user came for. So advice only states
the option as a fact, and the other value is a guess that nothing but a trial may recommend.
"""

import ast
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xlalog.analysis.code import statements
from xlalog.analysis.code.statements import UNKNOWN, literal
from xlalog.analysis.context import Context
from xlalog.analysis.roots.trail import Level, Trail, built_at, recorded
from xlalog.analysis.roots.user_source import Setting, UserSource
from xlalog.model.code import Condition
from xlalog.model.graph import Frame
from xlalog.model.names import dotted_name
from xlalog.model.patterns import regex

# These say what the job is doing, not how, so no one would change them to save a read.
_NOT_OPTIONS = regex(r"training|train|do_train|is_(?:encoder_)?decoder|self|device|dtype|inplace")
_OF_A_CONFIG = regex(r"(?:^|[._])(?:config|args)\.\w+$")
_OTHER_RATES = ("lr", "learning_rate", "weight_decay")


class Option(NamedTuple):
    """`condition`, at `level`, tests `name`, which has `value`. `other` is a value worth a trial.

    `takers` are the classes whose constructors take it, outermost first. `is_argument` says that
    the function which the user calls takes it.
    """

    name: str
    value: object
    other: object
    trail: Trail
    level: Level
    condition: Condition
    takers: tuple[str, ...]
    is_argument: bool
    setting: Setting | None


def option_behind(
    context: Context, trails: Sequence[Trail], near: Frame | None, varying: bool = False
) -> Option | None:
    """One that the user set, or else the innermost. `varying` asks about random branches."""
    found = [
        option
        for trail in trails
        for depth, level in enumerate(trail)
        for one in reversed(level.code.conditions)
        if not one.is_loop and (one.varies if varying else not one.is_shared)
        for dotted in _names(one.test, dict(level.code.definitions))
        if (option := _option(context, trail, depth, one, dotted, near))
        and (not varying or (isinstance(option.value, float) and 0 < option.value < 1))
    ]
    best = max(found, key=lambda one: (bool(one.setting), one.other is not UNKNOWN), default=None)
    # An argument that the library has to work out says more than the option that makes it do so.
    left_out = (one for one in found if one.is_argument and one.value is None)
    return next((one for one in left_out if best and one.condition == best.condition), best)


def _names(test: str, definitions: dict[str, str]) -> Iterator[str]:
    """The dotted names in a condition. A local stands for the expression that it was given."""
    waiting: list[ast.AST | None] = [statements.parsed(f"({test}\n)")]
    while waiting:
        node = waiting.pop(0)
        if (name := node and dotted_name(node)) in definitions:
            waiting.append(statements.parsed(f"({definitions.pop(name)}\n)"))
        elif name:
            yield name
        elif node:
            waiting += ast.iter_child_nodes(node)


def _option(
    context: Context, trail: Trail, depth: int, test: Condition, dotted: str, near: Frame | None
) -> Option | None:
    level, defaults, source = trail[depth], context.once(recorded).options, context.once(UserSource)
    values = [literal(text) for text in level.code.values.get(dotted, ())]
    if f"{dotted} is {'' if test.holds else 'not '}None" in test.test and " or " not in test.test:
        values = [None]  # Whatever the function has made of it since.
    classes = [one for at in trail[depth:] for one in (at.code.owner, at.code.config) if one]
    name = _outermost_name(trail[depth:], dotted).rpartition(".")[2].strip("_")
    if _NOT_OPTIONS.fullmatch(name) or UNKNOWN in values:
        return None
    # An option may start with the part that it is for: an Encoder's `encoder_layerdrop`.
    parts = re.findall(r"[A-Z][a-z]+", level.code.owner or "")
    names = (name, *(f"{part.lower()}_{name}" for part in parts))
    name = next((one for one in names for c in classes if one in defaults.get(c, ())), name)
    takers = tuple(dict.fromkeys(one for one in classes[::-1] if name in defaults.get(one, ())))
    called = next((at.code.parameters for at in trail[::-1] if at.code.parameters[1:]), ())
    is_argument, is_parameter = (
        "." not in dotted and name in called,
        dotted in level.code.parameters,
    )
    setting = source.setting(name, values, takers, built_at(trail[depth:]) or near)
    default = literal(defaults[takers[0]][name]) if takers else UNKNOWN
    value = values[0] if values else setting.value if setting else default
    if test.varies and isinstance(value, float) and not setting:
        # A library may keep a rate under another name, but the number identifies it.
        alike = (one for one in source.settings(repr(value), near) if one.value == value)
        setting = next((one for one in alike if one.name not in _OTHER_RATES), None)

    is_taken = ("." in dotted or is_parameter) and (takers or is_argument)
    is_confirmed = setting and setting.value == value and not is_parameter
    if value is UNKNOWN or not (is_taken or is_confirmed or _OF_A_CONFIG.search(dotted)):
        return None
    # What the user never set, and what would leave out a whole module or is a mode that is off,
    # is not why a call is made: `if encoder_outputs is None:`, `if frozen: return`.
    skips_a_module = any(at.frame.function == "forward" for at in trail[:depth])
    if not (setting or test.varies) and (skips_a_module or (depth and value is False)):
        return None
    name, other = setting.name if setting else name, _other(value, default, test.test)
    if other is UNKNOWN and value is not None:
        return None  # It picks one of several ways, as a loss's `mode` does, and has no off.
    return Option(name, value, other, trail, level, test, takers, is_argument, setting)


def _outermost_name(trail: Trail, dotted: str) -> str:
    """A parameter may go by another name in each of the functions that pass it down."""
    for level, caller in itertools.pairwise(trail):
        passed: dict[str | None, ast.expr] = {}
        for call in statements.calls(statements.parsed(caller.code.source), level.frame.function):
            passed = dict(
                zip((p for p in level.code.parameters if p != "self"), call.args, strict=False)
            )
            passed |= {keyword.arg: keyword.value for keyword in call.keywords}
        outer = dotted_name(passed[dotted]) if dotted in passed else None
        if outer is None or not ("." in outer or outer in caller.code.parameters):
            break
        dotted = outer
    return dotted


def _other(value: object, default: object, test: str) -> object:
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float) and value:
        return None if "None" in test else type(value)()
    words = re.findall(r"""["'](\w+)["']""", test) if isinstance(value, str) else []
    return next((one for one in (default, *words) if one not in (value, UNKNOWN)), UNKNOWN)
