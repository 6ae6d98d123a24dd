"""The report, in headless Chromium."""

import csv
import json
import os
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import actspan
from actspan.evaluation.detection_files import write_detections
from actspan.evaluation.detections import Detections
from actspan.temporal.segments import Segments
from tests.filming import film, steady
from tests.making import run

NAMES = [
    "</script><script>window.ran=1</script>",
    "<img src=x onerror='window.ran=1'>",
    "=1+1",
    "../x",
    "a.b c",
]


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Chromium is not installed")
    quiet = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as driver, driver.chromium.launch(executable_path=chromium, args=quiet) as browser:
        page, faults = browser.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.on(
            "request",
            lambda request: request.url.startswith(("file:", "data:")) or faults.append(request.url),
        )
        yield page
        assert faults == []


def write_case(folder, truth, results):
    database = {
        video: {
            "duration": 12,
            "annotations": [{"label": label, "segment": span} for label, *span in actions],
        }
        for video, actions in truth.items()
    }
    found = {
        video: [{"label": label, "segment": [start, end], "score": score} for label, start, end, score in own]
        for video, own in results.items()
    }
    (folder / "truth.json").write_text(json.dumps({"database": database}))
    (folder / "found.json").write_text(json.dumps({"results": found}))
    return folder / "found.json", folder / "truth.json"


def test_the_slider_reorders_the_videos_and_a_click_plays_that_moment(page, tmp_path):
    found, truth = write_case(
        tmp_path,
        {"calm": [("run", 1, 3)], "a #1 ?": [("run", 2, 4), ("jump", 7, 9)]},
        {
            "calm": [("run", 1, 3, 0.9), *[("run", 5, 6, 0.1 + step / 100) for step in range(3)]],
            "a #1 ?": [("run", 2, 4, 0.8)],
        },
    )
    film(tmp_path / "my videos/a #1 ?.mp4", steady(12, 5), lambda seconds: 20 * seconds)
    out = tmp_path / "pages/report.html"
    assert (
        "mAP 50.00"
        in run("report", found, "--truth", truth, "--videos", tmp_path / "my videos", "--out", out).stdout
    )
    page.goto(out.as_uri())
    expect(page.locator("#classes button")).to_have_text(["all classes", "jump", "run"])
    expect(page.locator("#counts")).to_have_text("2 detections, precision 100.0%, recall 66.7%")
    expect(page.locator("h3").first).to_have_text("a #1 ?12.0 s, 1 missed, 0 false")

    page.locator("#slider").fill("0")
    expect(page.locator("#threshold")).to_have_text("0.100")
    expect(page.locator("#counts")).to_have_text("5 detections, precision 40.0%, recall 66.7%")
    expect(page.locator("h3").first).to_contain_text("calm")
    expect(page.locator("#timelines .kind-1")).to_have_count(3)

    page.locator("#timelines .missed").click()
    page.wait_for_function("() => document.querySelector('video').currentTime > 7")
    starts = page.eval_on_selector("video", "own => Array.from(own.played, (_, i) => own.played.start(i))")
    assert starts[-1] == pytest.approx(7, abs=0.01)
    page.locator("#classes button", has_text="jump").click()
    assert page.locator("polyline").first.get_attribute("points").startswith("0,200 ")


def test_names_stay_text(page, tmp_path):
    truth = {name: [(name, 1, 2)] for name in NAMES}
    found, truth = write_case(
        tmp_path, truth, {name: [(name, 1, 2, 0.5), (NAMES[1] + "!", 1, 2, 0.1)] for name in NAMES}
    )
    actspan.report(found, truth, tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    assert sorted(page.locator("#classes button").all_text_contents()[1:]) == sorted(NAMES)
    assert sorted(page.locator(".lane span").all_text_contents()) == sorted(NAMES)
    assert (page.evaluate("window.ran"), page.locator("img").count(), page.locator("script").count()) == (
        None,
        0,
        2,
    )


def test_names_stay_text_in_csv_and_webvtt(tmp_path):
    names = [*NAMES, "a --> b\n\nc", "@x", "-1"]
    found = Detections(names, {"=cmd": Segments.of([[n, n + 1] for n in range(8)], range(8))})
    write_detections(found, tmp_path / "d.csv")
    with (tmp_path / "d.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["label"].removeprefix("'") for row in rows] == names
    assert not any(cell.startswith(("=", "@", "-", "+")) for row in rows for cell in row.values())
    write_detections(found, tmp_path / "d.vtt")
    text = (tmp_path / "d.vtt").read_text()
    assert ("<" in text, text.count("-->"), text.count("\n\n")) == (False, 8, 8)
    assert "00:00:02.000 --> 00:00:03.000\n=1+1 (1.00)" in text


def test_five_thousand_videos_make_a_small_page(page, tmp_path):
    random, classes = np.random.default_rng(0), [f"class {number}" for number in range(200)]
    _, truth = write_case(tmp_path, {f"v{n}": [(classes[n % 200], 2, 8)] for n in range(5000)}, {})
    videos = {
        f"v{n}": Segments.of(np.sort(random.uniform(0, 12, (100, 2))), [n % 200] * 100, random.random(100))
        for n in range(5000)
    }
    actspan.report(Detections(classes, videos), truth, tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size < 4 << 20
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("#page")).to_have_text("1 of 250")
    expect(page.locator("article")).to_have_count(20)
    page.locator("#filter").fill("v4999")
    expect(page.locator("article")).to_have_count(1)
