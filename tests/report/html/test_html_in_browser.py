"""The HTML report in headless Chromium."""

import shutil

import pytest
from built_reports import FULL, rebuilt
from playwright.sync_api import expect, sync_playwright

from xlalog.report import html

pytestmark = pytest.mark.browser

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
]


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        yield browser
        browser.close()


@pytest.fixture
def show(chromium, tmp_path):
    """Opens a page from a file. The test fails if it logs an error or asks for anything else."""
    path = tmp_path / "report.html"
    pages, complaints, requests = [], [], set()

    def opened(text, **options):
        path.write_text(text, encoding="utf-8")
        page = chromium.new_page(offline=True, **options)
        pages.append(page)
        page.on("pageerror", complaints.append)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("request", lambda request: requests.add(request.url))
        page.goto(path.as_uri())
        return page

    yield opened
    for page in pages:
        page.close()
    assert (complaints, requests) == ([], {path.as_uri()})


def runs(page):
    return page.locator("#sites tbody tr:visible td:nth-child(2)")


def test_sites_sort_by_number_from_the_keyboard(show):
    page = show(html.render(FULL))
    button = page.locator("#sites").get_by_role("button", name="Runs")
    for order, expected in (("descending", ["20", "9"]), ("ascending", ["9", "20"])):
        button.press("Enter")
        expect(runs(page)).to_have_text(expected)
        expect(page.locator("#sites th[aria-sort]")).to_have_attribute("aria-sort", order)


def test_search_looks_inside_folded_stacks(show):
    page = show(html.render(FULL))
    page.get_by_label("Search sites").fill("APP/train sync")
    expect(runs(page)).to_have_text(["20"])
    expect(page.locator("#sites output")).to_have_text("1 of 2 rows")
    page.get_by_label("Search sites").fill("")
    expect(runs(page)).to_have_count(2)


def test_tab_reaches_every_control_and_enter_opens_a_stack(show):
    page = show(html.render(FULL))
    page.evaluate("addEventListener('focusin', (event) => event.target.dataset.reached = '')")
    controls = page.locator("a[href], button, input, summary")
    for _ in range(controls.count() + page.locator("[tabindex]").count()):
        page.keyboard.press("Tab")
    expect(controls.and_(page.locator(":not([data-reached])"))).to_have_count(0)
    expect(page.locator("#site-0 mark")).to_be_hidden()
    page.locator("#site-0 summary").press("Enter")
    expect(page.locator("#site-0 mark")).to_be_visible()


def test_a_timeline_row_leads_to_its_stack(show):
    page = show(html.render(FULL))
    page.locator("#timeline").get_by_text("no user frame").click()
    expect(page.locator("#site-1 .stack")).to_be_in_viewport()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_follows_the_system_theme_until_switched(show, scheme):
    page = show(html.render(FULL), color_scheme=scheme)

    def is_dark():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0]) < 128

    assert is_dark() == (scheme == "dark")
    page.locator("#theme").click()
    assert is_dark() != (scheme == "dark")


@pytest.mark.parametrize("padding", ["", "W" * 500])
def test_a_narrow_screen_does_not_scroll_sideways(show, padding):
    report = rebuilt(FULL, text=lambda it: it + padding)
    page = show(html.render(report), viewport={"width": 360, "height": 700})
    page.evaluate("document.querySelectorAll('details').forEach((it) => it.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_log_text_is_shown_as_typed(show):
    attack = "</script><img src=x onerror=console.log(1)>"
    page = show(html.render(rebuilt(FULL, text=lambda _: attack)))
    expect(page.locator("h1")).to_have_text(attack)
    expect(page.locator("img")).to_have_count(0)


def test_is_readable_without_scripts(show):
    page = show(html.render(FULL), java_script_enabled=False)
    assert runs(page).all_inner_texts() == ["20", "9"]
    assert page.locator("input:visible, button:visible").count() == 0


def test_works_inside_a_notebook_and_cannot_reach_it(show):
    page = show(f"<!doctype html><meta charset=utf-8>{html.notebook_html(FULL)}")
    report = page.frame_locator("iframe")
    report.get_by_role("link", name="Sites").click()
    expect(report.locator("#sites")).to_be_in_viewport()
    report.get_by_label("Search sites").fill("explicit")
    expect(runs(report)).to_have_text(["9"])
    assert page.evaluate("document.querySelector('iframe').contentDocument") is None
