"""A small library is run under the probe's own tracer, and its reads are logged by hand."""

import json
import runpy
import sys
import textwrap

import pytest
from support import SYNC, block

import xlalog
from xlalog.analysis.code.statements import UNKNOWN, literal
from xlalog.capture.probe.watchers.code.lines import Lines
from xlalog.capture.probe.watchers.code.logged import LoggedFrame
from xlalog.capture.probe.watchers.code.tracer import StepTracer

READ = "most likely user code trying to access tensor value before torch_xla.sync"
LIBRARY = """\
class Meter:
    def __init__(self, check=True, mode="exact", limit=None, rate=0.0, first=False):
        self.check, self._mode, self.limit, self.rate, self.first = check, mode, limit, rate, first
        self.training = True

    def update(self, x, size=None, weights=None):
{body}


def forward(x):
    return x.item()


def read(x):
    x.item()


def helper(x, check):
    if check:
        x.item()
"""


class Value:
    """Notes the stack of each read, as the runtime does."""

    def item(self):
        frame, self.stack = sys._getframe(1), []
        while "runpy" not in frame.f_code.co_filename:
            self.stack.append(
                LoggedFrame(frame.f_code.co_name, frame.f_code.co_filename, frame.f_lineno)
            )
            frame = frame.f_back
        return 1


@pytest.fixture
def analysed(tmp_path, monkeypatch):
    def run(body, built="Meter()", call="meter.update(x)", before="pass", traced=True):
        packages, capture = tmp_path / "site-packages", tmp_path / "capture"
        packages.mkdir()
        capture.mkdir()
        (packages / "kit.py").write_text(LIBRARY.format(body=textwrap.indent(body, " " * 8)))
        monkeypatch.syspath_prepend(packages)
        monkeypatch.delitem(sys.modules, "kit", raising=False)
        script, text = (
            tmp_path / "job.py",
            f"from kit import Meter\n{before}\nmeter = {built}\n{call}",
        )
        script.write_text(text)
        value, lines = Value(), Lines()
        runpy.run_path(str(script), {"x": value})
        lines.add(value.stack)
        tracer, theirs = StepTracer(lines.functions, lines.look_at, print), sys.gettrace()
        if traced:
            tracer.start(None)
            runpy.run_path(str(script), {"x": value})
            sys.settrace(theirs)
        facts = list(filter(None, (line.fact() for line in lines.all)))
        code = {
            "lines": facts,
            "options": lines.options,
            "loaders": [],
            "versions": {"kit.py": "3"},
        }
        (capture / "code.json").write_text(json.dumps({"format": "xlalog-code", **code}))
        sources = {"format": "xlalog-sources", "files": {str(script): text}}
        (capture / "sources.json").write_text(json.dumps(sources))
        frames = [f"{one.function} ({one.file}:{one.line})" for one in value.stack]
        step = block("Execution", "aa", *frames, cause=READ)
        step += block("Execution", "bb", SYNC, f"<module> ({script}:5)")
        (capture / "analysis.log").write_text(step * 6)
        return xlalog.analyze(capture)

    return run


def guess(finding):
    """The option, and the other value that is kept for a trial."""
    return finding.root.name, finding.guesses[0].edit.value if finding.guesses else None


@pytest.mark.parametrize(
    ("body", "built", "fact", "other"),
    [
        ("if self.check:\n    x.item()", "Meter()", "check=True", "False"),
        ("if not self.check:\n    return\nx.item()", "Meter()", "check=True", "False"),
        ("helper(x, check=self.first)", "Meter(first=True)", "first=True", "False"),
        ("helper(x, self.check)", "Meter()", "check=True", "False"),
        ("if self.check and not x.item():\n    raise ValueError", "Meter()", "check=True", "False"),
        ('if self._mode != "off":\n    x.item()', "Meter()", "mode='exact'", "'off'"),
        ('if self._mode == "slow":\n    x.item()', 'Meter(mode="slow")', "mode='slow'", "'exact'"),
        ("if self.limit is not None:\n    x.item()", "Meter(limit=3)", "limit=3", "None"),
        ("if self.limit is None:\n    x.item()", "Meter()", "limit=None", None),
        (
            "on = self.training and self.rate > 0\nif on:\n    x.item()",
            "Meter(rate=0.2)",
            "rate=0.2",
            "0.0",
        ),
    ],
)
def test_an_option_is_a_fact_and_its_other_value_only_a_guess(analysed, body, built, fact, other):
    (finding,) = analysed(body, built).problems
    name = fact.partition("=")[0]
    assert guess(finding) == (name, other)
    assert f"tests {fact}. Another value changes what Meter computes" in finding.advice
    assert finding.advice.count(f"{name}=") == 1
    assert all(cure.keeps_results and not cure.edit for cure in finding.cures)
    assert not any(cure.keeps_results or cure.tried for cure in finding.guesses)
    assert (finding.line, finding.origin.line, finding.origin.source) == (4, 3, f"meter = {built}")
    assert finding.library_lines[0].source.startswith("if ")


@pytest.mark.parametrize("condition", ["size is None", "size is None and self.limit is not None"])
def test_an_argument_that_the_function_fills_in_is_named(analysed, condition):
    (finding,) = analysed(f"if {condition}:\n    size = x.item()", "Meter(limit=3)").problems
    assert (guess(finding), finding.origin) == (("size", None), None)


def test_an_option_is_found_in_a_step_that_was_never_traced(analysed):
    (finding,) = analysed("if self.check:\n    x.item()", traced=False).problems
    assert finding.guesses[0].edit.text == "meter = Meter(check=False)"


@pytest.mark.parametrize("traced", [True, False])
def test_a_wrapped_call_to_another_class_is_not_the_origin(analysed, traced):
    """As SGD's momentum is not BatchNorm's."""
    other = "class Other(dict): pass\nsteps = 9\nother = Other(\n    limit=steps,\n)"
    built = "Meter(\n    limit=steps,\n)"
    body = "if self.limit:\n    x.item()" if traced else "if self.limit != 0:\n    x.item()"
    (finding,) = analysed(body, built, before=other, traced=traced).problems
    assert (finding.origin and finding.origin.line) == (8 if traced else None)


def test_another_objects_option_of_the_same_name_is_not_the_origin(analysed):
    body, other = "if self.limit is not None:\n    x.item()", "other = dict(limit=9)"
    (finding,) = analysed(body, "Meter(limit=3)", before=other).problems
    assert (finding.origin.line, finding.origin.name) == (3, "limit")


@pytest.mark.parametrize(
    "body",
    [
        "x.item()",
        "if self.training:\n    x.item()",
        "if size is None:\n    size = forward(x)",
        "if weights is not None:\n    x.item()",
        "if self.first:\n    y = x.item()\nelse:\n    y = -x.item()",
        "if self.first:\n    return\nread(x)",
    ],
)
def test_no_option_is_offered_that_would_not_help(analysed, body):
    (finding,) = analysed(body, call="y = meter.update(x, weights=[1])").problems
    assert (finding.root.kind, finding.guesses) == ("function", ())
    assert finding.origin is None


def test_a_call_that_only_reads_its_argument_can_follow_the_sync(analysed):
    (finding,) = analysed("self.last = x.item()").problems
    assert (finding.cure.id, dict(finding.cure.arguments)["name"]) == ("call-after-sync", "x")


def test_a_cited_packages_version_is_reported(analysed):
    assert analysed("x.item()").environment.versions == {"kit.py": "3"}


@pytest.mark.parametrize(
    "text", ["__import__('os').abort()", "1 +", "(" * 1500, "not " * 400 + "a", "9 ** 9 ** 9", "\0"]
)
def test_a_strangers_value_is_never_run(text):
    assert literal(text) is UNKNOWN
