"""Tests of the HTML report in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import bench
from bench.results.results import write_results
from tests.factories import create_results


@pytest.fixture(scope="module")
def browser():
    chromium_path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if chromium_path is None:
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_path, args=["--disable-quic"])


@pytest.fixture
def open_report(browser):
    page, unexpected_events = browser.new_page(offline=True), []
    page.on("console", lambda message: unexpected_events.append(message.text))
    page.on("pageerror", lambda error: unexpected_events.append(str(error)))
    page.on(
        "request",
        lambda request: (
            request.url.startswith(("file:", "data:")) or unexpected_events.append(request.url)
        ),
    )

    def open_report(report_directory, name="leaderboard.html"):
        page.goto((report_directory / name).as_uri())
        return page

    yield open_report
    page.close()
    assert unexpected_events == []


def test_page_sorts_filters_and_expands_rows(open_report, tmp_path):
    fields_by_row_id = {
        "cnn-int8": {"misclassified": range(10), "params": 900},
        "dw-int8": {"misclassified": range(20), "params": 10_000},
        "dw-float32": {"misclassified": range(30), "params": 80},
        "unfinished": {"status": "pending"},
    }
    write_results(create_results(fields_by_row_id), tmp_path)
    bench.report(tmp_path)
    shutil.rmtree(tmp_path / "charts")
    page = open_report(tmp_path)
    row_id_cells = page.locator(".leaderboard tbody tr:visible td:nth-child(2)")
    expect(row_id_cells).to_have_text(list(fields_by_row_id))

    params_header = page.locator(".leaderboard").get_by_role("button", name="Params")
    params_header.click()
    expect(row_id_cells).to_have_text(["dw-float32", "cnn-int8", "dw-int8", "unfinished"])
    params_header.click()
    expect(row_id_cells).to_have_text(["dw-int8", "cnn-int8", "dw-float32", "unfinished"])

    page.get_by_label("Filter the rows").fill("DW int8")
    expect(row_id_cells).to_have_text(["dw-int8"])

    page.get_by_role("link", name="dw-int8").click()
    expect(page.locator("details[open] summary")).to_have_text("2. dw-int8: 95.0%")
    expect(page.locator("details[open]").get_by_alt_text("Confusion matrix")).to_be_visible()
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")

    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_page_embeds_misclassified_audio_only_with_audio_option(open_report, tmp_path):
    from tests.audio_factories import generate_waveform, write_audio_file

    results = create_results(
        {"dw": {"misclassified": [0]}}, 4, matrix={"dataset": [{"path": "sounds"}]}
    )
    results.rows[0].dataset = "path=sounds"
    for clip_name in results.predictions["dw"]["clip"]:
        write_audio_file(tmp_path / "sounds" / clip_name, generate_waveform(0))
    write_results(results, tmp_path)
    bench.report(tmp_path)
    assert "data:audio" not in (tmp_path / "leaderboard.html").read_text()

    bench.report(tmp_path, audio=True, audio_from=tmp_path)
    page = open_report(tmp_path)
    page.get_by_role("link", name="dw").click()
    page.get_by_role("button", name="train/0.wav").click()
    page.wait_for_function("() => player.duration > 0.9")


def test_night_report_opens_a_night_plays_its_loudest_event_and_fits_a_phone(open_report, tmp_path):
    from tests.audio_factories import write_audio_file
    from tests.tone_detector import generate_recording, write_tone_detector

    waveform = generate_recording(8, [(2, 6, "train", 0.1)])
    paths = [write_audio_file(tmp_path / f"202603{day}_2300.wav", waveform) for day in (14, 15)]
    model_path = write_tone_detector(tmp_path / "model.tflite")
    bench.detect(model_path, *paths, report=tmp_path / "night.html", audio=True)
    page = open_report(tmp_path, "night.html")
    page.get_by_role("link", name="Sun 15 Mar 2026").click()
    expect(page.get_by_alt_text("The events and the level in Sun 15 Mar 2026")).to_be_visible()
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    page.locator("details[open]").get_by_role("button", name="23:00:01").click()
    page.wait_for_function("() => player.duration > 4")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
