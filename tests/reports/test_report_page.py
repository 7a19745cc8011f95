"""Every kind of report in a real browser, from a table in which every name contains markup.

The browser is $CHROMIUM, or else found on the PATH. Without one these tests are skipped, unless $CI is set.
"""

import json
import os
import shutil
from functools import cache

import nbclient
import nbformat
import pandas as pd
import pytest
from leaky_tables import add_target_leak, make_clean_table
from playwright.sync_api import sync_playwright
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import truefold

TARGET, LEAK = "</title><b>y", "<img src=x>$x$"
COLUMNS = {"age": "</svg><b>_x", "spend": "年齢 العمر\x1b\x00", "calls": '"><script>a', "tenure": "W" * 200}
LABELS = {"no": "<b>$x$</b>", "yes": '"></svg>是\x07'}
MODELS = "<script>f()</script>", "_x $y$ {{ 1 }}"
FILE = "<b>$x$&amp;.parquet"
FAST = {"cv": 3, "n_jobs": 1}
# By command: the strings expected in the report's text, and in its figures.
KINDS = {
    "evaluate": ([TARGET, LEAK, LABELS["no"]], [LABELS["no"], '"></svg>是\\x07', COLUMNS["age"]]),
    "compare": ([TARGET, *MODELS], MODELS),
    "contrast": ([TARGET], [LABELS["no"]]),
    "audit": ([TARGET, LEAK, LABELS["no"]], ["corrected"]),
    "test": ([TARGET, FILE], [FILE, LABELS["no"]]),
}
ALLOWED_TAGS = """html head meta link title style body article header section h1 h2 p span strong br pre code
    div dl dt dd table tbody tr th td figure figcaption svg g defs path use rect clippath text"""


@pytest.fixture(scope="module")
def get_result(tmp_path_factory):
    def rename_table(table):
        return table.replace({"churned": LABELS}).rename(columns=COLUMNS | {"churned": TARGET})

    numbers = make_clean_table(200).drop(columns="plan")
    clean, leaky = rename_table(numbers), rename_table(add_target_leak(numbers, LEAK))
    model = make_pipeline(StandardScaler(), LogisticRegression())

    def run_holdout_test():
        directory = tmp_path_factory.mktemp("sealed")
        clean.to_parquet(directory / "data.parquet")
        truefold.split(directory / "data.parquet", directory / "parts", target=TARGET)
        high = pd.read_parquet(directory / "parts/test.parquet")[COLUMNS["age"]] > 0
        files = [directory / FILE, directory / "other.parquet"]
        for file, yes in zip(files, (high, ~high), strict=True):
            predictions = yes.map({True: LABELS["yes"], False: LABELS["no"]})
            predictions.to_frame("prediction").to_parquet(file)
        return truefold.test(directory / "parts", predictions=files)

    selection = truefold.ForwardSelection(n_features=2)
    models = dict(zip(MODELS, (model, GaussianNB()), strict=True))
    factories = {
        "evaluate": lambda: truefold.evaluate(GaussianNB(), leaky, TARGET, search=selection, **FAST),
        "compare": lambda: truefold.compare(models, clean, TARGET, checks=False, **FAST),
        "contrast": lambda: truefold.contrast(model, clean, TARGET, checks=False, **FAST),
        "audit": lambda: truefold.audit(leaky, TARGET),
        "test": run_holdout_test,
    }
    return cache(lambda kind: factories[kind]())


@pytest.fixture(scope="module")
def browser():
    names = os.environ.get("CHROMIUM"), "chromium", "chromium-browser", "google-chrome"
    path = next(filter(None, map(shutil.which, filter(None, names))), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("No Chromium: install it, or set CHROMIUM.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def open_page(browser, tmp_path):
    """Yield a function that opens HTML at phone size and returns the tab and its requests and errors."""
    context = browser.new_context(viewport={"width": 360, "height": 740}, offline=True)

    def open_html(page):
        file, tab, events = tmp_path / "report.html", context.new_page(), []
        file.write_text(page, "utf-8")
        tab.on("request", lambda request: request.url == file.as_uri() or events.append(request.url))
        tab.on("console", lambda message: events.append(message.text))
        tab.on("pageerror", lambda error: events.append(error.message))
        tab.goto(file.as_uri())
        return tab, events

    yield open_html
    context.close()


def test_open_page_records_requests_and_errors(open_page):
    _, events = open_page(
        "<img src=missing.png><script>console.error('logged'); throw Error('thrown')</script>"
    )
    assert {"logged", "thrown"} <= set(events)
    assert any(event.endswith("missing.png") for event in events)


@pytest.mark.parametrize("kind", KINDS)
def test_html_is_offline_escaped_and_fits_phone_width(kind, get_result, open_page):
    page = get_result(kind).to_html()
    tab, events = open_page(page)
    tags = tab.evaluate("[...document.querySelectorAll('*')].map(node => node.localName.toLowerCase())")
    assert set(tags) <= set(ALLOWED_TAGS.split())
    in_text, in_figures = KINDS[kind]
    text, figure_text = tab.inner_text("body"), " ".join(tab.locator("svg text").all_text_contents())
    assert [expected for expected in in_text if expected not in text] == []
    assert [expected for expected in in_figures if expected not in figure_text] == []
    assert not set(page) & set("\x00\x07\x1b")
    assert tab.evaluate("document.documentElement.scrollWidth") <= 360
    described = tab.locator("[role=img]:not([aria-label='']) > svg").count()
    assert described == tab.locator("svg").count() > 0
    assert events == []


@pytest.mark.parametrize("kind", KINDS)
def test_terminal_json_and_html_show_the_same_numbers(kind, get_result, open_page):
    result = get_result(kind)
    data = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    tab, _ = open_page(result.to_html())
    estimates = [data, *filter(None, [data.get("remedied")])]
    assert len(estimates) == (2 if kind in ("evaluate", "audit") else 1)
    scores = [f"{estimate['score']:.3f}" for estimate in estimates]
    assert tab.locator(".figures dt + dd").all_text_contents()[: len(scores)] == scores
    intervals = ["{:.3f} to {:.3f}".format(*estimate["interval"]) for estimate in estimates]
    leaky_scores = [f"{row['wrong']:.3f}" for row in data["rows"]] if kind == "contrast" else []
    models = [f"{model['score']:.3f}" for model in data.get("results", {}).values()]
    for view in " ".join(repr(result).split()), tab.text_content("article"):
        assert [
            expected for expected in (*scores, *intervals, *leaky_scores, *models) if expected not in view
        ] == []
    assert tab.locator(".finding").count() == len(data["findings"])
    assert ("inflated" in tab.inner_text(".verdict")) == (len(estimates) == 2)


def test_notebook_report_inherits_text_color(open_page):
    source = """
import truefold
from sklearn.datasets import load_iris
from sklearn.naive_bayes import GaussianNB
result = truefold.evaluate(GaussianNB(), *load_iris(return_X_y=True), cv=3, checks=False, n_jobs=1)
print(f"{result.score:.3f}")
result
"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
    printed, displayed = nbclient.execute(notebook).cells[0].outputs  # and no stray figure or warning
    dark = "<meta charset=utf-8><body style='background: black; color: rgb(1, 2, 3)'>"
    tab, events = open_page(dark + displayed.data["text/html"])
    assert printed.text.strip() in tab.inner_text(".figures")
    fill_colors = tab.locator("svg text").evaluate_all("all => all.map(node => getComputedStyle(node).fill)")
    assert set(fill_colors) == {"rgb(1, 2, 3)"}
    assert events == []
