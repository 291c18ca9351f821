import base64
import os
import re
import shutil
from xml.etree import ElementTree

import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from extract.job import extract
from extract.settings import FeatureSettings
from heads.training import train
from stores.tables import read_table, write_table
from tests.support.features import make_routines
from tests.support.plugin import tiny_backbone
from tests.support.videos import draw_video, moving_pictures

NAMES = ['<img src=x onerror="alert(1)">', r"$5 & $\frac{", "=切る"]


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.setattr("extract.settings.load_backbone", tiny_backbone)
    rows = [
        (
            draw_video(tmp_path / f"videos/<b>{n}.mp4", seed=n),
            NAMES[n % 3],
            ("open", "close")[n % 2],
        )
        for n in range(18)
    ]
    write_table(tmp_path / "labels.csv", ["video", "label"], [row[:2] for row in rows])
    write_table(tmp_path / "actions.csv", ["video", "noun", "verb"], rows)
    extract(tmp_path / "labels.csv", store := tmp_path / "s.zarr", FeatureSettings(segments=12))
    return [
        train(
            tmp_path / "labels.csv",
            store,
            tmp_path / "<i>graph",
            settings={"epochs": 3, "nodes": 12},
        ).folder,
        train(
            tmp_path / "actions.csv",
            store,
            tmp_path / "states",
            head="states",
            settings={"epochs": 2},
        ).folder,
    ]


def figures_of(page):
    """The text in each figure, by its file's name."""
    files = sorted(page.with_name(f"{page.stem}-figures").iterdir())
    embedded = {base64.b64decode(data) for data in re.findall('base64,([^"]+)', page.read_text())}
    assert embedded == {file.read_bytes() for file in files}
    return {file.stem: "".join(ElementTree.parse(file).getroot().itertext()) for file in files}


def test_the_page_works_offline_and_names_stay_text(runs, tmp_path, longact):
    longact("report", *runs, "--out", out := tmp_path / "report.html")
    figures = figures_of(out)
    assert set(figures) == {
        "comparison",
        *(f"run1-{name}" for name in ("learning", "label-classes", "label-confusion", "mistakes")),
        *("run1-label-thresholds", "run2-verb-thresholds", "run2-noun-thresholds"),
        *(f"run1-{name}" for name in ("nodes", "graphs", "node-frames", "timeline")),
        *(f"run2-{part}-{name}" for part in ("verb", "noun") for name in ("classes", "confusion")),
        *(
            f"run2-{n}"
            for n in ("learning", "state-curves", "transitions", "activation-maps", "mistakes")
        ),
    }
    assert all(name[:12] in figures["run1-label-confusion"] for name in NAMES)
    assert "have moved" not in out.read_text()
    assert re.findall("<h3>(.*)</h3>", out.read_text())[:3] == [
        "Confusions by label",
        "Worst mistakes",
        "Precision against recall by label",
    ]

    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    events = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
        for event in ("request", "requestfailed", "console", "pageerror", "dialog"):
            page.on(
                event,
                lambda found, event=event: events.append((event, getattr(found, "url", found))),
            )
        page.goto(out.as_uri())
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert page.locator("h2").first.inner_text() == str(runs[0])
    assert events == [("request", out.as_uri())]
    assert len(widths) == len(figures) and min(widths) > 100


def test_a_cross_validation_is_reported_whole(tmp_path, longact):
    sweep = "sweep", *make_routines(tmp_path, 4), tmp_path / "sweep", "--head=pooling"
    longact(*sweep, "--folds=4", "--seeds=1", "--set=epochs=1")
    longact("report", tmp_path / "sweep", "--out", out := tmp_path / "report.html")
    tables = tmp_path.glob("sweep/pooling/*/evaluations/test/predictions.csv")
    rows = [row for table in tables for row in read_table(table, ["label"]).rows]
    wrong = sum(row["label"] != row["predicted_label"] for row in rows)
    page = out.read_text()
    assert "16 test clips in 4 folds" in page and f"{wrong} mistakes in 16 clips" in page
    assert f">accuracy <b>{1 - wrong / 16:.1%}</b>" in page and "± 0.0" not in page


def test_folders_of_frames_get_their_thumbnails(here, longact):
    for seed in range(8):
        (folder := here / "videos" / "ab"[seed % 2] / str(seed)).mkdir(parents=True)
        for number, picture in enumerate(moving_pictures(10, seed)):
            Image.fromarray(picture).save(folder / f"{number}.png")
    longact("extract", "videos", "s.zarr")
    longact("train", "videos", "s.zarr", "run", "--head=pooling", "--set=epochs=1")
    longact("report", "run")
    assert "have moved" not in (here / "report.html").read_text()


def test_it_still_renders_without_the_videos_and_without_the_store(runs, tmp_path, longact):
    shutil.rmtree(tmp_path / "videos")
    longact("report", *runs, "--out", out := tmp_path / "moved.html")
    assert len(figures_of(out)) == 21 and "have moved" in out.read_text()
    shutil.rmtree(tmp_path / "s.zarr")
    longact("report", *runs, "--out", out := tmp_path / "bare.html")
    assert set(figures_of(out)) == {"run1-learning", "run1-nodes", "run2-learning"}
    assert "its store is no longer at" in out.read_text()
