"""The sampling that `extract` chooses: for short clips, for whole videos and for timelines."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from extract import short_clips
from extract.settings import FeatureSettings
from stores.clips import Clip
from stores.store import FeatureStore
from tests.support.plugin import tiny_backbone
from tests.support.videos import draw_video


@pytest.fixture(autouse=True)
def sampled_like_i3d(here, monkeypatch):
    def load(request):
        return replace(tiny_backbone(request), segments=64, burst_frames=8, short_burst_frames=32)

    monkeypatch.setattr("extract.settings.load_backbone", load)


def sampling(store="s.zarr"):
    spec = FeatureStore(store).spec
    return spec.segments, spec.burst_frames


def draw(*lengths, folder="videos/a"):
    for seed, frames in enumerate(lengths):
        draw_video(Path(folder, f"{seed}.mp4"), frames, seed)


def test_new_footage_can_be_sampled_like_another_store(longact):
    draw(70, folder="long")
    draw(34, folder="short")
    longact("extract", "long", "s.zarr", "--grid=1")
    longact("extract", "short", "own.zarr")
    longact("extract", "short", "alike.zarr", "--like=s.zarr")
    assert sampling("own.zarr") != sampling()
    assert FeatureStore("alike.zarr").spec == FeatureStore("s.zarr").spec


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """Long enough that only its header is read: 1,300 frames."""
    return draw_video(tmp_path_factory.mktemp("long") / "recording.mp4", 1300, fps=10)


@pytest.mark.parametrize(
    ("lengths", "wanted"),
    [
        ([10, 12], (1, 32)),
        ([15, 33, 40], (1, 32)),
        ([60, 64], (3, 32)),
        ([180], (10, 32)),
        ([900], (16, 32)),
        ([30] * 7 + [1200] * 3, (16, 32)),
        ([30] * 19 + [1200], (1, 32)),
        ([30, 1200, 1200], (64, 8)),
    ],
)
def test_sampling_follows_the_clips_lengths(recording, lengths, wanted):
    backbone, spec = FeatureSettings().load()
    clips = [Clip(str(n), recording, 1, 1 + frames / 10) for n, frames in enumerate(lengths)]
    chosen = short_clips.suit_clips(spec, backbone, clips)
    assert (chosen.segments, chosen.burst_frames) == wanted


def test_only_a_sample_of_many_clips_is_probed(monkeypatch):
    probed = []
    monkeypatch.setattr(short_clips, "rough_footage", probed.append)
    backbone, spec = FeatureSettings().load()
    clips = [Clip(str(n), Path(f"{n}.mp4")) for n in range(10_000)]
    for listed in (clips, clips[::-1]):
        short_clips.suit_clips(spec, backbone, listed)
    assert len(probed[0]) == 100 and probed[0] == probed[1]


def test_the_choice_is_said_once_and_then_reused(longact):
    draw(30, 36, 40), draw(31, 35, 39, folder="videos/b")
    Path("videos/a/broken.mp4").write_text("not a video")
    assert "1 burst of 32 frames" in longact("extract", "videos", "s.zarr", status=1).stderr
    Path("videos/a/broken.mp4").unlink()
    draw(50, folder="more/a")
    assert "burst" not in longact("extract", "more", "s.zarr").stderr
    assert sampling() == (1, 32)
    longact("extract", "videos", "s.zarr")
    longact("train", "videos", "s.zarr", "run", "--set=epochs=2")
    assert json.loads(longact("predict", "run", "more/a/0.mp4", "--json").stdout)[0]["label"]
    draw(200, folder="longer/b")
    assert "misses much of these longer ones" in longact("extract", "longer", "s.zarr").stderr


@pytest.mark.parametrize(
    ("option", "wanted"), [("--segments=3", (3, 8)), ("--burst=16", (64, 16)), ("--fps=9", (64, 8))]
)
def test_any_sampling_option_turns_the_choice_off(longact, option, wanted):
    draw(40)
    longact("extract", "videos", "s.zarr", option)
    assert sampling() == wanted


def test_replace_keeps_a_sampling_that_still_suits(longact):
    draw(40)
    longact("extract", "videos", "s.zarr", "--replace")
    draw(40, 60)
    assert "1 extracted, 1 up to date" in longact("extract", "videos", "s.zarr", "--replace").stderr
    draw(40, 60, 180)
    assert "3 extracted" in longact("extract", "videos", "s.zarr", "--replace").stderr
    assert sampling() == (10, 32)


def test_replace_keeps_the_papers_sampling_of_an_earlier_store(longact):
    draw(40)
    longact("extract", "videos", "s.zarr", "--segments=64")
    assert "0 extracted, 1 up to date" in longact("extract", "videos", "s.zarr", "--replace").stderr


def test_whole_takes_each_video_once_whatever_its_rows_are(longact):
    draw(50, 60, folder="videos")
    Path("spans.csv").write_text(
        "id,video,start,stop,label\n"
        "a,videos/0.mp4,0.2,1,sit\nb,videos/0.mp4,0.5,1.5,talk\nc,./videos/0.mp4,1,1,clap\n"
        "d,videos/1.mp4,1,,sit\n"
    )
    longact("extract", "spans.csv", "s.zarr", "--whole", "--stride=10")
    store = FeatureStore("s.zarr")
    assert sorted(store.ids) == ["videos/0.mp4", "videos/1.mp4"]
    np.testing.assert_allclose(store.times("videos/0.mp4"), np.arange(0, 43, 10) / 25)
    assert "0 extracted, 2 up to date" in longact("extract", "videos", "s.zarr").stderr


def test_a_timeline_has_the_same_steps_at_any_frame_rate(longact):
    for fps in (15, 25, 60):
        draw_video(Path(f"{fps}.mp4"), 4 * fps, fps=fps)
    Path("spans.csv").write_text("video,start,stop\n15.mp4,1,2\n25.mp4,1,2\n60.mp4,1,1\n")
    longact("extract", "spans.csv", "s.zarr", "--timeline")
    store = FeatureStore("s.zarr")
    for id_ in ("15.mp4", "25.mp4", "60.mp4"):
        np.testing.assert_allclose(store.times(id_), np.arange(10) / 3, atol=1 / 15)
        assert store.features(id_).shape == (10, 1, 1, 40)
    assert "3 up to date" in longact("extract", "spans.csv", "s.zarr", "--timeline").stderr
