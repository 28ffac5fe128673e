"""Turns the words after `xlalog capture` into the command to run."""

from __future__ import annotations

import importlib.util
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Sequence

from xlalog.model.errors import CaptureError

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_XLA_ASSIGNMENT = re.compile(r"(?:PT_XLA|XLA|PJRT|TPU|LIBTPU|TF_CPP|CPU_NUM)_[A-Z_0-9]+=")


def interpreter(wanted: str | None) -> str:
    """The one asked for; else our own if it has torch_xla; else `python`, as the shell finds it."""
    if wanted is not None:
        found = shutil.which(os.path.expanduser(wanted))
        if found is None:
            raise CaptureError(
                f"--python {wanted} is not a program. Name an interpreter, like .venv/bin/python."
            )
        return found
    if importlib.util.find_spec("torch_xla") is not None:
        return sys.executable
    return shutil.which("python") or shutil.which("python3") or sys.executable


def job_command(words: Sequence[str], python: str | None) -> list[str]:
    """`words` is `SCRIPT ARGS...`, `-m MODULE ARGS...` or `-- COMMAND...`."""
    first, rest = words[0], list(words[1:])
    if first == "--":
        if python is not None:
            raise CaptureError("--python does not apply to a command after --. Leave one out.")
        _check_program(rest)
        return rest
    if first != "-m":
        _check_script(first, rest)
    return [interpreter(python), first, *rest]


def argument_hints(words: Sequence[str]) -> Iterator[str]:
    """People write `python train.py PT_XLA_DEBUG=1` and wonder why nothing is logged."""
    if words[0] == "--" and words[1] == "env":
        return
    for word in filter(_XLA_ASSIGNMENT.match, words[1:]):
        yield (
            f"{word} is passed to the job as an argument, not set as a variable. Variables go "
            f"first ({word} xlalog capture ...), and xlalog sets the debug ones itself."
        )
    if "--light" in words:
        yield "--light is passed to the job. Options of xlalog go before the script."


def _check_program(command: Sequence[str]) -> None:
    program = command[0]
    if shutil.which(program) is not None:
        return
    _refuse_assignment(program)
    if os.path.isfile(program):
        runner = "python" if program.endswith(".py") else "bash"
        raise CaptureError(
            f"{program} is not an executable on PATH. "
            f"Try: xlalog capture -- {runner} {shlex.join(command)}"
        )
    raise CaptureError(f"{program}: command not found. Check the name, or give its full path.")


def _check_script(script: str, arguments: Sequence[str]) -> None:
    whole = shlex.join([script, *arguments])
    if not os.path.exists(script):
        _refuse_assignment(script)
        if shutil.which(script) is not None:
            raise CaptureError(f"{script} is a command. Try: xlalog capture -- {whole}")
        raise CaptureError(f"{script}: no such file. Name a Python script, or use -m MODULE.")
    if script.endswith((".sh", ".bash")):
        raise CaptureError(f"{script} is a shell script. Try: xlalog capture -- bash {whole}")
    if script.endswith(".ipynb"):
        raise CaptureError(
            f"{script} is a notebook. Call xlalog.start_capture() in its first cell."
        )
    if os.path.isdir(script) and not os.path.exists(os.path.join(script, "__main__.py")):
        raise CaptureError(f"{script} is a folder. Name the script in it, or use -o for output.")


def _refuse_assignment(word: str) -> None:
    if _ASSIGNMENT.match(word):
        name = word.partition("=")[0]
        raise CaptureError(f"variables go before the command: {name}=... xlalog capture train.py")
