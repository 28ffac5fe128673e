"""The helpers that a patch may carry, and the one new file that holds them.

The modules that HELPERS names run inside the patched job and are copied into it as text. They
import only torch, torch_xla, the standard library and each other, and no two define one name.
"""

import ast
import re
from collections.abc import Collection, Iterable
from importlib.resources import files
from typing import NamedTuple

MODULE = "xla_helpers"
_HEADING = '"""Helpers for PyTorch/XLA, written by `xlalog fix`: '


class Helper(NamedTuple):
    """`comment` says in one line why the patch uses it."""

    module: str
    comment: str


HELPERS = {
    "deferred_masks": Helper(
        "masks.mode", "XLA compiles for each size, so keep what a mask selects at its full size."
    ),
    "host_copies": Helper(
        "host_copies",
        "Work out on the host what follows from data at hand, so that reading it runs no graph.",
    ),
    "decomposed": Helper(
        "decomposed",
        "XLA lacks an op here; build it from simpler ones so that it stays on the device.",
    ),
    "fixed_bincount": Helper(
        "bincount", "Count on the device, where the values are sure to be below minlength."
    ),
    "numbers_as_inputs": Helper(
        "constants", "A number here changes in each step; as an input it needs no new compilation."
    ),
    "both_branches": Helper(
        "branches",
        "An `if` on a tensor would wait for the device, so trace both ways and let it choose.",
    ),
    "growing": Helper(
        "growing",
        "XLA compiles for each length, so the sequence grows inside a buffer of one size.",
    ),
    "causal": Helper("growing", "Run the model on the sequence's whole buffer."),
    "token_by_token": Helper(
        "tokens", "With a static cache and a sync for each token, one graph serves them all."
    ),
    "on_cpu": Helper(
        "on_cpu", "This call cannot run as one fixed XLA graph, so it runs on the CPU."
    ),
}


def assemble(names: Iterable[str], rules: Collection[str] | None = None) -> str:
    """The text of a module that defines these helpers, and nothing that they do not need.

    `rules` names the functions marked `@rule` that a job was seen to use. None keeps them all.
    """
    wanted = sorted(set(names))
    modules: dict[str, _Module] = {}
    for name in wanted:
        _load(f"{__name__}.{HELPERS[name].module}", modules)
    nodes = [node for module in modules.values() for node in module.tree.body]
    if rules is None:
        rules = [
            node.name for node in nodes if isinstance(node, ast.FunctionDef) and _is_rule(node)
        ]
    used = _names_used([*wanted, *rules], nodes)
    head = f'{_HEADING}{", ".join(wanted)}.\n\nThey need only torch and torch_xla.\n"""'
    top = "\n\n".join([head, "from __future__ import annotations", *_imports(modules, used)])
    parts = filter(None, (_code(module, used) for module in modules.values()))
    return "\n\n\n".join([top, *parts]) + "\n"


def contents_of(content: bytes) -> tuple[frozenset[str], frozenset[str]] | None:
    """The helpers and the functions of a file that is just as `assemble` would write it today."""
    text = content.decode(errors="replace")
    names = frozenset(text.removeprefix(_HEADING).partition(".")[0].split(", "))
    rules = frozenset(re.findall(r"^def (\w+)", text, re.MULTILINE))
    return (names, rules) if names <= set(HELPERS) and text == assemble(names, rules) else None


class _Module(NamedTuple):
    lines: list[str]
    tree: ast.Module


def _load(name: str, modules: dict[str, _Module]) -> None:
    """Adds a module, after the ones here that it imports."""
    if name in modules or not name.startswith(__name__):
        return
    path = name.removeprefix(f"{__name__}.").replace(".", "/") + ".py"
    source = files(__name__).joinpath(path).read_text(encoding="utf-8")
    tree = ast.parse(source)
    for node in tree.body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            _load(_origin(node), modules)
    modules[name] = _Module(source.splitlines(), tree)


def _origin(node: ast.Import | ast.ImportFrom) -> str:
    return getattr(node, "module", None) or node.names[0].name


def _is_rule(function: ast.FunctionDef) -> bool:
    return any(ast.unparse(one).startswith("rule(") for one in function.decorator_list)


def _is_needed(node: ast.stmt, used: set[str]) -> bool:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return node.name in used
    if isinstance(node, ast.Assign):
        return ast.unparse(node.targets[0]) in used
    return isinstance(node, ast.AnnAssign) and ast.unparse(node.target) in used


def _names_used(wanted: list[str], nodes: list[ast.stmt]) -> set[str]:
    used = set(wanted)
    while needed := [node for node in nodes if _is_needed(node, used)]:
        nodes = [node for node in nodes if node not in needed]
        for node in needed:
            used |= _outer_names(node)
    return used


def _outer_names(node: ast.stmt) -> set[str]:
    """Without a function's own variables, which may be spelled like another function."""
    parts = list(ast.walk(node))
    names = [one for one in parts if isinstance(one, ast.Name)]
    own = {one.arg for one in parts if isinstance(one, ast.arg)}
    own |= {one.id for one in names if isinstance(one.ctx, ast.Store)}
    return {one.id for one in names} - (own if isinstance(node, ast.FunctionDef) else set())


def _imports(modules: dict[str, _Module], used: set[str]) -> list[str]:
    """Those of the standard library, and then torch's."""
    found: dict[str, set[str]] = {}
    for node in (node for module in modules.values() for node in module.tree.body):
        if isinstance(node, ast.Import | ast.ImportFrom) and not _origin(node).startswith(__name__):
            for alias in node.names:
                if (alias.asname or alias.name) not in used:
                    continue
                if isinstance(node, ast.Import):
                    found[ast.unparse(node)] = set()
                else:
                    found.setdefault(f"from {node.module} import", set()).add(alias.name)
    lines = [f"{start} {', '.join(sorted(names))}".rstrip() for start, names in found.items()]
    lines.sort(key=lambda line: (line.startswith("from"), line))
    return ["\n".join(x for x in lines if (" torch" in x) == theirs) for theirs in (False, True)]


def _code(module: _Module, used: set[str]) -> str:
    """The statements that are needed, each with the comments and blank lines above it."""
    kept, start = [], 0
    for node in module.tree.body:
        end = node.end_lineno or node.lineno
        if _is_needed(node, used):
            kept += module.lines[start:end]
        start = end
    title = (ast.get_docstring(module.tree) or "").splitlines()[0]
    return f"# ---- {title}\n\n\n" + "\n".join(kept).lstrip("\n") if kept else ""
