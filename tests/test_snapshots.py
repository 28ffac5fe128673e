"""The JSON of every recorded input. A change here is a change that users' scripts will see.

`python tests/test_snapshots.py` writes the snapshots again; read their diff before committing.
"""

import contextlib
import json
import os

import pytest
from support import FIXTURES

import xlalog

SNAPSHOTS = FIXTURES / "snapshots"
INPUTS = {
    **{path.parent.name: path for path in FIXTURES.glob("runs/*/logs")},
    **{path.parent.name: path for path in FIXTURES.glob("pastes/*/input.txt")},
    **{path.name.split(".")[0]: path for path in FIXTURES.glob("formats/*-[0-9]*")},
}


@contextlib.contextmanager
def in_fixtures():
    before = os.getcwd()
    os.chdir(FIXTURES)
    try:
        yield
    finally:
        os.chdir(before)


def snapshot(name):
    """One line for each finding and site, and for each other key, so that a diff is readable."""
    with in_fixtures():
        document = xlalog.analyze(INPUTS[name].relative_to(FIXTURES)).to_dict()
    del document["xlalog_version"]

    def text(key, value):
        if key in ("findings", "sites") and value:
            return "[\n  " + ",\n  ".join(map(json.dumps, value)) + "\n ]"
        return json.dumps(value)

    return "{\n" + ",\n".join(f' "{k}": {text(k, v)}' for k, v in document.items()) + "\n}\n"


@pytest.mark.parametrize("name", sorted(INPUTS))
def test_the_json_is_as_it_was(name):
    assert json.loads(snapshot(name)) == json.loads((SNAPSHOTS / f"{name}.json").read_text())


if __name__ == "__main__":
    SNAPSHOTS.mkdir(exist_ok=True)
    for name in INPUTS:
        (SNAPSHOTS / f"{name}.json").write_text(snapshot(name))
