"""`train`, `evaluate` and `report` as whole processes. The data is made once and kept."""

import shutil
from functools import partial

import numpy as np
import zarr

from benchmarks.common import (
    I3D_WEIGHTS,
    VERSION_0_3,
    WORK,
    child_seconds,
    command_for,
    compare,
    longact,
    released,
    seconds,
)
from benchmarks.footage import long_videos
from benchmarks.repeated import CLASSES, stand_in_videos
from stores.clips import Clip
from stores.creation import open_writer
from stores.manifest import read_clips
from stores.sampled_fingerprints import sampled_fingerprints
from stores.tables import write_table
from tests.support.jobs import running
from tests.support.videos import spec_for

FOLDER = WORK.resolve() / "stage-two"
DISTINCT_CLIPS = 500
FEATURES_CHUNK, TIMES_CHUNK = "features/c.{}.0.0.0.0", "times/c.{}.0"
EPOCHS_OF_0_3 = 25
# How alike the classes are in the segments that they favour. With this, most clips can be told.
LIKENESS = 6


def i3d_clips(count):
    """A manifest and its store of 64x7x7x1024, in format 1, which both versions read."""
    folder = FOLDER / f"i3d-{count}"
    manifest, store = folder / "videos.csv", folder / "videos.zarr"
    if manifest.exists():
        return manifest, store
    shutil.rmtree(folder, ignore_errors=True)
    one, video = FOLDER / "one.zarr", long_videos(1, 0.5, height=288).resolve()
    released(VERSION_0_3)("extract", video, one, "--weights", I3D_WEIGHTS)
    group = zarr.open_group(shutil.copytree(one, store))
    for _, array in group.arrays():
        array.resize((count, *array.shape[1:]))
    videos = stand_in_videos(folder / "videos", count)
    rows = [(number, path, path.parent.name) for number, path in enumerate(videos)]
    write_table(draft := folder / "draft.csv", ["id", "video", "label"], rows)
    prints = sampled_fingerprints(read_clips(draft))
    group["ids"][:] = [clip.id for clip in prints]
    group["fingerprints"][:] = list(prints.values())
    group["done"][:] = True
    _repeat(one, 1, store, TIMES_CHUNK, count)
    if count == DISTINCT_CLIPS:
        _draw_features(group["features"])
    else:
        _repeat(i3d_clips(DISTINCT_CLIPS)[1], DISTINCT_CLIPS, store, FEATURES_CHUNK, count)
    return draft.rename(manifest), store


def _repeat(source, source_rows, store, chunk, count):
    for row in range(1, count):
        (store / chunk.format(row)).hardlink_to(source / chunk.format(row % source_rows))


def _draw_features(features):
    """Each clip is drawn from the real segments of the first, and each class favours some."""
    real, rng = features[0].astype(np.float32), np.random.default_rng(0)
    favour = rng.dirichlet(np.full(len(real), LIKENESS), CLASSES)
    for row in range(features.shape[0]):
        drawn = rng.choice(real, len(real), p=favour[row % CLASSES])
        features[row] = drawn * rng.lognormal(0, 0.2, (len(real), 1, 1, real.shape[-1])).astype("f")


def train(rounds):
    """Version 0.3.0 takes ten minutes, so its time is worked out from one epoch and from three."""
    command = "train", *i3d_clips(500), FOLDER / "run", "--replace"
    old = released(VERSION_0_3)
    for _ in range(rounds):
        shutil.rmtree(FOLDER / "run", ignore_errors=True)
        one, three = (seconds(partial(old, *command, f"--set=epochs={n}")) for n in (1, 3))
        theirs = one + (three - one) / 2 * (EPOCHS_OF_0_3 - 1)
        mine = seconds(partial(longact, *command))
        times = f"longact {mine:.1f} s, 0.3.0 {theirs:.0f} s ({one:.1f} s and {three:.1f} s)"
        print(f"train, 500 clips: {times}, {theirs / mine:.2f}x", flush=True)


def shared(rounds):
    """The CPU time of a short `train`, alone and with one process too many for the cores."""
    command = "train", *i3d_clips(500), FOLDER / "run", "--replace", "--set=epochs=4"

    def cpu_seconds():
        before = child_seconds()
        longact(*command)
        return child_seconds() - before

    for _ in range(rounds):
        alone = cpu_seconds()
        with running("-c", "while True: pass"):
            beside = cpu_seconds()
        times = f"{beside:.1f} s of CPU, {alone:.1f} s alone"
        print(f"train beside a busy process: {times}, {beside / alone:.2f}x", flush=True)


def report(rounds):
    """Each version reports on its own default head, barely trained, and a fifth of the clips."""
    manifest, store = i3d_clips(5000)
    splits = ["train"] * 60 + ["test"] * 1000
    rows = [
        (clip.id, clip.video, clip.video.parent.name, split)
        for clip, split in zip(read_clips(manifest), splits, strict=False)
    ]
    write_table(table := manifest.with_name("split.csv"), ["id", "video", "label", "split"], rows)

    def reporter(name, command):
        command("train", table, store, run := FOLDER / name, "--set=epochs=2", "--replace")
        return partial(command, "report", run, "--out", run.with_suffix(".html"))

    mine, theirs = reporter("new", longact), reporter("old", released(VERSION_0_3))
    compare({"report, 5,000 clips": mine}, {"0.3.0": theirs}, rounds)


def small_run(clips, classes, column):
    """A run to test on this many clips. They are small, so that reading them hides little."""
    folder, rng = FOLDER / f"small-{clips}", np.random.default_rng(0)
    labels = np.arange(clips + 4 * classes) % classes
    others = rng.integers(classes, size=(len(labels), 2))
    if not (store := folder / "features.zarr").exists():
        looks = rng.normal(size=(classes, 1, 1, 1, 64))
        signal = looks[labels] + looks[others].sum(axis=1) / 2
        _write_store(store, signal + rng.normal(0, 2, (len(labels), 4, 1, 1, 64)))
    named = np.c_[labels, others] if column == "labels" else labels[:, None]
    rows = [
        (f"{row}.mp4", "|".join(f"c{c}" for c in set(own)), "test" if row < clips else "train")
        for row, own in enumerate(named)
    ]
    write_table(manifest := folder / f"{column}.csv", ["video", column, "split"], rows)
    if not (folder / column / "weights.safetensors").exists():
        options = "--head=pooling", "--preset=plain", "--set=epochs=3", "--set=learning_rate=0.03"
        longact("train", manifest, store, folder / column, *options)
    return folder / column


def _write_store(store, features):
    """All the rows at once, each for a small file that stands in for its video."""
    store.parent.mkdir(parents=True, exist_ok=True)
    clips = [Clip(f"{row}.mp4", store.with_name(f"{row}.mp4")) for row in range(len(features))]
    for clip in clips:
        clip.video.write_text(clip.id)
    draft, segments = store.with_name("draft.zarr"), features.shape[1]
    shutil.rmtree(draft, ignore_errors=True)
    with open_writer(draft, spec_for(segments=segments), features.shape[2:]) as writer:
        slots, group = writer.plan(clips).todo, zarr.open_group(draft)
        group["features"][:], group["times"][0] = features, np.arange(segments)
        _repeat(draft, 1, draft, TIMES_CHUNK, len(clips))
        writer.mark_done(dict.fromkeys(slots))
    draft.rename(store)


def evaluate(rounds):
    """2,000 clips of 100 classes, and 20,000 of 1,000. The table of scores grows 100 times."""
    for column in ("label", "labels"):
        small, large = (
            partial(longact, "evaluate", small_run(2000 * size, 100 * size, column))
            for size in (1, 10)
        )
        compare({f"evaluate, {column}": small}, {"at ten times the size": large}, rounds)


if __name__ == "__main__":
    command_for(train, shared, report, evaluate)()
