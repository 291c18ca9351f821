"""A clip is its content, whatever it is called."""

import hashlib
import json
import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import zarr
from PIL import Image

from heads.evaluation import evaluate
from heads.run import Run
from stores.store import FeatureStore
from stores.tables import write_table
from tests.support.features import make_routines
from tests.support.raw_videos import write_raw_video
from tests.support.videos import draw_video, moving_pictures

QUICK = ["--head=pooling", "--set=epochs=2"]


def draw_classes(folder, first_seed=0):
    for n in range(10):
        draw_video(Path(folder, ("coffee", "tea")[n % 2], f"{n // 2}.mp4"), 10, first_seed + n)


def test_a_brief_event_is_a_change_even_under_the_old_size_and_time(here, longact):
    video = write_raw_video(Path("videos/a.y4m"), 0)
    time.sleep(0.1)  # so that its hash is remembered
    longact("extract", "videos", "s.zarr")
    before = video.stat()
    write_raw_video(video, 0, event_frame=7)
    os.utime(video, ns=(before.st_atime_ns, before.st_mtime_ns))
    time.sleep(0.1)
    assert "1 extracted" in longact("extract", "videos", "s.zarr").stderr
    wanted = hashlib.sha256(video.read_bytes()).hexdigest()
    assert zarr.open_array("s.zarr/fingerprints")[:].tolist() == [wanted]


def test_every_frame_of_a_folder_counts(here, longact):
    Path("frames").mkdir()
    for number, picture in enumerate(moving_pictures(40)):
        Image.fromarray(picture).save(f"frames/{number}.png")
    longact("extract", "frames", "s.zarr")
    shutil.copy("frames/30.png", "frames/1.png")
    assert "1 extracted" in longact("extract", "frames", "s.zarr").stderr


def test_a_rerun_reads_no_video_and_works_without_its_cache(here, longact, monkeypatch):
    draw_classes("videos")
    time.sleep(0.1)
    longact("extract", "videos", "s.zarr")
    opened, real_open = [], Path.open
    monkeypatch.setattr(Path, "open", lambda p, *a, **k: opened.append(p) or real_open(p, *a, **k))
    assert "10 up to date" in longact("extract", "videos", "s.zarr").stderr
    assert not [path for path in opened if path.suffix == ".mp4"]
    monkeypatch.setenv("XDG_CACHE_HOME", str(here / "videos/tea/0.mp4"))
    assert "10 up to date" in longact("extract", "videos", "s.zarr").stderr
    assert len([path for path in opened if path.suffix == ".mp4"]) == 10


def test_a_run_refuses_other_videos_under_its_names(here, longact):
    draw_classes("day1"), draw_classes("day2", 100)
    longact("extract", "day1", "s.zarr")
    longact("train", "day1", "s.zarr", "run", *QUICK)
    Path("day1").rename("archive")
    assert "Replacing 10 finished rows" in longact("extract", "day2", "s.zarr").stderr
    for command in (["evaluate"], ["evaluate", "--skip-missing"], ["report"]):
        assert "have changed since run was trained" in longact(*command, "run", status=1).stderr
    assert not Path("report.html").exists()
    Path("day2").rename("day1")
    assert "clips_used_in_training" not in evaluate("run", manifest="day1").metrics
    longact("extract", "archive", "again.zarr")
    assert evaluate("run", store="again.zarr").metrics["clips"] == 2
    assert (
        evaluate("run", manifest="archive", store="again.zarr").metrics["clips_used_in_training"]
        == 8
    )


def test_from_a_folder_to_a_manifest(here, longact):
    draw_classes("videos")
    longact("extract", "videos", "s.zarr")
    longact("train", "videos", "s.zarr", "first", *QUICK)
    before = evaluate("first").scores["label"]
    rows = [(video, video.parent.name) for video in Path("videos").glob("*/*")]
    write_table(Path("m.csv"), ["video", "label"], rows)
    longact("train", "m.csv", "s.zarr", "second", *QUICK)
    assert "0 extracted, 10 up to date" in longact("extract", "m.csv", "s.zarr").stderr
    assert json.loads(longact("info", "s.zarr", "--json").stdout)["shape"][0] == 10
    longact("export", "s.zarr", "npy")
    assert len(list(Path("npy").glob("*.npy"))) == 10
    shutil.rmtree("videos")
    np.testing.assert_array_equal(evaluate("first").scores["label"], before)


def test_prune_keeps_what_any_source_lists_under_any_name(here, longact):
    draw_classes("videos")
    longact("extract", "videos", "s.zarr")
    Path("m.csv").write_text("id,video\nrenamed,videos/coffee/0.mp4")
    command = ["prune", "videos/tea", "m.csv", "s.zarr"]
    gone = [f"coffee/{n}.mp4" for n in range(1, 5)]
    assert longact(*command, "--dry-run").stdout.split() == gone
    assert len(FeatureStore("s.zarr").ids) == 10
    assert longact(*command).stdout.split() == gone
    assert len(FeatureStore("s.zarr").ids) == len(list(Path("s.zarr/features").glob("c.*"))) == 6
    longact("verify", "s.zarr")
    Path("m.csv").write_text("video\nvideos/tea/0.mp4\nunmounted/a.mp4")
    assert "nothing is removed" in longact("prune", "m.csv", "s.zarr", status=1).stderr


@pytest.mark.parametrize(
    ("name", "count"), [("tea/1.mp4", 1), ("videos/tea/1.mp4", 1), ("videos/tea", 5)]
)
def test_named_clips_are_extracted_again(here, longact, name, count):
    draw_classes("videos")
    longact("extract", "videos", "s.zarr")
    wanted = FeatureStore("s.zarr").features("tea/1.mp4")
    zarr.open_array("s.zarr/features")[:] = 0
    assert f"{count} extracted" in longact("extract", "videos", "s.zarr", "--redo", name).stderr
    np.testing.assert_array_equal(FeatureStore("s.zarr").features("tea/1.mp4"), wanted)
    assert "'tee'" in longact("extract", "videos", "s.zarr", "--redo=tee", status=2).stderr


@pytest.mark.parametrize("copy", [shutil.copy, os.link, os.symlink])
def test_copies_stay_on_one_side(here, longact, copy):
    draw_classes("videos")
    for video in list(here.glob("videos/*/*")):
        copy(video, video.with_stem(f"{video.stem} (1)"))
    longact("extract", "videos", "s.zarr")
    longact("train", "videos", "s.zarr", "run", *QUICK)
    longact("sweep", "videos", "s.zarr", "sweep", *QUICK, "--folds=3", "--seeds=1")
    for run in [Path("run"), *Path("sweep/pooling").glob("seed*")]:
        sides = {(e.clip.id.replace(" (1)", ""), e.split) for e in Run(run).manifest.entries}
        assert len(sides) == 10 and {split for _, split in sides} == {"train", "val", "test"}


@pytest.mark.parametrize(
    ("row", "message"),
    [("abcd,test", "is in train, and in test"), ("dcba,train", "is 'abcd', and 'dcba'")],
)
def test_a_copy_across_the_users_splits_or_classes_is_refused(here, longact, row, message):
    make_routines(here, per_class=2)
    shutil.copy("abcd0.mp4", "copy.mp4")
    rows = "".join(f"{video.name},{video.name[:4]},train\n" for video in here.glob("*[01].mp4"))
    Path("m.csv").write_text(f"video,label,split\n{rows}copy.mp4,{row}")
    errors = longact("train", "m.csv", "features.zarr", "run", status=1).stderr
    assert message in errors and "its copy" in errors


def test_a_lone_slip_is_refused_unless_it_is_listed_and_classes_are_counted(here, longact):
    make_routines(here, per_class=4)
    videos = sorted(video.name for video in here.glob("*.mp4"))

    def train(lone, status):
        labels = ["wave2"] * 8 + ["bend"] * 7 + [lone]
        write_table(Path("m.csv"), ["video", "label"], zip(videos, labels, strict=True))
        return longact("train", "m.csv", "features.zarr", "run", *QUICK, "--replace", status=status)

    for slip in ("wav2", "wvae2", "wave 2", "wabe2"):
        assert f"line 17: is '{slip}' (1 of the clips) meant to be 'wave2'" in train(slip, 1).stderr
    counts = [line.split() for line in train("wave1", 0).stderr.splitlines()[:4]]
    assert counts == [
        ["class", "train", "val", "test"],
        ["bend", "5", "1", "1"],
        ["wave1", "1", "0", "0"],
        ["wave2", "5", "1", "2"],
    ]
    Path("m.classes.csv").write_text("name\nwave2\nwav2\nWave2\nbend")
    train("wav2", 0), train("Wave2", 0)
