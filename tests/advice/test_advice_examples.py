"""docs/recompiles-and-reads.md shows what its examples really give."""

import re

import pytest
from advice_support import run_scripts
from support import ROOT

pytestmark = pytest.mark.advice

PAGE = (ROOT / "docs" / "recompiles-and-reads.md").read_text(encoding="utf-8")
NAMES = ("option", "padding", "detection")


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    texts = {
        f"{name}-{state}": (ROOT / "examples" / name / f"{state}.py").read_text()
        for name in NAMES
        for state in ("broken", "fixed")
    }
    return run_scripts(texts, tmp_path_factory.mktemp("examples"))


@pytest.mark.parametrize("name", NAMES)
def test_the_page_shows_the_screen_and_the_counts(outcomes, name):
    broken, fixed = (outcomes[f"{name}-{state}"].report() for state in ("broken", "fixed"))
    screen = " ".join(broken.render().replace(f"{name}-broken", "broken").split())
    for line in re.findall(r"```text\n(.*?)```", PAGE, re.DOTALL)[NAMES.index(name)].splitlines():
        assert " ".join(line.split()) in screen
    before, after = broken.summary, fixed.summary
    counts = f"{before.compilations} to {after.compilations}"
    counts += f" | {before.executions} to {after.executions}"
    assert f"| `{name}` | {counts} |" in PAGE
    assert fixed.verdict == "healthy"
