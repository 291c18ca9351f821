"""A fault in longact or its libraries is reported as one, and not as many bad videos."""

import shutil

import numpy as np
import pytest
from PIL import Image

from extract.decoding import faults
from extract.job import extract
from extract.settings import FeatureSettings
from heads.training import train
from stores.clips import Clip
from stores.errors import LongactError
from stores.store import FeatureStore
from tests.support import plugin
from tests.support.videos import decode, draw_video, spec_for

VIDEOS = 40
CHANGED_LIBRARY = """
import av
real_open = av.open
def changed_open(path, **options):
    if {when}:
        raise {error}(f"open() no longer takes {{path}}")
    return real_open(path, **options)
av.open = changed_open
"""


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """Longer ones go first, so those named `odd` are the second to the ninth."""
    folder = tmp_path_factory.mktemp("videos")
    for n in range(VIDEOS):
        name, frames = ("odd", 60) if 0 < n < 9 else ("plain", 8 if n else 200)
        draw_video(folder / "ab"[n % 2] / f"{name}{n}.mp4", frames, seed=n)
    return folder


@pytest.fixture
def in_decoders(tmp_path, monkeypatch):
    """Has every decoder that starts from now on run some code first."""
    monkeypatch.syspath_prepend(plugin.install(tmp_path / "site"))
    monkeypatch.setattr(faults, "_shown_origins", set())
    return (tmp_path / "site/sitecustomize.py").write_text


@pytest.mark.parametrize("options", [[], ["--stride=4"], ["--workers=2"]], ids=str)
def test_a_fault_in_every_video_is_shown_once_and_stops_the_job(
    videos, tmp_path, in_decoders, longact, capfd, options
):
    in_decoders(CHANGED_LIBRARY.format(when=True, error="TypeError"))
    command = ["extract", videos, tmp_path / "s.zarr", "--backbone=tiny", *options]
    errors = longact(*command, status=1).stderr + capfd.readouterr().err
    assert errors.count("Traceback") == 1 and "in changed_open" in errors
    assert "Error: stopped, because longact hit an internal error (TypeError: open() no" in errors
    assert "crashed" not in errors and f"{VIDEOS} failed" not in errors

    in_decoders("")
    assert f"{VIDEOS} extracted" in longact(*command).stderr


@pytest.mark.parametrize("error", ["KeyError", "EOFError"])
def test_a_fault_in_some_videos_costs_only_those(videos, tmp_path, in_decoders, longact, error):
    in_decoders(CHANGED_LIBRARY.format(when="'odd' in path", error=error))
    errors = longact("extract", videos, tmp_path / "s.zarr", "--backbone=tiny", status=1).stderr
    assert errors.count("Traceback") == 1 and f"{VIDEOS - 8} extracted" in errors
    failures = FeatureStore(tmp_path / "s.zarr").ledger.failures
    assert len(failures) == 8
    assert all(f"an internal error while decoding it ({error}" in f for f in failures.values())


@pytest.mark.parametrize("options", [[], ["--stride=4"]], ids=str)
def test_videos_that_met_a_fault_before_do_not_block_new_ones(
    videos, tmp_path, in_decoders, longact, options
):
    in_decoders(CHANGED_LIBRARY.format(when="'odd' in path", error="KeyError"))
    videos = shutil.copytree(videos, tmp_path / "videos")
    command = ["extract", videos, tmp_path / "s.zarr", "--backbone=tiny", *options]
    longact(*command, status=1)
    for n in range(3):
        draw_video(videos / f"a/new{n}.mp4", 8, seed=VIDEOS + n)
    assert f"3 extracted, {VIDEOS - 8} up to date, 8 failed" in longact(*command, status=1).stderr


def test_a_bad_video_among_the_first_does_not_hide_a_fault(videos, tmp_path, in_decoders, longact):
    in_decoders("import av.video.reformatter as scaling; scaling.VideoReformatter = None")
    videos = shutil.copytree(videos, tmp_path / "videos")
    (videos / "a/large.mp4").write_text("not a video\n" * 99999)
    errors = longact("extract", videos, tmp_path / "s.zarr", "--backbone=tiny", status=1).stderr
    assert "Error: stopped" in errors and "large.mp4" not in errors


def test_a_broken_picture_is_a_bad_video(tmp_path):
    picture = tmp_path / "1.png"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (256, 256, 3), "u1")).save(picture)
    shutil.copy(picture, tmp_path / "2.png")
    whole = picture.read_bytes()
    for kept in range(0, len(whole) - 999, 30_000):
        picture.write_bytes(whole[:kept].ljust(len(whole), b"\0"))
        (failure,) = decode([Clip("", tmp_path)], spec_for())[0].values()
        assert "1.png is damaged" in str(failure)


def test_a_library_that_cannot_be_imported_is_such_a_fault(videos, tmp_path, in_decoders):
    in_decoders("import sys; sys.modules['av'] = None")
    with pytest.raises(LongactError, match=r"stopped, .*\(ModuleNotFoundError: import of av"):
        extract(videos, tmp_path / "s.zarr", FeatureSettings(backbone="tiny"))


def test_predict_stops_likewise(videos, tmp_path, in_decoders, longact):
    extract(videos, tmp_path / "s.zarr", FeatureSettings(backbone="tiny"))
    train(videos, tmp_path / "s.zarr", tmp_path / "run", head="pooling", settings={"epochs": 1})
    in_decoders(CHANGED_LIBRARY.format(when=True, error="TypeError"))
    errors = longact("predict", tmp_path / "run", videos, status=1).stderr
    assert errors.count("Traceback") == 1 and "Error: stopped" in errors


def test_bad_videos_never_stop_the_job(tmp_path, in_decoders, longact):
    videos = draw_video(tmp_path / "videos/sound.mp4", 8).parent
    for n in range(8):
        (videos / f"{n}.mp4").write_text("Larger than the sound video, so it goes first.\n" * 9999)
    errors = longact("extract", videos, tmp_path / "s.zarr", "--backbone=tiny", status=1).stderr
    assert "1 extracted, 0 up to date, 8 failed" in errors and "fault" not in errors
