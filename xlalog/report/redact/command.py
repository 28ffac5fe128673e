"""A command line with only what is plainly harmless left in it.

A secret can stand anywhere in a command, under any name or none. So an argument is masked unless it
is a program, a script or a file of settings, the name of a flag or setting, a short number, or one
of a few stock words.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xlalog.model.run import Environment
from xlalog.report.redact import secrets
from xlalog.report.redact.spans import MASK

_STOCK_WORDS = """
    - -- true false none null yes no auto cpu tpu xla cuda bf16 fp16 fp32 bfloat16 float16 float32
    train eval accelerate bash env launch nohup pytest run sh srun timeout torchrun uv
"""
_HARMLESS = re.compile(
    rf"(?i:{'|'.join(_STOCK_WORDS.split())}|{MASK})"
    r"|-?(?:[0-9]{1,5}|[0-9]{0,3}\.[0-9]{1,5})(?:e[-+]?[0-9]{1,2})?"
    r"|(?:[\w.~/-]*/)?python[0-9.]*"
    r"|[\w.~/-]+\.(?:py|sh|ipynb|json|toml|ya?ml)"
)
_WORD = r"(?:[A-Z]?[a-z]+|[A-Z]+)[0-9]{0,3}"
_NAME = rf"{_WORD}(?:[._-]{_WORD})*"
# After one dash, all but a few letters may be a value: `-pSECRET`.
_FLAG = re.compile(rf"--{_NAME}|-[A-Za-z]|-[a-z]{{2,3}}")
_SETTING = re.compile(rf"(?:--?|[+~]{{0,2}}){_NAME}=(?=[^=])")
_MODULE = re.compile(r"[a-z_][a-z_0-9]*(?:\.[a-z_][a-z_0-9]*)*")
_RUNS_MODULES = re.compile(r"(?:^|/)(?:python[0-9.]*|torchrun|accelerate)$")


class _Argument(NamedTuple):
    """The part that stays and the part that goes. `is_named` as a secret, it surely is one."""

    kept: str
    hidden: str = ""
    is_named: bool = False


def _split(command: Sequence[str]) -> Iterator[_Argument]:
    previous, takes_module = "", False
    for position, argument in enumerate(command):
        name, value = "", argument
        if setting := _SETTING.match(argument):
            name, value = setting[0], argument[setting.end() :]
        elif re.match(r"-[A-Za-z]", argument):
            name, value = argument[:2], argument[2:]
        is_module = takes_module and previous == "-m" and _MODULE.fullmatch(argument)
        follows_name = secrets.names_a_secret(previous) and not argument.startswith("--")
        if follows_name and secrets.is_value(argument):
            yield _Argument("", argument, True)
        elif secrets.names_a_secret(name.rstrip("=")) and secrets.is_value(value):
            yield _Argument(name, value, True)
        elif not position or is_module or _FLAG.fullmatch(argument) or _HARMLESS.fullmatch(value):
            yield _Argument(argument)
        else:
            yield _Argument(name, value)
        has_program = is_module or argument.endswith(".py")
        takes_module = bool(_RUNS_MODULES.search(argument)) or (takes_module and not has_program)
        previous = argument if _FLAG.fullmatch(argument) or "." in argument else ""


def masked(command: Sequence[str]) -> tuple[str, ...]:
    return tuple(one.kept + (MASK if one.hidden else "") for one in _split(command))


def with_masked_command(environment: Environment) -> Environment:
    return dataclasses.replace(environment, command=masked(environment.command))


def named_secrets(command: Sequence[str]) -> list[str]:
    """The values of `--api-key VALUE`, `HF_TOKEN=VALUE` and the like."""
    return [one.hidden for one in _split(command) if one.is_named]


def hidden_values(command: Sequence[str]) -> set[str]:
    """What `masked` hides, and the same of any command within it, as after `bash -c`."""
    hidden = {one.hidden for one in _split(command) if one.hidden}
    hidden |= {one for one in command if one[:1] == "-" and one[2:] in hidden}  # -pSECRET
    inner = (value.replace("'", " ").replace('"', " ").split() for value in hidden)
    return hidden.union(*(hidden_values(words) for words in inner if len(words) > 1))
