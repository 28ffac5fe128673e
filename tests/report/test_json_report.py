"""The JSON report, its schema and its documentation agree."""

import json
import math
import re
import subprocess
import sys
from importlib import resources
from pathlib import Path

import pytest
from built_reports import FULL, rebuilt
from jsonschema import Draft202012Validator

import xlalog
from xlalog.model.report import Report
from xlalog.report import html, json_report, markdown
from xlalog.report.redact import Redactor

TESTS = Path(__file__).parents[1]
SCHEMA = json.loads(resources.files("xlalog.report").joinpath("report.schema.json").read_text())


def closed(schema):
    """The published schema allows later keys; this one catches a key that it does not describe."""
    if not isinstance(schema, dict):
        return schema
    extra = {"additionalProperties": False} if "required" in schema else {}
    return {key: closed(item) for key, item in schema.items()} | extra


def problems(document):
    return [error.message for error in Draft202012Validator(closed(SCHEMA)).iter_errors(document)]


def test_the_schema_is_one_and_rejects_a_wrong_report():
    Draft202012Validator.check_schema(SCHEMA)
    document = json_report.to_dict(FULL)
    document["findings"][0]["line"] = "26"
    del document["sites"][0]["cause"]
    assert len(problems(document)) == 2


@pytest.mark.parametrize("report", [FULL, Report("inconclusive", "")], ids=["full", "empty"])
def test_built_reports_match_the_schema(report):
    document = json.loads(json_report.render(report))
    assert document == json_report.to_dict(report)
    assert problems(document) == []


@pytest.mark.parametrize(
    "logs", sorted(TESTS.glob("fixtures/runs/*/logs")), ids=lambda path: path.parent.name
)
def test_real_reports_match_the_schema_and_can_be_shared(logs):
    report = xlalog.analyze(logs)
    shared = Redactor(report.environment).apply(report)
    assert problems(json_report.to_dict(report)) == problems(json_report.to_dict(shared)) == []
    for text in (markdown.render(shared), html.render(shared)):
        assert "/home/dev" not in text
        assert all(finding.kind in text for finding in report.findings)


def test_values_are_under_the_promised_keys():
    document = json_report.to_dict(FULL)
    finding, site = document["findings"][0], document["sites"][1]
    assert (document["schema_version"], document["summary"]["compilations"]) == (1, 13)
    assert (finding["kind"], finding["reason"], finding["line"]) == ("recompile", "shape", 26)
    assert finding["library_frame"] == {
        "function": "mask",
        "file": "transformers/masking_utils.py",
        "line": 353,
    }
    assert [frame["line"] for frame in finding["frames"]] == [87, 353, 26]
    assert (site["file"], site["executions"], site["compilations"]) == (None, 9, 11)
    assert document["metrics"]["CompileTime"] == {
        "samples": 13,
        "total": 140.5,
        "unit": "seconds",
        "peak": 30.0,
    }


@pytest.mark.parametrize("number", [math.nan, math.inf])
def test_is_strict_and_safe_to_print(number):
    report = rebuilt(FULL, text=lambda it: it + "\x1b\x7f\x9b\u202e\ud800", number=lambda _: number)
    text = json_report.render(report)
    assert re.fullmatch(r"[ -~\n]+", text)
    document = json.loads(text, parse_constant=pytest.fail)
    assert document["summary"]["compile_seconds"] is None
    assert document["headline"].endswith("\x1b\x7f\x9b\u202e\\ud800")


def test_every_key_is_documented():
    keys = {
        key
        for found in re.findall(r'"required": (\[.*?\])', json.dumps(SCHEMA))
        for key in json.loads(found)
    }
    manual = (TESTS.parent / "docs" / "json.md").read_text(encoding="utf-8")
    assert keys - set(re.findall(r"`(\w+)`", manual)) == set()


def test_needs_no_heavy_import():
    program = "import sys, xlalog.report.json_report; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"jinja2", "pandas"} & set(loaded)
