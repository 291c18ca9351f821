"""The timeline page, used in Chromium as a person would use it."""

import json
import os
import re
import shutil
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from heads.run import Run
from heads.timeline.metrics import Comparison, Scoreboard
from pipeline.report.timelines import write_timeline_page
from pipeline.report.timelines.prediction_files import source_from_file
from pipeline.report.timelines.sources import Recording, Source
from pipeline.report.timelines.stretches import disagreements, doubts
from stores.clips import Clip
from stores.event_files import events_as_csv, timelines_as_json
from stores.events import Event
from stores.tables import write_table
from tests.support.numbered import number_in, numbered_picture, whole_pictures, write_numbered
from tests.support.timelines import COLUMNS, QUICK_OPTIONS, film, noisy_timeline, timeline_of
from tests.support.videos import decode

CLASSES = ["walk", "run", "fall"]
PREDICTED = [(2, 6, "walk", 0.95), (6, 10, "run", 0.6), (14, 15, "fall", 0.9), (20, 26, "walk", 1)]
TRUE = [Event(2, 10, "walk"), Event(20, 26, "walk"), Event(30, 33, "fall")]
MARKUP = ['<img src=x onerror="alert(1)">', "</script><script>alert(1)//", "{{ 7*7 }} 切る"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    with sync_playwright() as playwright:
        # The flag lets a test read the pixels of the video.
        flags = ["--allow-file-access-from-files"]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def visit(browser):
    """Open a page offline. It must ask only for local files, and show no error or dialog."""
    page, trouble = browser.new_page(offline=True), []
    page.on("request", lambda r: r.url.startswith("file:") or trouble.append(r.url))
    page.on("console", lambda message: message.type == "error" and trouble.append(message))
    for kind in ("pageerror", "dialog"):
        page.on(kind, lambda found: trouble.append(found))

    def open_page(path):
        page.goto(Path(path).absolute().as_uri())
        page.wait_for_selector(".ready")
        return page

    yield open_page
    page.close()
    assert not trouble


@pytest.fixture(scope="module")
def corridor(tmp_path_factory):
    """A page of two recordings. The first has 40 s of video, whose frames show their number."""
    folder = tmp_path_factory.mktemp("page")
    video = write_numbered(folder / "a corridor #1?.mp4", range(400), rate=10)
    hour = timeline_of(folder / "hour", CLASSES, 3600, [(1800, 1802, "fall", 0.9)])
    recordings = [
        Recording(timeline_of(video, CLASSES, 40, PREDICTED), TRUE),
        Recording(hour, [Event(1800, 1802, "fall")], no_video="Its features were imported."),
    ]
    write_timeline_page([Source("run", "", recordings)], folder / "pages/report.html")
    return folder / "pages/report.html"


def point_at(page, lane, share):
    box = page.locator(lane).bounding_box()
    return box["x"] + share * box["width"], box["y"] + box["height"] / 2


def picture_on_show(page, width=128, height=64):
    pixels = page.evaluate(
        """async ([width, height]) => {
          const video = document.querySelector("video");
          do await new Promise(requestAnimationFrame);
          while (!video.error && (video.seeking || video.readyState < 2));
          const context = new OffscreenCanvas(width, height).getContext("2d");
          context.drawImage(video, 0, 0, width, height);
          return context.getImageData(0, 0, width, height).data.join();
        }""",
        [width, height],
    )
    return np.array(pixels.split(","), np.uint8).reshape(height, width, 4)[..., :3]


def go_to(page, recording, seconds):
    """Follow a bookmark, and wait until the page is there."""
    page.evaluate(
        "place => location.hash = new URLSearchParams(place)",
        {"recording": recording, "time": seconds},
    )
    expect(page.locator("#name")).to_have_text(recording)
    expect(page.locator("#clock")).to_contain_text(f"{seconds % 60:05.2f} /")


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_text_contents()]


def painted(page, lane, seconds):
    """For each second, the colour in the lane's bottom half, or None where it is blank."""
    return page.locator(lane).evaluate(
        """(canvas, count) => Array.from({length: count}, (_, second) => {
          const [x, y] = [(second + 0.5) / count * canvas.width, 0.85 * canvas.height];
          const [r, g, b, alpha] = canvas.getContext("2d").getImageData(x, y, 1, 1).data;
          return alpha ? `rgb(${r}, ${g}, ${b})` : null;
        })""",
        seconds,
    )


def test_the_lanes_show_the_events_and_a_click_seeks(corridor, visit):
    page = visit(corridor)
    colours = page.locator("#legend .swatch").evaluate_all(
        "all => all.map(s => s.style.background)"
    )
    names = dict(zip(colours, "wrf", strict=True)) | {None: "."}
    lanes = {lane: painted(page, lane, 40) for lane in ("#truth", "#prediction")}
    assert ["".join(map(names.get, lane)) for lane in lanes.values()] == [
        "..wwwwwwww..........wwwwww....fff.......",
        "..wwwwrrrr....f.....wwwwww..............",
    ]
    page.mouse.click(*point_at(page, "#prediction", 7.25 / 40))
    assert number_in(picture_on_show(page)) == 72
    assert texts(page, "#lanes b") == ["walk", "run", "60% run"]
    expect(page.locator("#tip")).to_contain_text("run 60%, 0:06.0 to 0:10.0")
    assert not corridor.with_name("report-videos").exists()


def test_the_cursor_follows_playback(corridor, visit):
    page = visit(corridor)
    page.keyboard.type("+++")
    page.select_option("#speed", "4")
    page.click("#play")
    page.wait_for_function("() => document.querySelector('video').currentTime > 6")
    page.keyboard.press("Space")
    expect(page.locator("#play")).to_have_text("Play")
    seconds = page.locator("video").evaluate("video => video.currentTime")
    page.evaluate("() => new Promise(requestAnimationFrame)")
    # The first five seconds were on show, so the lanes have moved on to keep the cursor in view.
    view = re.findall(r"0:([\d.]+)", page.get_attribute("#axis", "aria-label"))
    start, stop = map(float, view)
    assert 0 < start <= seconds <= stop == pytest.approx(start + 5, abs=0.11)
    x, _ = point_at(page, "#axis", (seconds - start) / 5)
    assert page.locator("#cursor").bounding_box()["x"] == pytest.approx(x, abs=15)


def test_keys_step_between_events_of_all_classes_or_of_one(corridor, visit):
    page = visit(corridor)

    def frames_after(*keys):
        return [page.keyboard.press(key) or number_in(picture_on_show(page)) for key in keys]

    assert frames_after(*["ArrowRight"] * 6, "ArrowLeft") == [20, 60, 140, 200, 300, 300, 200]
    assert frames_after(".", ".", ",", "Shift+ArrowLeft") == [201, 202, 201, 191]
    page.click("#legend >> text=fall")
    assert frames_after("ArrowRight", "ArrowLeft") == [300, 140]
    assert frames_after("Escape", "ArrowLeft") == [140, 60]


def test_an_hour_zooms_to_seconds(corridor, visit):
    page, axis = visit(corridor), "#axis"
    page.keyboard.press("]")
    expect(page.locator("#no-video")).to_have_text("Its features were imported.")
    expect(page.locator(axis)).to_have_attribute("aria-label", "from 0:00.0 to 1:00:00.0")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("z")
    expect(page.locator(axis)).to_have_attribute("aria-label", "from 29:58.0 to 30:04.0")
    assert [bool(c) for c in painted(page, "#prediction", 6)] == [0, 0, 1, 1, 0, 0]
    page.mouse.move(*point_at(page, "#truth", 0.75))
    page.mouse.down()
    page.mouse.move(*point_at(page, "#truth", 0.25), steps=3)
    page.mouse.up()
    expect(page.locator(axis)).to_have_attribute("aria-label", "from 30:01.0 to 30:07.0")
    page.mouse.wheel(0, -200)
    expect(page.locator(axis)).to_have_attribute("aria-label", re.compile(r"30:01.\d to 30:04.\d"))
    page.wait_for_url("**time=1800.000")
    page.reload()
    expect(page.locator("#clock")).to_have_text("30:00.00 / 1:00:00")


def test_the_lists_lead_to_what_is_wrong_or_in_doubt(corridor, visit):
    page, headings = visit(corridor), "#stretches .name:first-child"
    assert texts(page, headings) == [
        "walk taken for run",
        "fall missed",
        "fall predicted, but not there",
    ]
    page.click("#recordings >> text=hour")
    page.click("#stretches >> text=missed")
    expect(page.locator("#name")).to_have_text("a corridor #1?.mp4")
    assert number_in(picture_on_show(page)) == 300
    page.keyboard.press("n")
    assert number_in(picture_on_show(page)) == 140
    page.click("text=Least certain")
    assert texts(page, headings) == ["run at 60%"]

    page.click("#classes >> text=fall")
    # One of the two falls was found, with one false alarm in 3640 s.
    assert texts(page, "#classes [aria-current=true] td") == [
        *("fall", "2", "2", "3.0 s", "50%", "50%", "1.0")
    ]
    page.locator("#plot .threshold").last.hover()
    assert texts(page, "#tip div") == ["threshold 0.99", "recall 0%", "0.0 false alarms an hour"]


def test_an_event_that_was_found_with_other_times_is_not_called_missed(tmp_path, visit):
    predicted = [(6, 12, "walk", 1), (20, 28, "run", 1), (29, 31, "run", 1)]
    truth = [Event(1, 16, "walk"), Event(23, 29.5, "run")]
    source = Source("run", "", [Recording(timeline_of("a", CLASSES, 40, predicted), truth)])
    write_timeline_page([source], tmp_path / "report.html", videos="none")
    assert texts(visit(tmp_path / "report.html"), "#stretches .name:first-child") == [
        "walk begins late",
        "walk ends early",
        "run begins early",
        "run ends late",
        "run is interrupted",
    ]


def test_names_stay_text(tmp_path, visit):
    video = write_numbered(tmp_path / os.fsdecode(b"<b>caf\xe9 %41'\".mp4"), range(50))
    events = [(n / 2, n / 2 + 0.5, name, 0.6) for n, name in enumerate(MARKUP)]
    recording = Recording(timeline_of(video, MARKUP, 2, events), [Event(0, 2, MARKUP[0])])
    source = Source(MARKUP[0], MARKUP[1], [recording], MARKUP)
    write_timeline_page([source], tmp_path / "report.html")
    page = visit(tmp_path / "report.html")
    assert texts(page, "#legend button") == texts(page, ".note") == MARKUP
    assert texts(page, "#name") == ["<b>caf\\xe9 %41'\".mp4"]
    page.mouse.click(*point_at(page, "#prediction", 0.35))
    expect(page.locator("#tip")).to_contain_text(MARKUP[1])
    assert number_in(picture_on_show(page)) == 17
    assert page.locator("img").count() == 0


def test_many_recordings_and_classes_can_be_searched_and_sorted(tmp_path, visit):
    classes = [f"class {n}" for n in range(60)]
    made = [noisy_timeline(f"take{n}", classes, 20, seed=n) for n in range(60)]
    source = Source("run", "", [Recording(*pair) for pair in made])
    write_timeline_page([source], tmp_path / "report.html", videos="none")
    page = visit(tmp_path / "report.html")
    boards = [Scoreboard([Comparison(*pair)], with_map=False).metrics() for pair in made]
    worst = np.argmin([board["accuracy"] for board in boards])
    page.select_option("#order", "worst first")
    assert texts(page, "#recordings .name")[0] == f"take{worst}"
    page.fill("#find-recording", "E42")
    page.click("#recordings button")
    expect(page.locator("#name")).to_have_text("take42")
    page.click("#classes >> text=recall")
    recalls = [int(t[:-1]) for t in texts(page, "#classes td:nth-child(6)") if "%" in t]
    whole = Scoreboard([Comparison(*pair) for pair in made], with_map=False).metrics()["classes"]
    expected = sorted(100 * found["recall"] for found in whole.values() if "recall" in found)
    assert recalls == pytest.approx(expected, abs=0.51)
    page.fill("#find-class", "class 5")
    assert page.locator("#classes tbody tr").count() == 11


def test_the_player_shows_the_frame_that_longact_has_at_that_time(tmp_path, visit):
    uneven = np.cumsum([0, *[1, 1, 5] * 12])
    written = {
        "plain.mp4": {"ticks": uneven},
        "turned.mov": {"ticks": uneven, "orientation": (90, False)},
        "plain.webm": {"ticks": uneven, "codec": "libvpx"},
        "late.mp4": {"ticks": 200 + uneven},
        "late.webm": {"ticks": 200 + uneven, "codec": "libvpx"},
        "unedited.mp4": {"ticks": uneven, "muxer_options": {"use_editlist": "0"}},
        "mirrored.mp4": {"ticks": uneven, "orientation": (90, True)},
        "large.ts": {"ticks": uneven, "size": (480, 960)},
    }
    videos = [write_numbered(tmp_path / name, **how) for name, how in written.items()]
    recordings = [Recording(timeline_of(video, CLASSES, 3, [])) for video in videos]
    write_timeline_page([Source("run", "", recordings)], tmp_path / "report.html")
    page, played = visit(tmp_path / "report.html"), {}
    for name in written:
        for frame in (0, 14, 33):
            go_to(page, name, uneven[frame] / 25)
            assert number_in(picture_on_show(page)) == frame, name
        played[name] = page.locator("video").evaluate("v => [v.getAttribute('src'), v.videoWidth]")
    assert [name for name in written if played[name][0] == name] == list(written)[:3]
    assert played["large.ts"][1] == 640


def test_camera_files_play_at_longacts_times(shared, tmp_path, visit):
    folder = shared / "data/camera"
    names = json.loads((folder / "expected.json").read_text())
    recordings = [Recording(timeline_of(folder / name, CLASSES, 0.5, [])) for name in names]
    write_timeline_page([Source("run", "", recordings)], tmp_path / "report.html")
    page = visit(tmp_path / "report.html")
    for name, expected in names.items():
        twin = Clip("", folder / (expected["twin"] or name))
        samples, pictures = decode([twin], whole_pictures(stride=1))
        frame = expected["frames"] - 3
        last = expected["last_frame_seconds"] or (frame + 2) / (25 if "mkv" in name else 30)
        times = samples[twin].times * last / samples[twin].times[frame + 2]
        go_to(page, name, round(times[frame] + 0.005, 2))
        shown = picture_on_show(page, 64, 64).astype(int)
        assert min(pictures, key=lambda n: np.abs(pictures[n] - shown).mean()) == frame, name
    go_to(page, "glitch.h264", 2.5)
    assert picture_on_show(page).max() < 10


def test_copies_are_used_again_and_only_stale_ones_are_removed(tmp_path):
    first, second = (write_numbered(tmp_path / f"{n}.mp4", range(5 + n)) for n in (1, 2))
    twin = Path(shutil.copy(first, tmp_path / "twin.mp4"))
    (folder := tmp_path / "report-videos").mkdir()
    (own := folder / f"{'0' * 20}.mp4").write_text("the user's own")

    def copies_for(*videos):
        recordings = [Recording(timeline_of(video, CLASSES, 1, [])) for video in videos]
        write_timeline_page([Source("run", "", recordings)], tmp_path / "report.html", "copy")
        return {(path, path.stat().st_mtime_ns) for path in folder.iterdir() if path != own}

    assert len(both := copies_for(first, second, twin)) == 2
    assert len(kept := copies_for(second)) == 1 and kept < both
    assert own.exists()


def test_a_video_that_is_missing_or_broken_is_named_and_the_rest_works(tmp_path, visit, caplog):
    (tmp_path / "broken.mp4").write_text("not a video")
    write_numbered(tmp_path / "moved.mp4", range(25))
    names = ["broken.mp4", "missing.avi", "moved.mp4"]
    recordings = [Recording(timeline_of(tmp_path / n, CLASSES, 40, PREDICTED)) for n in names]
    write_timeline_page([Source("run", "", recordings)], tmp_path / "report.html")
    assert "broken.mp4: not a video" in caplog.text and "missing.avi: no such file" in caplog.text
    page = visit(tmp_path / "report.html")
    expect(page.locator("#no-video")).to_contain_text("broken.mp4: not a video")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#predicted-now")).to_have_text("walk")


def test_disagreements_leave_out_what_cannot_be_scored_and_what_found_a_point():
    predicted = [(0, 4, "run", 1), (4, 10, "fall", 1), (12, 16, "fall", 1), (30, 40, "run", 1)]
    timeline = timeline_of("a", CLASSES, 40, predicted)
    timeline.scores[76:] = np.nan
    points = [Event(13, 13, "fall"), Event(20, 20, "fall")]
    truth = [Event(0, 10, "walk"), *points, Event(25, 35, "unannotated"), Event(39, 50, "walk")]
    assert [(d.start, d.stop, d.missed, d.extra) for d in disagreements(timeline, truth)] == [
        (0, 10, (0,), (1, 2)),
        (19.5, 20.5, (2,), ()),
        (35, 38, (), (1,)),
    ]


def test_disagreements_cover_just_the_time_that_accuracy_counts_as_wrong():
    timeline, truth = noisy_timeline("a", CLASSES, 600)
    truth += [Event(100, 130, "run"), Event(200, 260, "unannotated")]
    is_wrong = np.zeros(1200, bool)
    for stretch in disagreements(timeline, truth):
        is_wrong[round(2 * stretch.start) : round(2 * stretch.stop)] = True
    assert (
        0 < is_wrong.sum() / 2 == pytest.approx(540 - Comparison(timeline, truth).right_seconds())
    )


def test_doubts_are_weak_events_and_near_misses():
    timeline = timeline_of("a", CLASSES, 20, [(0, 4, "walk", 0.95), (4, 8, "run", 0.55)])
    timeline.scores[8:16, 0], timeline.scores[24:26, 2], timeline.scores[30:] = 0.45, 0.4, np.nan
    assert [(d.start, d.stop, CLASSES[d.label], d.score, d.weight) for d in doubts(timeline)] == [
        (4, 8, "run", 0.55, 1.8),
        (12, 13, "fall", 0.4, 0.4),
    ]


def write_spans(path, video, events):
    rows = [(video, event.start, event.stop, event.label) for event in events]
    write_table(path, COLUMNS, rows)


@pytest.mark.parametrize("form", [timelines_as_json, events_as_csv])
def test_a_saved_prediction_is_compared_with_the_truth(form, here, longact, visit):
    write_numbered(here / "a.mp4", range(40), rate=1)
    saved = here / "saved" / ("a.json" if form is timelines_as_json else "a.csv")
    saved.parent.mkdir()
    saved.write_text(form([timeline_of("a.mp4", CLASSES, 40, PREDICTED)]))
    write_spans(here / "spans.csv", "a.mp4", TRUE)
    longact("report", saved, "--truth", "spans.csv")
    page = visit("report.html")
    # Of 40 s, 4 are confused, 3 missed and 1 a false alarm. Two of 4 and 3 events match.
    assert texts(page, "#metrics dd")[::2] == ["80.0", "57.1", "57.1"]
    page.click("#stretches >> text=taken for")
    assert number_in(picture_on_show(page)) == 6
    expect(page.locator("#likeliest-now")).to_have_text("60% run")


@pytest.mark.parametrize("form", [timelines_as_json, events_as_csv])
@pytest.mark.parametrize("labels", list(permutations(["caf\xe9", "cafe\u0301"])))
def test_an_accent_matches_however_it_is_encoded(form, labels, tmp_path):
    saved = tmp_path / ("a.json" if form is timelines_as_json else "a.csv")
    saved.write_text(form([timeline_of("a", labels[:1], 9, [(1, 2, labels[0], 1)])]))
    write_spans(tmp_path / "spans.csv", "a", [Event(1, 2, labels[1])])
    (found,) = source_from_file(saved, tmp_path / "spans.csv").recordings
    assert [e.label for e in found.truth + found.timeline.events] == ["caf\xe9"] * 2


def test_switching_between_predictions_keeps_the_moment(here, longact, visit):
    (here / "a.json").write_text(timelines_as_json([timeline_of("a", CLASSES, 40, PREDICTED)]))
    write_spans(here / "by hand.csv", "a", TRUE)
    clips = [{"video": "a", "start": 5, "stop": 9, "label": "sit", "scores": {"sit": 0.7}}]
    (here / "clips.json").write_text(json.dumps(clips))
    longact("report", "a.json", "by hand.csv", "clips.json", "--videos=none")
    page = visit("report.html")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#predicted-now")).to_have_text("run")
    expect(page.locator("#truth")).to_be_hidden()
    page.select_option("#source", "by hand.csv")
    expect(page.locator("#predicted-now")).to_have_text("walk")
    expect(page.locator("#confidence")).to_be_hidden()
    page.select_option("#source", "clips.json")
    expect(page.locator("#likeliest-now")).to_have_text("70% sit")


def test_pictures_play_at_the_rate_that_they_were_predicted_at(here, longact, visit):
    (here / "frames").mkdir()
    for number in range(20):
        Image.fromarray(numbered_picture(number)).save(here / f"frames/{number}.png")
    timeline = replace(timeline_of("frames", CLASSES, 10, PREDICTED[:1]), fps=2)
    (here / "a.json").write_text(timelines_as_json([timeline]))
    longact("report", "a.json")
    page = visit("report.html")
    page.keyboard.press("ArrowRight")
    assert number_in(picture_on_show(page)) == 4
    write_spans(here / "a.csv", "frames", timeline.events)
    assert "add an 'fps' column" in longact("report", "a.csv", status=1).output


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.json", "{", [], "a.json: cannot be read as JSON"),
        ("a.json", "[]", [], "a.json: holds no events"),
        ("a.json", '{"accuracy": 1}', [], "a.json: cannot be read as the output of `predict"),
        ("a.json", '[{"edges": []}]', [], "a.json: is not the timelines"),
        ("a.csv", "video,start,stop\na,1,2", [], "a.csv: has no 'label' column"),
        ("a.csv", "video,label\nb,walk", ["--truth=spans.csv"], "has none of the videos of a.csv"),
        ("a.csv", "video,label\na,walk", ["--out=spans.csv"], "exists and is not a report"),
    ],
)
def test_a_file_that_cannot_be_shown_is_refused(here, longact, name, content, options, message):
    (here / name).write_text(content)
    write_spans(here / "spans.csv", "a", TRUE)
    assert message in longact("report", name, *options, status=1).output
    assert not (here / "report.html").exists()


def test_from_videos_to_the_pages_of_a_run_a_prediction_and_a_sweep(here, longact, visit):
    scenes = [("", 2), ("red", 3), ("", 2), ("green", 3)]
    rows = [row for n in range(4) for row in film(f"videos/take0{n}.mp4", scenes, n)]
    spans, quick = "spans.csv", [*QUICK_OPTIONS, "--set=epochs=1"]
    write_table(Path(spans), COLUMNS, rows)
    longact("extract", spans, "s.zarr", "--stride=4", "--whole")
    longact("train", spans, "s.zarr", "run", *quick)
    metrics = json.loads(longact("evaluate", "run", "--json").stdout)
    assert metrics["f1_10"] > 0
    (tested,) = Run("run").manifest.split("test")
    video = tested.clip.video
    (here / "new.json").write_text(longact("predict", "run", video, "--json").stdout)
    longact("report", "run", "new.json", "--truth", spans)
    page, keys = visit("report.html"), ("accuracy", "edit", "f1_10", "f1_25", "f1_50")
    for source in ("run", "new.json"):
        page.select_option("#source", source)
        expect(page.locator("#metrics dd")).to_have_text([f"{100 * metrics[k]:.1f}" for k in keys])
    go_to(page, video.name, round(tested.events[-1].start + 0.1, 2))
    expect(page.locator("#true-now")).to_have_text(tested.events[-1].label)
    assert page.get_attribute("video", "src") == f"videos/{video.name}"

    longact("sweep", spans, "s.zarr", "sweep", *quick, "--folds=2", "--seeds=1")
    longact("train", spans, "s.zarr", "clips", "--head=pooling", "--preset=plain", "--set=epochs=1")
    shutil.copy(here / "videos/take01.mp4", here / "videos/take00.mp4")
    longact("report", "sweep", "clips", "--out=sweep.html")
    assert "pooling" in (here / "sweep.html").read_text()
    page = visit("sweep-timelines.html")
    assert texts(page, "#recordings .name:first-child") == [f"take0{n}.mp4" for n in range(4)]
    expect(page.locator("#no-video")).to_contain_text("The video has changed")
