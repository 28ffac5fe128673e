"""A small library is run under the probe's own tracer, and its reads are logged by hand."""

import json
import runpy
import sys
import textwrap

import pytest
from support import SYNC, block

import xlalog
from xlalog.analysis.roots.conditions import Test as Expression
from xlalog.analysis.roots.conditions import Vague
from xlalog.capture.probe.watchers.code.lines import Lines
from xlalog.capture.probe.watchers.code.logged import Frame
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


def helper(x, check):
    if check:
        x.item()
"""


class Value:
    """Notes the stack of each read, as the runtime does."""

    def item(self):
        frame, self.stack = sys._getframe(1), []
        while "runpy" not in frame.f_code.co_filename:
            self.stack.append(Frame(frame.f_code.co_name, frame.f_code.co_filename, frame.f_lineno))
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


@pytest.mark.parametrize(
    ("body", "built", "advice"),
    [
        ("if self.check:\n    x.item()", "Meter()", "Set check=False in Meter"),
        ("if not self.check:\n    return\nx.item()", "Meter()", "Set check=False in Meter"),
        ("helper(x, check=self.first)", "Meter(first=True)", "Set first=False to"),
        ("helper(x, self.check)", "Meter()", "Set check=False in Meter"),
        ("if self.check and not x.item():\n    raise ValueError", "Meter()", "check=False"),
        ('if self._mode != "off":\n    x.item()', "Meter()", "Set mode='off' in Meter"),
        ('if self._mode == "slow":\n    x.item()', 'Meter(mode="slow")', "Set mode='exact' to"),
        ("if self.limit is not None:\n    x.item()", "Meter(limit=3)", "Set limit=None to"),
        ("if self.limit is None:\n    x.item()", "Meter()", "Give limit a value in Meter"),
        (
            "on = self.training and self.rate > 0\nif on:\n    x.item()",
            "Meter(rate=0.2)",
            "rate=0.0",
        ),
    ],
)
def test_the_option_is_named_with_the_line_that_sets_it(analysed, body, built, advice):
    (finding,) = analysed(body, built).problems
    assert advice in finding.advice
    assert (finding.line, finding.origin.line, finding.origin.source) == (4, 3, f"meter = {built}")
    assert finding.library_lines[0].source.startswith("if ")


def test_an_argument_that_the_function_fills_in_is_named(analysed):
    (finding,) = analysed("if size is None:\n    size = x.item()").problems
    assert "Give size a value in this call" in finding.advice
    assert finding.origin is None


def test_an_argument_to_pass_is_preferred_to_an_option_to_turn_off(analysed):
    body = "if size is None and self.limit is not None:\n    x.item()"
    (finding,) = analysed(body, "Meter(limit=3)").problems
    assert "Give size a value" in finding.advice


def test_an_option_is_found_in_a_step_that_was_never_traced(analysed):
    (finding,) = analysed("if self.check:\n    x.item()", traced=False).problems
    assert "Set check=False in Meter" in finding.advice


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
        "if self.check or len(self._mode):\n    x.item()",
    ],
)
def test_no_option_is_offered_that_would_not_help(analysed, body):
    (finding,) = analysed(body, call="y = meter.update(x, weights=[1])").problems
    assert "found no option" in finding.advice
    assert finding.origin is None


def test_a_call_that_only_reads_its_argument_can_follow_the_sync(analysed):
    (finding,) = analysed("self.last = x.item()").problems
    assert "reads the `x` that you give it. Move this call after" in finding.advice


def test_a_cited_packages_version_is_reported(analysed):
    assert analysed("x.item()").environment.versions == {"kit.py": "3"}


@pytest.mark.parametrize(
    "text", ["__import__('os').abort()", "1 +", "(" * 1500, "not " * 400 + "a", "9 ** 9 ** 9", "\0"]
)
def test_a_strangers_condition_is_never_run(text):
    assert Expression(text, {"a": "a"}).value({}) is Vague.UNKNOWN
