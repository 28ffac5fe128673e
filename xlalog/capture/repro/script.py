"""The text of repro.py.

Its input may come from a stranger. So whatever is taken from a log is either inside a comment,
with its control characters spelled out, or has been checked against a pattern.
"""

from __future__ import annotations

import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from xlalog.capture.repro.builder import Input
from xlalog.capture.repro.pieces import Piece
from xlalog.model.run import Environment
from xlalog.model.wording import printable, shorten

SCRIPT, GRAPH, INPUTS = "repro.py", "graph.hlo.pb", "inputs.json"

_MOST_INPUTS_SHOWN = 12
_CLUTTER = re.compile(r"(?<=[( ])\w+\[[\d,]*\](?:\{[^{}]*\})? (?=%)|, metadata=\{.*")
_PLAIN_FLAG = re.compile(r"--\w+(?:=[\w,+-]*(?:\.\d+)?)?", re.ASCII)
_NAMES_A_FILE = re.compile(r"dump|(?<!pro)file|path|dir(?!ect)|directory|folder")
_ONE_CHIP = {
    "TPU_VISIBLE_CHIPS": "0",
    "TPU_CHIPS_PER_PROCESS_BOUNDS": "1,1,1",
    "TPU_PROCESS_BOUNDS": "1,1,1",
}
"""As torch_xla sets them for a single process. Without them a pod waits for its other hosts."""

_TEMPLATE = '''\
"""Reproduces a PyTorch/XLA failure, on inputs that are all zeros. Run: python repro.py"""

{notes}
import os
{imports}
{settings}
import torch
import torch_xla
from torch_xla.core import xla_model
{setup}
INPUTS = {inputs}


def start_device():
{spmd}    torch.zeros(1).to("xla").cpu()


def make_inputs():
    return [torch.zeros(dims, dtype=getattr(torch, kind)).to("xla") for dims, kind in INPUTS]

{functions}
def run(inputs):
    outputs = {call}
    getattr(torch_xla, "sync", xla_model.mark_step)()  # The first came in 2.4.
    return min(outputs, key=torch.numel).cpu()  # An error at run time shows only on a read.


if __name__ == "__main__":
    start_device()
    run(make_inputs())
    print("It ran without an error.")
'''

_LOAD_GRAPH = f'''
def load_graph():
    proto = Path(__file__).with_name("{GRAPH}").read_bytes()
    return xla_builder.computation_from_module_proto("repro", proto)

'''


class OpCall(NamedTuple):
    """One call of `torch.ops.aten.NAME`, with its tensors first. `arguments` are plain literals."""

    name: str
    inputs: tuple[Input, ...]
    arguments: tuple[object, ...]

    @property
    def ops(self) -> int:
        return 1


def files(
    case: Piece | OpCall, environment: Environment, notes: Iterable[str] = ()
) -> dict[str, bytes]:
    """repro.py and the files that it reads. `notes` become the comments at its top."""
    found: dict[str, bytes] = {}
    is_sharded = isinstance(case, Piece) and case.is_sharded
    imports, setup, functions = [], [], "\n"
    if isinstance(case, Piece):
        found[GRAPH] = case.proto
        imports.append("from pathlib import Path")
        setup.append("from torch_xla.core import xla_builder")
        functions = _LOAD_GRAPH
        call = 'torch_xla._XLAC._xla_user_computation("xla::repro", inputs, load_graph())'
    else:
        arguments = ", ".join(["*inputs", *map(repr, case.arguments)])
        call = f"tree_flatten(torch.ops.aten.{case.name}({arguments}))[0]"
        setup.append("from torch.utils._pytree import tree_flatten")
    inputs = "[\n" + "".join(f'    ({one.dims}, "{one.dtype}"),\n' for one in case.inputs) + "]"
    if isinstance(case, Piece) and len(case.inputs) > _MOST_INPUTS_SHOWN:
        found[INPUTS] = json.dumps(case.inputs).encode()
        imports.insert(0, "import json")
        inputs = f'json.loads(Path(__file__).with_name("{INPUTS}").read_text())'
    script = _TEMPLATE.format(
        notes=_lines(
            f"# {printable(line)}".rstrip() for note in notes for line in note.split("\n")
        ),
        imports=_lines(imports),
        settings=_lines(_settings(environment, is_sharded)),
        setup=_lines(setup),
        inputs=inputs,
        spmd="    torch_xla.runtime.use_spmd()\n" * is_sharded,
        functions=functions,
        call=call,
    )
    return found | {SCRIPT: re.sub(r"\n{4,}", "\n\n\n", script).encode()}


def _lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def _settings(environment: Environment, is_sharded: bool) -> Iterator[str]:
    """The job's device and compiler flags, but no flag that could name a file."""
    variables = {**environment.variables, "PJRT_DEVICE": environment.device or ""}
    for name in ("PJRT_DEVICE", "CPU_NUM_DEVICES"):
        if re.fullmatch(r"\w{1,20}", value := variables.get(name, ""), re.ASCII):
            yield f'os.environ.setdefault("{name}", "{value}")'
    for name in ("XLA_FLAGS", "LIBTPU_INIT_ARGS"):
        plain = filter(_PLAIN_FLAG.fullmatch, variables.get(name, "").split())
        if flags := " ".join(one for one in plain if not _NAMES_A_FILE.search(one)):
            yield f'os.environ.setdefault("{name}", "{flags}")'
    if environment.device == "TPU" and not is_sharded:
        yield from (f'os.environ.setdefault("{name}", "{to}")' for name, to in _ONE_CHIP.items())


def quoted(text: str, most_lines: int) -> list[str]:
    """The start of a text, indented and wrapped to stand in a comment."""
    lines = [piece for line in text[:3000].splitlines() for piece in textwrap.wrap(line, 94)]
    return _indented(lines, most_lines)


def graph_listing(hlo_text: str, most_lines: int) -> list[str]:
    """The instructions of the entry computation, without their locations and operands' shapes."""
    entry = hlo_text.partition("\nENTRY ")[2].partition("\n}")[0].splitlines()[1:]
    lines = [shorten(_CLUTTER.sub("", line.strip()), 160) for line in entry]
    return _indented(lines, most_lines)


def _indented(lines: Sequence[str], most: int) -> list[str]:
    more = [f"... ({most} of {len(lines):,} lines)"] if len(lines) > most else []
    return [f"  {line}" for line in (*lines[:most], *more)]
