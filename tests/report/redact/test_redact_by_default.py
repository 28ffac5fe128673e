"""What nobody thought of is kept back: any field, any argument, any recorded value."""

import dataclasses
import io
import json
import shlex
import shutil
import zipfile
from collections.abc import Mapping
from typing import Literal, NamedTuple

import pytest
from support import FIXTURES, essence

import xlalog
from xlalog.model.facts import Name, Source
from xlalog.model.graph import Frame
from xlalog.model.run import Recorded
from xlalog.report.copier import without_source
from xlalog.report.redact import Redactor, command
from xlalog.report.redact.unseen import only_shown

FORMATS = FIXTURES / "formats"


def bundled(input, **options):
    xlalog.bundle(input, data := io.BytesIO(), **options)
    with zipfile.ZipFile(data) as archive:
        return {name: archive.read(name).decode(errors="replace") for name in archive.namelist()}


def holding(files, text):
    return [name for name, inside in files.items() if text in inside]


def test_the_reason_for_a_graph_break_is_redacted(tmp_path):
    lines = [
        "Graph break in user code at /home/someone/proj/train.py:8",
        "Reason: Unsupported: 'skip function tokenize in file /home/someone/venv/acme/tok.py'",
        "User code traceback:",
        '  File "/home/someone/proj/train.py", line 8, in step',
        "    y = tokenize(x)",
    ]
    prefix = "V0101 10:00:00.000000 100 torch/_dynamo/symbolic_convert.py:617] [0/0] "
    (tmp_path / "log").write_text("".join(f"{prefix}[__graph_breaks] {it}\n" for it in lines))
    files = bundled(tmp_path / "log")
    assert "bundle.json" in holding(files, "skip function tokenize")
    assert holding(files, "someone") == []


class Line(NamedTuple):
    frame: Frame
    code: Source = ""
    name: Name = ""
    values: Mapping[str, tuple[str, ...]] = {}


class NewFact(NamedTuple):
    """Nothing lists this type, and it has no methods."""

    kind: str = ""
    reason: str | None = None
    state: Literal["someone"] = "someone"
    lines: tuple[Line, ...] = ()


def test_only_a_type_keeps_a_field_from_redaction():
    fact = Redactor().apply(NewFact("/home/someone/a", "by someone"))
    assert fact == NewFact("~/a", "by USER_1", "someone")


def test_a_new_fact_keeps_only_what_the_report_shows():
    report = xlalog.analyze(FORMATS / "capture-1")
    cited = report.findings[0].frames[0]
    values = {"shown": ("'tokens'",), "unseen": ("'toke'", "77123456", "'toke'", "None")}
    lines = (Line(cited, "if cited:", "Gate", values), Line(cited._replace(line=999), "if other:"))
    ((_, fact),) = only_shown((Recorded((), NewFact("private", lines=lines)),), report)
    assert fact.kind == "'VALUE_1'"
    assert [(line.code, line.name) for line in fact.lines] == [("if cited:", "Gate"), ("", "")]
    assert fact.lines[0].values == {
        "shown": ("'tokens'",),
        "unseen": ("'VALUE_2'", "'VALUE_3'", "'VALUE_2'", "None"),
    }
    assert without_source(fact).lines[0].code == ""


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("python job.py s3cret -p word --opts wandb.key 4f9a", "python job.py R -p R --opts R R"),
        (
            "python job.py -pword9 -lr 3e-4 --steps=20 -1",
            "python job.py -pR -lr 3e-4 --steps=20 -1",
        ),
        ("python job.py --seed 77123456 --password 1234", "python job.py --seed R --password R"),
        ("python job.py +db.url=x://a:b@c opt.lr=0.1", "python job.py +db.url=R opt.lr=0.1"),
        ("python job.py c2VjcmV0Zm9v= word= --aB3dE9fG", "python job.py R R R"),
        ("python job.py https://a:b@c/x.json c/run.yaml", "python job.py R c/run.yaml"),
        ("python -m pkg.train -m word --bf16 True", "python -m pkg.train -m R --bf16 True"),
        ("env PIN=abcd /v/bin/python3.11 job.py", "env PIN=R /v/bin/python3.11 job.py"),
        ("accelerate launch job.py --dtype bf16", "accelerate launch job.py --dtype bf16"),
        ("bash -c 'python job.py word'", "bash -c R"),
    ],
)
def test_a_command_keeps_its_flags_and_what_is_plainly_harmless(given, shown):
    masked = command.masked(shlex.split(given))
    assert " ".join(masked).replace("REDACTED", "R") == shown
    assert command.masked(masked) == masked


SECRETS = ("argPos5Tg8Wn2Vb", "plum-Otter", "battery", "horsestaple")


@pytest.fixture
def capture(tmp_path):
    folder = shutil.copytree(FORMATS / "capture-1", tmp_path / "capture")
    manifest = json.loads((folder / "manifest.json").read_text())
    first, second, third, fourth = SECRETS
    manifest["command"] += [first, "-p", second, "--opts", "wandb.key", third, f"-k{fourth}"]
    manifest["command"] += ["--draw", "randint"]
    (folder / "manifest.json").write_text(json.dumps(manifest))
    (folder / "console.log").write_text(f"Namespace{SECRETS}\n")
    return folder


def test_no_output_holds_a_commands_values(capture):
    report = xlalog.analyze(capture)
    files = bundled(capture) | {"dict": str(report.to_dict())}
    files |= {name: report.render(name) for name in ("text", "json", "markdown", "html")}
    assert [name for secret in SECRETS for name in holding(files, secret)] == []
    assert {"manifest.json", "bundle.json", "json", "html"} <= set(holding(files, "--opts"))
    assert "torch.randint(" in files["report.md"]
    assert all(secret in report.render("json", redact=False) for secret in SECRETS)


def test_an_argument_that_a_warning_quotes_goes_too(capture):
    report = xlalog.analyze(capture)
    quoting = dataclasses.replace(report, headline=f"cannot log in with {SECRETS[1]}")
    assert SECRETS[1] not in quoting.render("markdown")


def test_a_plain_word_goes_where_the_job_repeats_it_and_nowhere_else(capture):
    words = ["swordfish", "Tiger", "-kotter", "compiled"]
    manifest = json.loads((capture / "manifest.json").read_text())
    manifest |= {"command": ["python", "train.py", *words], "ended": "exit", "exit_status": 1}
    (capture / "manifest.json").write_text(json.dumps(manifest))
    (capture / "console.log").write_text(
        "starting as \x1b[1mTiger\x1b[0m\n"
        "Traceback (most recent call last):\n"
        '  File "/home/dev/project/train.py", line 3, in <module>\n'
        f"ValueError: unrecognized arguments: {' '.join(words)}\n"
    )
    report = xlalog.analyze(capture)
    files = bundled(capture) | {name: report.render(name) for name in ("markdown", "html")}
    assert [name for word in ("swordfish", "Tiger", "otter") for name in holding(files, word)] == []
    assert {"bundle.json", "report.json", "logs/console.log", "markdown", "html"} <= set(
        holding(files, "unrecognized arguments: REDACTED REDACTED REDACTED REDACTED")
    )
    quoting = dataclasses.replace(report, headline="compiled again, as `mode` was 'swordfish'")
    assert "compiled again, as `mode` was `'REDACTED'`" in quoting.render("markdown")


@pytest.mark.parametrize("name", ["capture-2.tar.xz", "bundle-2-jax.zip"])
def test_a_bundle_gives_the_findings_of_its_capture(tmp_path, name):
    xlalog.bundle(FORMATS / name, tmp_path / "new.zip")
    before, after = xlalog.analyze(FORMATS / name), xlalog.analyze(tmp_path / "new.zip")
    assert essence(after)["findings"] == essence(before)["findings"]
    assert "VALUE_" not in after.render("json")
