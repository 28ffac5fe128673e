"""The report as one HTML file that needs no network."""

from __future__ import annotations

import base64
import functools
import hashlib
from collections.abc import Sequence
from importlib import resources

import jinja2
from markupsafe import Markup, escape

from xlalog.model.report import Report
from xlalog.report.html import charts, diagram, markup, numbers, run_bar, step_bars, timeline
from xlalog.report.view.limits import Limits, fit
from xlalog.report.view.report import report_view

MOST_BYTES = 1_500_000
"""Far below the 5 MB that is promised: a browser's time goes with the size of the page."""

_LIMITS = Limits(findings=60, rows=400, frames=60, items=40, message=6000, width=300)


def render(report: Report, *, removed: Sequence[str] = ()) -> str:
    """`removed` names the kinds of thing that redaction took out of the report."""

    def within(limits: Limits) -> str:
        return _template().render(
            view=report_view(report, removed, limits),
            timeline=timeline.draw(report, limits),
            charts=charts.draw(report, limits),
            drawn=_section_figures(report),
        )

    return fit(within, _LIMITS, MOST_BYTES)


def _section_figures(report: Report) -> dict[str, object]:
    """By the section's id. The macro of that name in figures.html shows each."""
    return {
        "numbers": numbers.draw(report.values),
        "run": run_bar.draw(report.run_time, _LIMITS),
        "time": step_bars.draw(report.time),
        "memory": charts.memory_curve(report.peak_memory),
    }


def notebook_html(report: Report, *, removed: Sequence[str] = ()) -> str:
    """The page in a sandboxed frame, where its styles and script cannot reach the notebook."""
    # Links within a srcdoc page resolve against the notebook's address unless it has a base.
    page = render(report, removed=removed).replace("<head>", '<head><base href="about:srcdoc">', 1)
    return (
        f'<iframe title="xlalog report" sandbox="allow-scripts" srcdoc="{escape(page)}" '
        'style="width:100%;height:720px;border:0;resize:vertical"></iframe>'
    )


@functools.cache
def _template() -> jinja2.Template:
    folder = resources.files("xlalog.report.html")

    def read(name: str) -> str:
        return folder.joinpath(name).read_text(encoding="utf-8")

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(read),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(diagram=diagram.draw, prose=markup.prose, python=markup.python)
    script = read("report.js")
    environment.globals.update(
        style=Markup(read("report.css") + read("figures.css")),
        script=Markup(script),
        script_hash=Markup(base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()),
    )
    return environment.get_template("report.html")
