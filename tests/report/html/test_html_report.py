"""The HTML report as text. test_html_in_browser.py opens it."""

import dataclasses
import itertools
import math
import re
from html.parser import HTMLParser

import pytest
from built_reports import DIFF, FULL, RECOMPILE, oversized_reports, rebuilt
from hypothesis import given, settings
from hypothesis import strategies as st

from xlalog.model.metrics import Series
from xlalog.model.report import EventBuckets, Lane, Report
from xlalog.report import html, markdown
from xlalog.report.html import diagram
from xlalog.report.view.findings import NodeView

OVERSIZED = oversized_reports()


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.elements = []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def having(self, name, value):
        return [attributes for _, attributes in self.elements if attributes.get(name) == value]

    def vocabulary(self):
        return {(tag, name) for tag, attributes in self.elements for name in (None, *attributes)}


def changed(**fields):
    return html.render(dataclasses.replace(FULL, **fields))


def test_findings_come_first_and_every_link_stays_in_the_page():
    text = html.render(FULL, removed=("host names", "secrets"))
    page = Page(text)
    sections = [attributes["id"] for tag, attributes in page.elements if tag == "section"]
    assert (
        " ".join(sections)
        == "findings warnings numbers run time device spmd memory timeline sites ranks lines "
        "metrics environment"
    )
    links = [attributes["href"] for _, attributes in page.elements if "href" in attributes]
    assert len(links) == 14
    assert all(page.having("id", link.removeprefix("#")) for link in links)
    assert not re.search(r"src=|url\(|@import|https?:", text)
    assert "Removed before sharing: host names, secrets." in text


def test_a_report_with_nothing_in_it_has_no_empty_sections():
    text = html.render(Report("inconclusive", "Too little to tell"))
    assert "<h1>Too little to tell</h1>" in text
    assert "<section" not in text


@pytest.mark.parametrize(
    "attack", ["</pre></title></script><img src=x>", '" onclick="x', "`<u>`", "#<u>", "{{ 1 / 0 }}"]
)
def test_log_text_adds_no_element_or_attribute(attack):
    text = html.render(rebuilt(FULL, text=lambda it: attack + it))
    assert Page(text).vocabulary() <= Page(html.render(FULL)).vocabulary()
    assert text.count("</script>") == 1


@pytest.mark.parametrize("render", [html.render, markdown.render])
def test_control_characters_are_spelled_out(render):
    text = render(rebuilt(FULL, text=lambda it: f"{it}\x1b\x00\u202e\ud800"))
    assert r"\x1b\x00\u202e\ud800" in text
    assert not re.search("[\x1b\x00\u202e\ud800]", text)


@pytest.mark.parametrize("render", [html.render, markdown.render])
@pytest.mark.parametrize("number", [math.nan, math.inf, -1.0, 0.0, 1e308])
def test_odd_numbers_are_not_printed_as_such(render, number):
    text = render(rebuilt(FULL, number=lambda _: number))
    assert not re.search(r"\b(nan|inf)\b|\d{30}", text)


@pytest.mark.parametrize("name", OVERSIZED)
def test_stays_small_whatever_the_input(name):
    text = html.render(OVERSIZED[name])
    assert len(text.encode()) <= html.MOST_BYTES < 5_000_000
    assert text.endswith("</html>\n")


def test_shortened_lists_say_how_many_of_how_many():
    text = html.render(OVERSIZED["long lists"])
    assert f"Showing {text.count('<article')} of 6,000 findings." in text
    assert f"Showing {text.count('<tr id=')} of 4,000 sites." in text
    for noun in ("rows", "lines", "series", "points", "metrics", "nodes", "allocations", "frames"):
        assert re.search(rf"howing \d+ of \d+,000 {noun}", text), noun


def test_the_timeline_tells_warm_up_from_a_storm_in_a_long_run():
    steps = 16_000
    warm_up = Lane(0, 0, (1,) * steps, (1,) + (0,) * (steps - 1))
    storm = Lane(1, 0, (1,) * steps, (1,) * steps)
    text = changed(activity=EventBuckets(2, (warm_up, storm), 7))
    paths = [it["d"] for it in Page(text).having("class", "compilations")]
    assert [path.count("M") for path in paths] == [1, 160]
    assert "200 graph runs to a bar" in text
    assert "Showing 2 of 7 rows." in text


def test_a_chart_runs_from_the_first_step_to_the_last():
    text = changed(series=(Series("Compilations", ((10, 0.0), (20, 3.0), (50, 4.0))),))
    assert '<polyline points="0.0,100.0 25.0,25.0 100.0,0.0"/>' in text
    assert "<b>4</b>" in text


def test_a_shortened_diff_keeps_its_origin():
    origin, same = DIFF.excerpt[:2]
    finding = dataclasses.replace(RECOMPILE, diff=DIFF._replace(excerpt=(same,) * 500 + (origin,)))
    assert len(Page(changed(findings=(finding,))).having("data-state", "origin")) == 1


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.sets(st.integers(0, 11), max_size=3), min_size=1, max_size=12))
def test_any_graph_is_drawn_downwards_without_overlap(inputs):
    nodes = [
        NodeView(
            "op" * (at + 1), "same", ("f32[]",) * (at % 3), "", tuple(n for n in its if n < at)
        )
        for at, its in enumerate(inputs)
    ]
    drawn = diagram.draw(nodes)
    assert len(drawn.edges) == sum(len(node.operands) for node in nodes)
    for box in drawn.boxes:
        assert 0 < box.x < box.x + box.width < drawn.width
        assert 0 < box.y < box.y + box.height < drawn.height
        assert all(drawn.boxes[at].y + drawn.boxes[at].height < box.y for at in box.node.operands)
    for left, right in itertools.pairwise(sorted(drawn.boxes, key=lambda box: (box.y, box.x))):
        assert left.y != right.y or left.x + left.width < right.x
