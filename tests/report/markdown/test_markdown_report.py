"""The Markdown report, read back through a parser."""

import dataclasses
import re

import pytest
from built_reports import FULL, RECOMPILE, SOURCE, oversized_reports, rebuilt
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from xlalog.model.report import Report
from xlalog.report import markdown
from xlalog.report.markdown.text import prose

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
OUR_HTML = re.compile(r"<details><summary>[\w ,:]+</summary>\n|</details>\n")
# What GitHub turns into links, emoji or formulas wherever it is not code.
LIVE = re.compile(r"[@#$]|://|www\.|:\w+:|GH-\d|[0-9a-f]{7}")
OVERSIZED = oversized_reports()


def test_shows_the_whole_report():
    text = markdown.render(FULL, removed=("host names", "secrets"))
    for expected in (
        "## xlalog: problems\n\n2 problems in 29 executions\n",
        "#### Warning: recompile (shape) at `train.py:26`, in `transformers/masking_utils.py:353`",
        "Input `s64[4,N]` changes: N = 47, 44.",
        f"  25  for batch in loader:\n> 26      {SOURCE}\n",
        "**What to do:** Pad batches to one length, with `padding='max_length'`.",
        "10 compilations, 0.5 per step, 138 s compiling, still going on at the end.",
        "| command | `python train.py --name 'two words'` |",
        "| `XLA_IR_DEBUG` | `1` |",
        "| `train.py:26 > masking_utils.py:353` | 20 | 2 | 2 | 2.5 s | tensor value read |",
        "\nsync (torch_xla/torch_xla.py:87)\n",
        "| `0-1` | 2 | 10 |",
        "--: |\n| `CompileTime` | 13 | 140 s | 30 s |",
        "| 4.00 GiB | 1.00 GiB | `f32[8,8]` | `train.py:26` | `fusion.3` |",
        "- `truncated` The dump ends inside a graph.",
        "Removed before sharing: host names, secrets.",
    ):
        assert expected in text
    assert re.findall("Showing.*", text) == ["Showing 5 of 44 nodes."]


def test_stacks_and_diffs_are_folded():
    text = markdown.render(FULL)
    folded = "".join(re.findall(r"<details>.*?</details>", text, re.DOTALL))
    for expected in (
        "- %0 = xla::device_data()  s64[4,47]",
        "+ %4 = aten::add(%2, %0)",
        ":26)\n.....",
    ):
        assert folded.count(expected) == text.count(expected) > 0


def test_a_report_with_nothing_in_it_has_no_empty_sections():
    text = markdown.render(Report("inconclusive", "Too little to tell"))
    assert "| unknown | unknown |" in text
    assert not re.search("###|<details>|Removed", text)


@pytest.mark.parametrize("name", OVERSIZED)
def test_fits_an_issue_whatever_the_input(name):
    text = markdown.render(OVERSIZED[name], removed=["x" * 10_000] * 100)
    assert len(text.encode()) <= markdown.MOST_BYTES < 65_536
    assert text.count("\n<details>") == text.count("\n</details>") > 0
    assert "Made by xlalog" in text.splitlines()[-1]


def test_shortened_lists_say_how_many_of_how_many():
    text = markdown.render(OVERSIZED["long lists"])
    shown = text.count("\n#### ")
    assert f"Showing {shown} of 6,000 findings." in text
    for noun in (
        "sites",
        "metrics",
        "counters",
        "warnings",
        "groups",
        "origins",
        "nodes",
        "frames",
    ):
        assert re.search(rf"howing \d+ of \d+,000 {noun}", text), noun


def test_a_shortened_message_says_so():
    finding = dataclasses.replace(RECOMPILE, message="word " * 200_000)
    text = markdown.render(dataclasses.replace(FULL, findings=(finding,)))
    assert "(2,000 of 1,000,000 characters)" in text


PIECES = [
    *("@name", "#123", "GH-12", "a/b#1", "deadbeef1", "https://example.com", "www.example.com"),
    *("<b>", "</details>", "<!--", "[a](b)", "![a](b)", "**a**", "_a_", "~~a~~", ":tada:", "$x$"),
    *("```", "~~~", "---", "===", "1.", "1)", "&amp;", "    ", "word", "\u2028", "`a b`"),
    *"`|\\\n\r\t ()#>-+*.:!",
]
HOSTILE = st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join)


def structure(tokens):
    return [
        token.type for token in tokens if re.match("heading|html|table|hr|blockq|order", token.type)
    ]


@settings(derandomize=True, max_examples=120, deadline=None)
@given(HOSTILE, HOSTILE)
@example("\n```\n", "\n# @name")
@example("\\|", "` <b>")
def test_log_text_never_comes_alive(prefix, suffix):
    tokens = PARSER.parse(markdown.render(rebuilt(FULL, text=lambda it: f"{prefix}{it}{suffix}")))
    assert structure(tokens) == structure(PARSER.parse(markdown.render(FULL)))
    for token in tokens:
        if token.type == "html_block":
            assert OUR_HTML.fullmatch(token.content)
        for at, child in enumerate(token.children or ()):
            if child.type == "strong_open":
                assert token.children[at + 1].content in (
                    "What to do:",
                    "Cost:",
                    "With the same cause:",
                )
            elif child.type != "code_inline":
                assert child.type in ("text", "strong_close")
                assert not LIVE.search(child.content)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(HOSTILE)
def test_prose_is_one_paragraph_that_reads_as_the_text(text):
    opening, inline, _ = PARSER.parse(prose(f"{text} end"))
    assert opening.type == "paragraph_open"
    read = "".join(child.content for child in inline.children)
    assert read.replace("`", "").split() == f"{text} end".replace("`", "").split()
