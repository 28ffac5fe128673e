"""docs/generation.md: its code is the examples', and each form gives the plain loop's tokens."""

import re

import pytest
from advice_support import run_scripts
from support import ROOT

from xlalog.fixer.edits.generation import grow_in_buffer, token_by_token
from xlalog.fixer.helpers import assemble
from xlalog.fixer.source import SourceFile

LOOP, GENERATE = (
    (ROOT / "examples" / "generation" / f"{name}.py").read_text() for name in ("loop", "generate")
)
CODE = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "generation.md").read_text(), re.DOTALL)
GROWING = """\
ids = prompt.to(device)
for _ in range(NEW_TOKENS):
    ids = torch.cat([ids, model(ids)[:, -1:].argmax(-1)], 1)
    torch_xla.sync()
"""
PLAIN = "ids = model.generate(prompt.to(model.device), max_new_tokens=12)\n"
T5 = """\
from transformers import T5Config, T5ForConditionalGeneration
config = T5Config(vocab_size=50, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
config.decoder_start_token_id, config.initializer_factor = 0, 5.0
model = T5ForConditionalGeneration(config).to(torch_xla.device()).eval()
"""


def test_the_page_quotes_the_examples():
    assert [code in text for code, text in zip(CODE, (LOOP, GENERATE), strict=True)] == [True] * 2


def patched(text):
    lines = enumerate(text.splitlines(), 1)
    line = next(number for number, one in lines if re.match(r" *ids = .*(cat|generate)\(", one))
    source = SourceFile(text)
    (found,) = (
        candidate
        for edit in (grow_in_buffer, token_by_token)
        for candidate in edit(source, source.statement_at(line), "carried")
    )
    return assemble(found.helpers) + re.sub("from carried import .*", "", found.text)


@pytest.mark.advice
def test_each_form_is_healthy_and_gives_the_same_tokens(tmp_path):
    plain = {
        "loop": LOOP.replace(CODE[0], GROWING),
        "llama": GENERATE.replace(CODE[1], PLAIN),
        "t5": GENERATE.replace(CODE[1], T5 + PLAIN),
    }
    cured = {"loop-example": LOOP, "llama-example": GENERATE}
    cured |= {f"{name}-patch": patched(text) for name, text in plain.items()}
    # Plain torch on the CPU gives the tokens to expect, and compiles nothing.
    plain = {name: text.replace("torch_xla.device()", '"cpu"') for name, text in plain.items()}
    outcomes = run_scripts(plain | cured, tmp_path)

    def tokens(name):
        (found,) = re.findall(r"^\[\[.*\]\]$", outcomes[name].printed, re.MULTILINE)
        return found

    for name in cured:
        report = outcomes[name].report()
        assert tokens(name) == tokens(name.split("-")[0])
        assert (name, report.verdict) == (name, "healthy")
        assert report.summary.compilations <= 3
