"""The grammars are the parser: with a terminal made unmatchable, a run reads otherwise."""

import re
import shutil
from pathlib import Path

import pytest
from support import block, section, step_graph

import xlalog
from xlalog.read.graphs import census, grammar, hlo, text
from xlalog.read.torch_xla import syntax

DUMP = section(step_graph()).replace("ScheduleSyncTensorsGraph", "dynamo")
BLOCK = block("Execution", "ab")
HLO = section(
    "HloModule m\n\nENTRY %m {\n  %p.1 = f32[] parameter(0)\n"
    '  ROOT %n.2 = f32[] negate(%p.1), k=1, metadata={op_name="a"}\n}\n'
)
USES = [
    ("ir", DUMP, "OP REFERENCE FREE_TEXT INDEX"),
    ("shape", DUMP, "DTYPE DIMS LAYOUT"),
    ("hlo", HLO, "ROOT NAME OPCODE LITERAL_OPCODE KEY _METADATA"),
    ("log", DUMP, "TAG _STACK_HEADING _ROOT_HASHES HASHES HASH _END FUNCTION FILE LINE"),
    ("log", BLOCK, "BLOCK_KIND _RULE PHRASE HASH COUNT FUNCTION"),
]


def forget_what_was_parsed():
    for module in (text, hlo, syntax, census):
        for value in vars(module).values():
            if isinstance(value, grammar.Memo):
                value.clear()
            elif isinstance(value, grammar.Grammar):
                value.__init__(value.name, value.starts, value._builder)
            elif hasattr(value, "cache_clear"):
                value.cache_clear()


@pytest.fixture
def grammars(tmp_path, monkeypatch):
    """A copy of the grammars, which xlalog reads in their place."""
    folder = shutil.copytree(Path(grammar.grammar_path("ir")).parent, tmp_path / "grammars")
    monkeypatch.setattr(grammar, "grammar_path", lambda name: str(folder / f"{name}.lark"))
    yield folder
    forget_what_was_parsed()


def result(path):
    forget_what_was_parsed()
    try:
        run = xlalog.load(path)
    except xlalog.XlalogError as error:
        return str(error)
    graphs = [
        (record._replace(body=None), record.body and record.body.parse())
        for record in run.graphs.values()
    ]
    return graphs, [list(timeline.events()) for timeline in run.timelines], run.warnings


@pytest.mark.parametrize(("name", "log", "terminals"), USES, ids=[use[0] for use in USES])
def test_breaking_a_terminal_changes_the_result(name, log, terminals, grammars, tmp_path):
    (path := tmp_path / "log").write_text(log)
    file = grammars / f"{name}.lark"
    whole, expected = file.read_text(encoding="utf-8"), result(path)
    assert expected == result(path)
    assert not expected[0][0][1] or not expected[0][0][1].unparsed
    for terminal in terminals.split():
        broken, count = re.subn(rf"(?m)^({terminal}(?:\.-?\d)?): .*", r"\1: /@@@/", whole)
        assert count == 1
        file.write_text(broken, encoding="utf-8")
        assert result(path) != expected, terminal
