"""The probe's record of library code, on plain Python."""

import sys
import textwrap
import weakref

import pytest
from support import ROOT

from xlalog.capture.probe import shield
from xlalog.capture.probe.objects import OBJECT, constructor_options, value_of
from xlalog.capture.probe.watchers.code.logged import frames_in_proto
from xlalog.capture.probe.watchers.code.outline import ParsedFile
from xlalog.capture.probe.watchers.code.tracer import StepTracer


def outline(text):
    lines = textwrap.dedent(text).split("\n")
    marked = next(at for at, line in enumerate(lines, 1) if "# here" in line)
    return ParsedFile("\n".join(lines)).outline(marked)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("if a:\n    if b:\n        f()  # here", [("a", True), ("b", True)]),
        ("if a:\n    g()\nelif b:\n    f()  # here", [("a", False), ("b", True)]),
        ("if a:\n    if b:\n        return\nf()  # here", [("(a) and (b)", False)]),
        ("if a:\n    g()\nelse:\n    return\nf()  # here", [("not (a)", False)]),
        ("if a:\n    raise E\nf()  # here", []),
        ("f()  # here\nif a:\n    return", []),
        ("if a and x.any() and b:  # here\n    g()", [("a", True)]),
        ("if a or x.any():  # here\n    g()", [("a", False)]),
        ("y = x if a else x.item()  # here", [("a", False)]),
        ("try:\n    g()\nexcept E:\n    if a:\n        f()  # here", [("a", True)]),
    ],
)
def test_the_conditions_that_lead_to_a_line(body, expected):
    found = outline(f"def run(a, b):\n{textwrap.indent(body, '    ')}")
    assert [(one.test, one.holds) for one in found.conditions] == expected


def test_a_statement_is_quoted_on_one_line_with_its_class_and_names():
    found = outline("""
        class Layer:
            @decorated
            def forward(self, x, *, group):
                \"\"\"é\"\"\"
                skip = torch.rand(()) < self.config.rate
                if not skip and group["mode"] != "é" and group.get("x"):
                    return work(  # a comment
                        x,  # here
                    )
        """)
    assert (found.source, found.owner, found.start) == ("return work(x)", "Layer", 3)
    assert found.parameters == ["self", "x", "group"]
    assert {"self.config.rate", "group.mode", "group.x"} <= set(found.names)
    assert found.is_random(found.conditions[0])


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("on = False\nif a:\n    if b:\n        on = True", "True if (a) and (b) else False"),
        ("if a:\n    on = True\nelse:\n    on = False", "False if not (a) else True"),
        ("on = False\nfor x in a:\n    if b:\n        on = True", None),
        ("on = False\ntry:\n    g()\nexcept E:\n    on = True", None),
        ("on = False\nmatch a:\n    case 1:\n        on = True", None),
        ("on = False\nif a:\n    on = g()", None),
        ("on = False\nif a:\n    on = True\non |= b", None),
    ],
)
def test_a_flag_stands_for_the_tests_that_set_it(body, expected):
    body = textwrap.indent(f"{body}\nif on:\n    f()  # here", " " * 8)
    found = outline(f"def run(a, b):\n    for layer in layers:\n{body}")
    assert found.definitions.get("on") == expected


def test_a_branch_whose_other_side_makes_the_same_call_is_shared():
    text = "if a:\n    y = self.block(x)  # here\nelse:\n    y = norm(self.{}(x))"
    assert outline(text.format("block")).conditions[0].is_shared
    assert not outline(text.format("other")).conditions[0].is_shared


def test_an_invalid_escape_prints_no_warning(recwarn):
    assert outline('if x == "\\d":\n    f("\\w")  # here').conditions
    assert not recwarn


class Touchy:
    def __init__(self, rate=0.5, *, mode="mean", **more):
        self.rate, self._mode, self.api_token, self.prompt = rate, mode, "abc", "two words"

    @property
    def mode(self):
        raise AssertionError("a property ran")

    @property
    def size(self):
        raise AssertionError("a property ran")

    def __getattr__(self, name):
        raise AssertionError("__getattr__ ran")


def test_values_are_taken_without_running_the_objects_code():
    names = ["rate", "mode", "size", "absent", "api_token", "prompt"]
    values = [value_of(f"self.{name}", {"self": Touchy()}) for name in names]
    assert values == ["0.5", "'mean'", None, None, OBJECT, OBJECT]


def test_a_constructors_options_include_those_that_it_passes_on():
    class Passing(Touchy):
        def __init__(self, width, **more):
            pass

    class Closed(Touchy):
        def __init__(self, width=2):
            pass

    assert constructor_options(Passing) == {"width": OBJECT, "rate": "0.5", "mode": "'mean'"}
    assert constructor_options(Closed) == {"width": "2"}


def test_an_error_while_looking_never_reaches_the_job(monkeypatch):
    monkeypatch.setattr(shield, "failures", [])

    def work():
        return 7

    def fail(frame, lines):
        raise ValueError

    before = sys.gettrace()
    tracer = StepTracer({(__file__, work.__code__.co_firstlineno)}, fail, fail)
    tracer.start(None)
    result = work()
    tracer.stop()
    after = sys.gettrace()
    sys.settrace(before)
    assert (result, after, tracer.is_whole, tracer.runs.total()) == (7, None, True, 1)
    assert shield.failures == ["ValueError: "]


def traced(function, *wanted):
    """What a function returns under the tracer, which looks at the variables of those wanted."""
    starts = {(__file__, one.__code__.co_firstlineno) for one in (function, *wanted)}
    tracer, before = StepTracer(starts, lambda frame, _: frame.f_locals, print), sys.gettrace()
    tracer.start(None)
    try:
        return function()
    finally:
        sys.settrace(before)


class Tensor:
    pass


def test_tracing_keeps_alive_nothing_that_the_job_has_dropped():
    def layer(x):
        hidden = Tensor()
        return weakref.ref(hidden), weakref.ref(x)

    def batches():
        while True:
            batch = Tensor()
            yield weakref.ref(batch)

    def step():
        x, source = Tensor(), batches()
        made = [*layer(x), next(source), next(source)]
        x = None
        return [one() is not None for one in made]

    assert traced(step, layer, batches) == step() == [False, False, False, True]


def test_tracing_adds_nothing_to_what_locals_returned():
    def settings(rate=0.5):
        given = locals()
        later = 1
        return given, later

    assert traced(settings) == ({"rate": 0.5}, 1)


def test_the_frames_of_a_proto_are_those_that_the_reader_finds():
    import xlalog

    recording = ROOT / "examples" / "recording"
    protos = recording.glob("processes/*/hlo/*.pb")
    probed = {tuple(frame) for path in protos for frame in frames_in_proto(path.read_bytes())}
    graphs = (record.detail.parse() for record in xlalog.load(recording).graphs.values())
    read = {tuple(frame) for graph in graphs for node in graph.nodes for frame in node.frames}
    assert probed >= read
    assert len(read) > 3
