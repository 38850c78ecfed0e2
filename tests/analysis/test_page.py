"""The interactive plot, in a real browser. Tests share pages, since plotly.js is slow to load."""

import csv
import os
import secrets
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager

import nbformat
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.colors import to_hex
from playwright.sync_api import expect, sync_playwright

import fastlle
from helpers.shapes import make_sheet

CHROMIUM_PATH = shutil.which("chromium")
CHROMIUM_FLAGS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--enable-unsafe-swiftshader",
)
TIMEOUT_MS = 120_000  # software WebGL is slow on a loaded machine
pytestmark = pytest.mark.skipif(not CHROMIUM_PATH, reason="needs chromium on PATH")
expect.set_options(timeout=TIMEOUT_MS / 4)

MARKUP = "</script><img src=x onerror=window.injected=1><b>%{x} & co"
LONG_LABEL = "effector memory cell of the peripheral blood, " * 4 + "donor 2"
# Sample i is at (i // 9, i % 9), so sample 40 is at the center of the plot.
GRID = np.indices((9, 9)).reshape(2, -1).T
CENTER = 40
IDS = [f"s{index}" for index in range(81)]
IDS[CENTER] = MARKUP
IDS[:4] = ["=1+1", 'a,"b"', "01169", "-3"]
COLORS = {
    MARKUP: np.where(np.arange(81) % 2, LONG_LABEL, MARKUP),
    "count": np.where(np.arange(81) % 3, 1234473.0 + np.arange(81), np.nan),
    "cluster": np.arange(81) % 40,
    "stage": pd.Categorical.from_codes(np.arange(81) % 3, ["low", "01169", "high"]),
    "ratio": np.full(81, 0.1, np.float32),
}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=CHROMIUM_FLAGS)


@contextmanager
def open_page(browser, path, **context_options):
    """Open a saved page, and check on exit that it raised no error and made no request."""
    with browser.new_context(offline=True, **context_options) as context:
        context.set_default_timeout(TIMEOUT_MS)
        context.grant_permissions(["clipboard-read", "clipboard-write"])
        page = context.new_page()
        errors = []
        request_urls = []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: request_urls.append(request.url))
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-ready]")
        yield page
        assert errors == []
        assert [url for url in request_urls if url.startswith("http")] == []
        assert page.evaluate("window.injected") is None


@pytest.fixture(scope="module")
def grid_path(tmp_path_factory):
    # Channel-first images with values from 0 to 16; the center sample's is pure red.
    images = np.zeros((81, 3, 5, 6), np.uint8)
    images[CENTER, 0] = 16
    Y = np.c_[GRID, -GRID[:, 0]]
    path = tmp_path_factory.mktemp("page") / "grid.html"
    fastlle.explore(Y, COLORS, ids=IDS, images=images, title=MARKUP).save(path)
    return path


@pytest.fixture(scope="module")
def shared_page(browser, grid_path):
    with open_page(browser, grid_path) as page:
        yield page


@pytest.fixture
def page(shared_page):
    """The page of GRID, with its first coloring, no search, and the whole plot in view."""
    shared_page.fill("#search", "")
    shared_page.uncheck("#three-d")
    shared_page.select_option("#coloring", index=0)
    shared_page.evaluate("resetView().then(() => {})")
    return shared_page


def get_plot_position(page, x_fraction=0.5, y_fraction=0.5, selector=".nsewdrag"):
    box = page.locator(selector).bounding_box()
    return box["x"] + box["width"] * x_fraction, box["y"] + box["height"] * y_fraction


def read_tooltip(page):
    expect(page.locator("#tooltip")).to_be_visible()
    return page.inner_text("#tooltip-text").split("\n")


def hover_center(page):
    page.mouse.move(0, 0)
    page.mouse.move(*get_plot_position(page))
    return read_tooltip(page)


def drag_mouse(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=3)
    page.mouse.up()


def select_first_column(page, frame):
    """Drag a box around the samples of GRID with x = 0 and y < 4."""
    frame.get_by_role("button", name="Box Select").click()
    drag_mouse(page, get_plot_position(frame, 0.1, 0.55), get_plot_position(frame, 0.01, 0.99))


def download_file(page, button):
    with page.expect_download() as download:
        button.click()
    return download.value.path()


def get_legend_colors(page):
    script = "entries => entries.map(e => [e.textContent, e.firstChild.style.background])"
    entries = page.locator("#legend button").evaluate_all(script)
    return {
        label: to_hex([int(channel) / 255 for channel in rgb[4:-1].split(",")])
        for label, rgb in entries
    }


def get_drawn_colors(page):
    """Return the marker color of each drawn sample of GRID, by sample index."""
    x, y, colors = page.evaluate(
        "(({x, y, marker}) => [[...x], [...y], marker.color])(plot.data[0])"
    )
    return dict(zip((np.array(x, int) * 9 + y).tolist(), colors, strict=True))


def test_tooltip_shows_exact_values_and_a_stretched_thumbnail(page):
    assert hover_center(page) == [
        MARKUP,
        f"{MARKUP}: {MARKUP}",
        "count: 1234513",
        "cluster: 0",
        "stage: 01169",
        "ratio: 0.1",
    ]
    script = "[thumbnail.width, ...thumbnail.getContext('2d').getImageData(5, 4, 1, 1).data]"
    assert page.evaluate(script) == [6, 255, 0, 0, 255]
    assert page.title() == MARKUP


def test_long_labels_are_complete_and_do_not_cover_the_plot(page):
    assert list(get_legend_colors(page)) == [MARKUP, LONG_LABEL]
    assert page.evaluate("key.scrollWidth <= key.clientWidth")
    plot_box = page.locator("#plot").bounding_box()
    assert plot_box["width"] > 0.7 * page.viewport_size["width"]
    assert page.locator("#legend").bounding_box()["x"] >= plot_box["x"] + plot_box["width"]


def test_forty_numbered_classes_are_distinct_and_can_be_filtered(page):
    page.select_option("#coloring", "cluster")
    legend = get_legend_colors(page)
    assert list(legend) == [str(label) for label in range(40)]
    assert len(set(legend.values())) == 40
    assert get_drawn_colors(page) == {index: legend[str(index % 40)] for index in range(81)}
    entry = page.locator("#legend button").last
    entry.click()
    assert set(range(81)) - set(get_drawn_colors(page)) == {39, 79}
    assert hover_center(page)[0] == IDS[CENTER]
    entry.dblclick()
    assert set(get_drawn_colors(page)) == {39, 79}
    entry.dblclick()
    assert len(get_drawn_colors(page)) == 81


def test_categorical_keeps_its_declared_order(page):
    page.select_option("#coloring", "stage")
    assert list(get_legend_colors(page)) == ["low", "01169", "high"]


def test_nan_has_its_own_color_with_a_key(page):
    page.select_option("#coloring", "count")
    missing_color = get_legend_colors(page)["(missing)"]
    missing = {index for index, color in get_drawn_colors(page).items() if color == missing_color}
    assert missing == set(range(0, 81, 3))
    low, high = map(float, page.locator("#gradient-labels span").all_text_contents())
    assert (low, high) == pytest.approx((1234474, 1234553), abs=1)


def test_box_selection_can_be_copied_and_downloaded(page):
    select_first_column(page, page)
    expect(page.locator("#selection-count")).to_have_text("4 selected")
    page.select_option("#coloring", "stage")  # the selection survives a redraw
    assert page.evaluate("plot.data[0].selectedpoints.length") == 4
    page.click("#copy")
    expect(page.locator("#copy")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()").split("\n") == IDS[:4]
    path = download_file(page, page.locator("#download"))
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    # The apostrophe stops a spreadsheet from evaluating the formula.
    assert [row["id"] for row in rows] == ["'=1+1", 'a,"b"', "01169", "-3"]
    assert [row["count"] for row in rows] == ["", "1234474", "1234475", ""]
    assert rows[1][MARKUP] == LONG_LABEL
    page.mouse.dblclick(*get_plot_position(page, 0.55, 0.55), delay=30)
    expect(page.locator("#selection")).to_be_hidden()


def test_search_marks_a_sample_outside_the_zoomed_region(page):
    get_x_range = "plot.layout.xaxis.range"
    page.mouse.move(*get_plot_position(page))
    for _ in range(3):
        page.mouse.wheel(0, -300)
    page.wait_for_function(f"() => {get_x_range}[0] > 0")
    page.fill("#search", "s7")  # also a prefix of ten other ids
    expect(page.locator("#selection-count")).to_have_text("1 found")
    page.wait_for_function(f"() => {get_x_range}[0] < 0")
    assert page.evaluate("plot.layout.annotations.map(({x, y}) => [x, y])") == [[0, 7]]
    expect(page.locator(".annotation-arrow-g")).to_be_visible()
    page.check("#three-d")
    expect(page.locator(".annotation-scene .annotation-arrow-g")).to_be_visible()
    page.fill("#search", "S7")
    expect(page.locator("#selection-count")).to_have_text("11 found")
    page.fill("#search", "absent")
    expect(page.locator("#selection-count")).to_have_text("0 found")


def test_double_click_resets_the_three_dimensional_view(page):
    page.check("#three-d")
    get_eye = "(({x, y, z}) => [x, y, z])(plot.layout.scene.camera?.eye ?? {})"
    is_default_eye = f"{get_eye}.every(value => Math.abs((value ?? 1.25) - 1.25) < 0.01)"
    start = get_plot_position(page, 0.5, 0.5, "#plot")
    drag_mouse(page, start, get_plot_position(page, 0.7, 0.6, "#plot"))
    page.wait_for_function(f"() => !{is_default_eye}")
    page.mouse.dblclick(*start)
    page.wait_for_function(f"() => {is_default_eye}")


def test_controls_match_the_plot_after_back(page):
    page.select_option("#coloring", "stage")
    page.fill("#search", "s7")
    page.goto("about:blank")
    page.go_back()
    page.wait_for_selector("body[data-ready]")
    assert page.input_value("#coloring") == MARKUP
    assert list(get_legend_colors(page)) == [MARKUP, LONG_LABEL]
    assert page.is_checked("#three-d")
    assert page.input_value("#search") == ""
    assert page.evaluate("[plot.data[0].type, selectedSamples.length]") == ["scatter3d", 0]


def test_tap_shows_the_tooltip_on_a_phone(browser, grid_path):
    phone = {"viewport": {"width": 390, "height": 750}, "has_touch": True, "is_mobile": True}
    with open_page(browser, grid_path, **phone) as page:
        # The center sample is also the center of the 3-D scene.
        page.touchscreen.tap(*get_plot_position(page, selector="#scene"))
        assert read_tooltip(page)[0] == IDS[CENTER]
        page.uncheck("#three-d")
        expect(page.locator("#tooltip")).to_be_hidden()
        page.touchscreen.tap(*get_plot_position(page))
        assert read_tooltip(page)[0] == IDS[CENTER]
        box = page.locator("#tooltip").bounding_box()
        assert 0 <= box["x"] <= 390 - box["width"]
        assert 0 <= box["y"] <= 750 - box["height"]


def test_large_plot_is_an_evenly_mixed_subset(browser, tmp_path, rng, compute_first_class_fraction):
    Y = rng.random((250_000, 2))
    labels = np.arange(250_000) // 125_000
    fastlle.explore(Y, labels).save(tmp_path / "large.html")
    with open_page(browser, tmp_path / "large.html") as page:
        assert page.inner_text("#count") == "a random subset of 200,000 of 250,000 samples"
        assert compute_first_class_fraction(page.screenshot()) == pytest.approx(0.5, abs=0.05)
        index, label = hover_center(page)
        np.testing.assert_allclose(Y[int(index)], 0.5, atol=0.02)
        assert label == f"color: {labels[int(index)]}"


def test_command_writes_a_three_dimensional_page(browser, command, tmp_path):
    names = [f"s{index}" for index in range(300)]
    table = pd.DataFrame(make_sheet(300)[0], columns=list("abc"))
    table.assign(name=names, kind=MARKUP).to_csv("x.csv", index=False)
    command(
        "embed x.csv -o y.npy --id-column name --label-column kind --n-components 3 --plot x.html"
    )
    with open_page(browser, tmp_path / "x.html") as page:
        assert page.evaluate("[plot.data[0].type, plot.data[0].z.length]") == ["scatter3d", 300]
        assert sorted(page.evaluate("content.ids")) == sorted(names)
        assert page.locator("option").all_text_contents()[:2] == ["kind", "lle_status"]


@contextmanager
def run_jupyterlab(directory):
    """Serve `directory` on the loopback interface. Yield the URL, with {} for a notebook's name."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    token = secrets.token_hex()
    state_variables = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR")
    environment = os.environ | {name: str(directory / name) for name in state_variables}
    arguments = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", str(directory)),
        *("--ip=127.0.0.1", f"--port={port}", "--port-retries=0"),
        # These three features would contact the internet.
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    environment["JUPYTER_TOKEN"] = token
    with subprocess.Popen(arguments, env=environment, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("is running at" in line for line in server.stderr)
            yield f"http://127.0.0.1:{port}/lab/tree/{{}}?token={token}"
        finally:
            server.terminate()
            server.communicate()


def test_jupyterlab_shows_the_page_and_saves_its_files(browser, tmp_path):
    source = f"import fastlle\nfastlle.explore({GRID.tolist()}, ['a', 'b', 'c'] * 27)"
    kernelspec = {"name": "python3", "display_name": "Python 3"}
    notebook = nbformat.v4.new_notebook(
        cells=[nbformat.v4.new_code_cell(source)], metadata={"kernelspec": kernelspec}
    )
    nbformat.write(notebook, tmp_path / "plot.ipynb")
    with (
        run_jupyterlab(tmp_path) as url,
        browser.new_context(viewport={"width": 1280, "height": 1100}) as context,
    ):
        context.set_default_timeout(TIMEOUT_MS)
        context.grant_permissions(["clipboard-read", "clipboard-write"])
        page = context.new_page()
        page.goto(url.format("plot.ipynb"))
        page.get_by_text("| Idle").wait_for()
        page.locator(".jp-Cell .cm-content").click()
        page.keyboard.press("Control+Enter")
        frame = page.frame_locator(".jp-OutputArea iframe")
        frame.locator("body[data-ready]").wait_for()
        assert frame.locator("#count").inner_text() == "81 samples"

        path = download_file(page, frame.get_by_role("button", name="Save as PNG"))
        pixels = pyplot.imread(path, format="png")
        plot_width = 2 * int(frame.locator("#plot").bounding_box()["width"])
        for region in np.split(pixels, [plot_width], axis=1):  # the plot, then its legend
            assert "#2ca02c" in map(to_hex, np.unique(region[::3, ::3].reshape(-1, 4), axis=0))

        select_first_column(page, frame)
        path = download_file(page, frame.locator("#download"))
        assert pd.read_csv(path)["id"].tolist() == [0, 1, 2, 3]
        frame.locator("#copy").click()
        expect(frame.locator("#copy")).to_have_text("Copied")
        assert page.evaluate("navigator.clipboard.readText()") == "0\n1\n2\n3"
