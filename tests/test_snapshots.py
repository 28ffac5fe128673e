"""The kinds, lines, ids and counts in the JSON of every recorded input, without its sentences.

`python tests/test_snapshots.py` writes the snapshots again; read their diff before committing.
"""

import json

import pytest
from support import FIXTURES

import xlalog

SNAPSHOTS = FIXTURES / "snapshots"
INPUTS = {
    **{path.parent.name: path for path in FIXTURES.glob("runs/*/logs")},
    **{path.parent.name: path for path in FIXTURES.glob("pastes/*/input.txt")},
    **{path.name.split(".")[0]: path for path in FIXTURES.glob("formats/*-[0-9]*")},
}


def line(place):
    name = place and place["file"] and place["file"].replace("\\", "/").rpartition("/")[2]
    return name and f"{name}:{place['line']}"


def finding(one):
    return {
        **{key: one[key] for key in ("kind", "reason", "severity", "group", "ops")},
        "at": line(one),
        "library": line(one["library_frame"]),
        "origin": line(one["origin"]),
        "root": one["root"] and [one["root"]["kind"], one["root"]["name"]],
        "cure": one["cure"] and one["cure"]["id"],
        "cost": [one["cost"][key] for key in ("count", "unit", "trend")],
        "diff": one["diff"] and [one["diff"][key] for key in ("changed", "added", "removed")],
    }


def site(one):
    counts = (one[key] for key in ("executions", "compilations", "graphs"))
    return [line(one), line(one["library_frame"]), one["cause"], *counts]


def snapshot(name):
    whole = xlalog.analyze(INPUTS[name]).to_dict()
    return {
        **{key: whole[key] for key in ("verdict", "complete", "checked", "fallback_ops")},
        "summary": {k: v for k, v in whole["summary"].items() if k != "compile_seconds"},
        "findings": [finding(one) for one in whole["findings"]],
        "sites": [site(one) for one in whole["sites"]],
        "warnings": [warning["code"] for warning in whole["warnings"]],
        "ranks": [group["ranks"] for group in whole["rank_groups"]],
        "counts": [len(whole[key]) for key in ("metrics", "counters", "series")],
        "measured": [key for key in ("profile", "time", "peak_memory") if whole[key]],
    }


def text(document):
    """One line for each finding and site, and for each other key, so that a diff is readable."""

    def value(key):
        if key in ("findings", "sites") and document[key]:
            return "[\n  " + ",\n  ".join(map(json.dumps, document[key])) + "\n ]"
        return json.dumps(document[key])

    return "{\n" + ",\n".join(f' "{key}": {value(key)}' for key in document) + "\n}\n"


@pytest.mark.parametrize("name", sorted(INPUTS))
def test_the_diagnosis_is_as_it_was(name):
    assert snapshot(name) == json.loads((SNAPSHOTS / f"{name}.json").read_text())


if __name__ == "__main__":
    SNAPSHOTS.mkdir(exist_ok=True)
    for name in INPUTS:
        (SNAPSHOTS / f"{name}.json").write_text(text(snapshot(name)))
