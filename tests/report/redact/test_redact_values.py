"""Redaction of whole reports and runs."""

import dataclasses
from array import array

import pytest
from built_reports import FULL, SOURCE, USER

from xlalog.model.report import Report
from xlalog.model.run import Environment, Event, GraphRecord, Run, Timeline
from xlalog.model.terms import Verdict
from xlalog.report import html, json_report, markdown
from xlalog.report.copier import without_source
from xlalog.report.redact import Redactor

RENDERERS = [json_report.render, markdown.render, html.render]


def redacted(value, **known):
    return Redactor(Environment(**known)).apply(value)


@pytest.mark.parametrize("render", RENDERERS)
def test_no_format_shows_a_name_afterwards(render):
    redactor = Redactor(FULL.environment)
    before, after = render(FULL), render(redactor.apply(FULL))
    for name in ("someone", "rack9"):
        assert name in before
        assert name not in after
    assert "~/app/train.py" in after
    assert redactor.removed == ("home directories", "host names", "the command's values")


def test_the_recorded_names_are_dropped_and_the_rest_is_kept():
    environment = Redactor(FULL.environment).apply(FULL).environment
    assert environment == dataclasses.replace(
        FULL.environment,
        command=("python", "train.py", "--name", "REDACTED"),
        cwd="~/app",
        hosts=(),
        users=(),
        homes=(),
    )


def test_secrets_in_variables_and_commands():
    redactor = Redactor(Environment())
    environment = Environment(
        command=("run", "--api-key", "a b", "--hub-token=c d", "--use-auth", "--steps", "3"),
        variables={"HF_TOKEN": "x", "XLA_FLAGS": "--password=x --y=1", "USE_AUTH": "true"},
        versions={"curand": "10.3.5.147"},
    )
    assert redactor.apply(environment) == Environment(
        command=("run", "--api-key", "REDACTED", "--hub-token=REDACTED", *environment.command[4:]),
        variables={
            "HF_TOKEN": "REDACTED",
            "XLA_FLAGS": "--password=REDACTED --y=1",
            "USE_AUTH": "true",
        },
        versions=environment.versions,
    )
    assert redactor.removed == ("secrets",)


def test_a_name_is_removed_before_the_path_that_gives_it_away():
    assert redacted(("by someone", "/home/someone/a.py")) == ("by USER_1", "~/a.py")


def test_the_reports_own_terms_are_never_names():
    report = redacted(Report(Verdict.HEALTHY, "run by healthy"), users=("healthy",))
    assert (report.verdict, report.headline) == ("healthy", "run by USER_1")


@dataclasses.dataclass(frozen=True)
class Body:
    text: str

    def export(self, rewrite):
        return rewrite(self.text).encode()


def test_a_run_keeps_its_arrays_and_graph_bodies():
    order, body = array("I", [0, 0]), Body(USER.file)
    timelines = tuple(
        Timeline(rank, (Event("ab12", "explicit sync", (USER,)),), order)
        for rank in ("hostA/0", "hostB/0")
    )
    graphs = {"ab12": GraphRecord("ab12", body=body)}
    run = Run(timelines=timelines, graphs=graphs, sources={"/home/someone/secret.py": "x = 1"})
    run = redacted(run, hosts=("hostA", "hostB"))
    assert [timeline.rank for timeline in run.timelines] == ["HOST_1/0", "HOST_2/0"]
    assert run.timelines[1].kinds[0].frames == (USER._replace(file="~/app/train.py"),)
    assert run.timelines[0].order is order
    assert run.graphs["ab12"].body is body
    assert run.sources == {"~/secret.py": "x = 1"}


@pytest.mark.parametrize("render", RENDERERS)
def test_without_source_keeps_places_but_no_text(render):
    before, after = render(FULL), render(without_source(FULL))
    for text in (SOURCE, " loader:"):
        assert text in before
        assert text not in after
    assert "train.py" in after


def test_a_dotted_setting_is_read_as_an_option():
    environment = Environment(command=("run", "+wandb.key=abcdef", "data.text_key=body"))
    assert redacted(environment).command == ("run", "+wandb.key=REDACTED", "data.text_key=REDACTED")


def test_the_shells_secrets_go_even_where_they_are_not_named(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "c0rrect-h0rse")
    monkeypatch.setenv("AUTH", "optional")
    assert redacted("using c0rrect-h0rse, which is optional") == "using REDACTED, which is optional"
