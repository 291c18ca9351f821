"""How well timelines are found: on 50Salads' features, from joined videos, and in long ones."""

import json
import os
import shutil
import sys
from itertools import groupby

import numpy as np
from joblib import Parallel, delayed

from benchmarks import joined_recordings
from benchmarks.common import (
    I3D_WEIGHTS,
    SHARED,
    WORK,
    child_seconds,
    command_for,
    evaluate,
    longact,
    python,
    seconds,
)
from benchmarks.scale import measured
from heads.timeline.metrics import Comparison, Scoreboard
from pipeline.demo.encoding import write_video
from pipeline.experiments.results import load_sweep
from stores.events import Event, Timeline
from stores.manifest import read_manifest
from stores.manifest.recordings import by_recording
from stores.tables import write_table
from tests.support import plugin
from tests.support.salads import edtcn_comparisons
from tests.support.videos import pictures_in

FOLDER, SALADS = WORK / "timelines", SHARED / "data/50salads"
SCORES = ("f1_10", "f1_25", "f1_50", "edit", "accuracy")


def show(title, each, note=""):
    means = (f"{name} {100 * np.mean([m[name] for m in each]):.1f}" for name in SCORES)
    print(f"{title}: {', '.join(means)}{note}", flush=True)


def published():
    show("ED-TCN", [Scoreboard(fold, False).metrics() for fold in edtcn_comparisons(SALADS)])


def _imported(fold):
    if not (store := FOLDER / f"fold{fold}.zarr").exists():
        longact("import", SALADS / f"fold{fold}", store)
    return store


def _salads(preset, seeds):
    """Training takes one core, so several folds run at once."""

    def scored(seed, fold):
        run = FOLDER / f"{preset}-{seed}-{fold}"
        options = "--head=timeline", f"--preset={preset}", f"--seed={seed}", "--replace"
        taken = seconds(
            lambda: longact("train", SALADS / f"fold{fold}.csv", stores[fold], run, *options)
        )
        return evaluate(run) | {"seconds": taken}

    stores = {fold: _imported(fold) for fold in range(1, 6)}
    in_threads = Parallel(-1, prefer="threads")
    everything = in_threads(delayed(scored)(seed, fold) for seed in seeds for fold in stores)
    for number, seed in enumerate(seeds):
        show(f"50Salads, {preset}, seed {seed}", everything[5 * number : 5 * number + 5])
    cost = np.mean([metrics["seconds"] for metrics in everything])
    show(f"50Salads, {preset}", everything, f"; {cost:.0f} seconds a fold")
    show("  pooled", [metrics | metrics["pooled"] for metrics in everything])


def salads():
    _salads("default", range(3))


def ms_tcn():
    _salads("ms-tcn", [0])


def _timed(work, *arguments):
    """The seconds and CPU seconds of a whole process, start-up included."""
    before = child_seconds()
    return np.array([seconds(lambda: work(*arguments)), child_seconds() - before])


def _scored(labels_by_video, spans):
    """The metrics of a label for each second, where a blank one is the background."""
    tested = by_recording(read_manifest(spans)).split("test")
    classes, comparisons = sorted({e.label for entry in tested for e in entry.events}), []
    for entry in tested:
        events, end = [], 0
        for label, steps in groupby(labels_by_video[entry.clip.id]):
            start, end = end, end + len(list(steps))
            events += [Event(start, end, label)] * bool(label)
        scores = np.zeros((end, len(classes)), np.float32)
        timeline = Timeline(entry.clip.video, classes, np.arange(end + 1.0), scores, events)
        comparisons.append(Comparison(timeline, entry.events))
    return Scoreboard(comparisons, False).metrics()


def speed():
    """On the first fold, ever more epochs, until all five scores reach MS-TCN's final ones."""
    spans, store, run = SALADS / "fold1.csv", _imported(1), FOLDER / "speed"
    saved = FOLDER / "ms-tcn.json"
    theirs = _timed(python, "-m", "benchmarks.peers.ms_tcn", spans, SALADS / "fold1", saved)
    goal = _scored(json.loads(saved.read_text()), spans)
    show("MS-TCN, eager", [goal], "; {:.1f} s, {:.1f} CPU s".format(*theirs))
    for epochs in (2, 4, 8, 16, 32):
        options = "--head=timeline", f"--set=epochs={epochs}", "--device=cpu", "--replace"
        ours, found = _timed(longact, "train", spans, store, run, *options), evaluate(run)
        show(f"longact, {epochs} epochs", [found], "; {:.1f} s, {:.1f} CPU s".format(*ours))
        if all(found[name] >= goal[name] for name in SCORES):
            print("To MS-TCN's score: {:.1f}x, and {:.1f}x in CPU time".format(*theirs / ours))
            return
    print("MS-TCN's score was not reached")


def _extracted(make, backbone):
    """The table of spans and the store. Neither is made again if it is there."""
    spans = FOLDER / make.__name__ / "spans.csv"
    if not spans.exists():
        make(spans.parent)
    options = ["--weights", I3D_WEIGHTS] if backbone == "i3d" else ["--backbone", backbone]
    longact("extract", spans, store := spans.with_name(f"{backbone}.zarr"), "--timeline", *options)
    return spans, store


def weizmann():
    """Three folds of three actors. Then footage without events, for the first fold's run."""
    spans, store = _extracted(joined_recordings.weizmann, "i3d")
    options = "--head=timeline", "--folds=3", "--seeds=1", "--replace"
    longact("sweep", spans, store, out := spans.with_name("sweep"), *options)
    results, (run, *_) = load_sweep(out)
    for result in (result for result in results if result.metric in SCORES):
        print(f"Weizmann: {result.metric} {result.score_text} ({result.interval_text})")
    walk = pictures_in(SHARED / "data/weizmann/walk/shahar_walk.avi")
    noise = np.random.default_rng(0).integers(0, 256, walk[0].shape, np.uint8)
    pictures = {"black": walk[0] * 0, "white": walk[0] | 255, "noise": noise, "still": walk[20]}
    videos = [write_video(FOLDER / f"{name}.mp4", [p] * 100) for name, p in pictures.items()]
    print(longact("predict", run, *videos), flush=True)


def _jhmdb(backbone):
    spans, store = _extracted(joined_recordings.jhmdb, backbone)
    run = spans.with_name(f"{backbone}-run")
    longact("train", spans, store, run, "--head=timeline", "--replace")
    metrics = evaluate(run)
    low, high = metrics["intervals"]["f1_50"]
    show(f"JHMDB, {backbone}", [metrics], f"; f1_50 from {100 * low:.0f} to {100 * high:.0f}")


def jhmdb_i3d():
    _jhmdb("i3d")


def jhmdb_xclip():
    _jhmdb("xclip")


def length():
    """`predict` with a backbone that costs next to nothing, so that no growth hides behind it."""
    shutil.rmtree(folder := FOLDER / "length", ignore_errors=True)
    site = str(plugin.install(folder / "site"))
    os.environ["PYTHONPATH"] = os.pathsep.join([site, *sys.path])
    for minutes in (1, 10, 100):
        times = np.arange(minutes * 60 * 5) // 5
        pictures = (np.full((32, 32, 3), 200 * (s % 20 < 5), np.uint8) for s in times)
        write_video(folder / f"{minutes}.mp4", pictures, 5, options={"preset": "ultrafast"})
    rows = [("1.mp4", start, start + 5, "light") for start in (0, 20, 40)]
    write_table(spans := folder / "spans.csv", ["video", "start", "stop", "label"], rows)
    longact("extract", spans, store := folder / "s.zarr", "--backbone=tiny", "--timeline")
    options = "--head=timeline", "--all", "--set=epochs=4"
    longact("train", spans, store, folder / "run", *options)
    for source in ("the video", "a store"):
        for minutes in (1, 10, 100):
            before = child_seconds()
            _, _, peak = measured("predict", folder / "run", folder / f"{minutes}.mp4", "--csv")
            cpu = child_seconds() - before
            print(f"{minutes} minutes from {source}: {cpu:.1f} CPU s, {peak:.2f} GB", flush=True)
        if source == "the video":
            longact("extract", folder, store)


if __name__ == "__main__":
    command_for(published, salads, ms_tcn, speed, weizmann, jhmdb_i3d, jhmdb_xclip, length)()
