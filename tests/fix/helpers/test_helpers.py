"""The file that a patch carries, and the checks of what it holds."""

import ast
import builtins
import os
import subprocess
import symtable
import sys
from collections import Counter
from pathlib import Path

import pytest

from xlalog.fixer.helpers import HELPERS, assemble

QUICK_COMPILES = (
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
    " --xla_cpu_use_fusion_emitters=false"
)


@pytest.mark.live
def test_the_helpers_against_plain_torch():
    """The checks import torch_xla, so they get a process of their own."""
    checks = sorted(Path(__file__).parent.glob("check_*.py"))
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *checks],
        env=os.environ | {"PJRT_DEVICE": "CPU", "XLA_FLAGS": QUICK_COMPILES},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def defined(text):
    for node in ast.parse(text).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign):
            yield from (target.id for target in node.targets)
        elif isinstance(node, ast.AnnAssign):
            yield node.target.id


@pytest.mark.parametrize("name", HELPERS)
def test_a_file_holds_its_helper_and_needs_only_torch(name):
    text = assemble([name])
    assert name in defined(text)
    for node in ast.walk(ast.parse(text, feature_version=(3, 8))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = (getattr(node, "module", None) or node.names[0].name).split(".")[0]
            assert package in {"torch", "torch_xla", *sys.stdlib_module_names}


@pytest.mark.parametrize("rules", [None, ()])
@pytest.mark.parametrize("name", HELPERS)
def test_a_file_defines_every_name_that_it_uses_and_imports_no_other(name, rules):
    text = assemble([name], rules)
    top = symtable.symtable(text, name, "exec")
    bound = {s.get_name() for s in top.get_symbols() if s.is_assigned() or s.is_imported()}
    tables, needed = [top], set()
    for table in tables:
        tables += table.get_children()
        needed |= {s.get_name() for s in table.get_symbols() if s.is_global()}
    assert needed - bound <= set(dir(builtins))
    for imported in (s.get_name() for s in top.get_symbols() if s.is_imported()):
        assert imported == "annotations" or text.count(imported) > 1


def test_a_file_holds_no_other_helper():
    assert set(defined(assemble(["on_cpu", "host_copies"]))) & set(HELPERS) == {
        "on_cpu",
        "host_copies",
    }


def test_a_file_holds_only_the_shared_code_that_it_uses():
    assert "functionalized" not in defined(assemble(["token_by_token"]))


def test_a_file_holds_only_the_rules_that_were_used():
    names = set(defined(assemble(["deferred_masks", "decomposed"], ["get_item", "median"])))
    assert {"get_item", "split_index", "median", "median_along"} <= names
    assert names.isdisjoint(["set_item", "class_loss", "by_positions", "embedding_bag"])


def test_no_helper_overwrites_a_name_of_another():
    assert [name for name, n in Counter(defined(assemble(HELPERS))).items() if n > 1] == []


def test_the_order_of_the_names_does_not_matter():
    assert assemble(HELPERS) == assemble([*reversed(HELPERS), "on_cpu"])


def test_assembling_imports_no_torch():
    code = "import sys, xlalog.fixer.helpers as h; h.assemble(h.HELPERS); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "torch" not in done.stdout.split()
