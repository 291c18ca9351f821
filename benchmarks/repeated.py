"""Data sets of any size with real features, without hours of extraction: one clip, repeated."""

import shutil

from benchmarks.common import I3D_WEIGHTS, WORK, longact
from benchmarks.footage import long_videos
from stores.creation import open_writer
from stores.manifest import read_clips
from stores.store import FeatureStore
from tests.support.videos import draw_video

CLASSES = 10


def repeated_clip(count):
    """The manifest of a folder of the same name, which also has a store beside it."""
    video, one = long_videos(1, 0.5) / "000.mp4", WORK / "one.zarr"
    longact("extract", video.parent, one, "--weights", I3D_WEIGHTS, "--segments=64")
    shutil.rmtree(WORK / f"repeated-{count}", ignore_errors=True)
    folder = WORK / f"repeated-{count}/videos"
    stand_in_videos(folder, count)
    manifest, store = folder.with_suffix(".csv"), folder.with_suffix(".zarr")
    longact("manifest", folder, manifest)
    fill_with_copies(store, manifest, one)
    return manifest


def stand_in_videos(folder, count):
    """Small videos of the real clip's length, in a sub-folder for each class."""
    content = draw_video(WORK / "stand-in.mp4", 30, fps=1).read_bytes()
    paths = [folder / f"class{number % CLASSES}/{number}.mp4" for number in range(count)]
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        # An empty MP4 box that holds a number, so that no two count as copies.
        path.write_bytes(content + b"\0\0\0\x10free" + number.to_bytes(8))
    return paths


def fill_with_copies(store, manifest, original):
    """Finish every clip as a copy of the first row of the store `original`."""
    source = FeatureStore(original)
    with open_writer(store, source.spec, source.row_shape[1:]) as writer:
        slots = writer.plan(read_clips(manifest)).todo
        for key in ("features/c.{}.0.0.0.0", "times/c.{}.0"):
            for slot in slots:
                shutil.copyfile(original / key.format(0), store / key.format(slot.row))
        writer.mark_done(dict.fromkeys(slots))
