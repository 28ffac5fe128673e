"""The helpers that a patch may carry, and the one new file that holds them.

The modules that HELPERS names run inside the patched job and are copied into it as text. They
import only torch, torch_xla, the standard library and each other, and no two define one name.
"""

import ast
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.resources import files
from typing import Literal

MODULE = "xla_helpers"


@dataclass(frozen=True)
class Helper:
    name: str
    form: Literal["with", "call", "edit"]
    """`with name():`, `name(function)(arguments)`, or as `generation_edits` writes it."""
    comment: str
    """Why the patch uses it, in one line."""
    module: str


HELPERS = {
    helper.name: helper
    for helper in (
        Helper(
            "deferred_masks",
            "with",
            "XLA compiles for each size, so keep what a mask selects at its full size.",
            "masks.mode",
        ),
        Helper(
            "host_copies",
            "with",
            "Work out values from uploaded data on the host, so that reading them runs no graph.",
            "host_copies",
        ),
        Helper(
            "decomposed",
            "with",
            "XLA lacks an op here; build it from simpler ones so that it stays on the device.",
            "decomposed",
        ),
        Helper(
            "numbers_as_inputs",
            "with",
            "A number here changes in each step; as an input it needs no new compilation.",
            "constants",
        ),
        Helper(
            "both_branches",
            "call",
            "An `if` on a tensor would wait for the device, so trace both ways and let it choose.",
            "branches",
        ),
        Helper(
            "growing",
            "edit",
            "XLA compiles for each length, so the sequence grows inside a buffer of one size.",
            "growing",
        ),
        Helper("causal", "edit", "Run the model on the sequence's whole buffer.", "growing"),
        Helper(
            "token_by_token",
            "edit",
            "With a static cache and a sync for each token, one graph serves them all.",
            "tokens",
        ),
        Helper(
            "on_cpu",
            "call",
            "This call cannot run as one fixed XLA graph, so it runs on the CPU.",
            "on_cpu",
        ),
    )
}


def assemble(names: Iterable[str]) -> str:
    """The text of a module that defines these helpers, and no others that they do not need."""
    wanted = sorted(set(names))
    imports: dict[str, set[str]] = {}
    bodies: dict[str, str] = {}
    for name in wanted:
        _gather(f"{__name__}.{HELPERS[name].module}", imports, bodies)
    head = (
        f'"""Helpers for PyTorch/XLA, written by `xlalog fix`: {", ".join(wanted)}.\n\n'
        'They need only torch and torch_xla.\n"""'
    )
    groups: tuple[list[str], ...] = ([], [], [])
    for start in sorted(imports, key=lambda start: (start.startswith("from"), start)):
        group = 0 if "__future__" in start else 2 if start.split()[1].startswith("torch") else 1
        groups[group].append(f"{start} {', '.join(sorted(imports[start]))}".rstrip())
    top = "\n\n".join([head, *("\n".join(group) for group in groups if group)])
    return top + "\n\n" + "\n\n\n".join(bodies.values()) + "\n"


def _gather(module: str, imports: dict[str, set[str]], bodies: dict[str, str]) -> None:
    """Adds a module's imports and code, after those of the modules here that it imports."""
    if module in bodies:
        return
    path = module.removeprefix(f"{__name__}.").replace(".", "/") + ".py"
    source = files(__name__).joinpath(path).read_text(encoding="utf-8")
    tree = ast.parse(source)
    end = 0
    for node in tree.body:
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        end = node.end_lineno or node.lineno
        for alias in node.names:
            origin = node.module or "" if isinstance(node, ast.ImportFrom) else alias.name
            if origin.startswith(__name__):
                _gather(origin, imports, bodies)
            elif isinstance(node, ast.ImportFrom):
                imports.setdefault(f"from {origin} import", set()).add(ast.unparse(alias))
            else:
                imports.setdefault(f"import {ast.unparse(alias)}", set())
    title = (ast.get_docstring(tree) or "").splitlines()[0]
    bodies[module] = f"# ---- {title}\n\n" + "\n".join(source.splitlines()[end:]).lstrip("\n")
