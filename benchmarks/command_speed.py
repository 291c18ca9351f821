"""The other commands, as whole processes."""

import os
import shutil
from functools import partial

import numpy as np

from benchmarks.common import (
    I3D_WEIGHTS,
    SHARED,
    WORK,
    command_for,
    compare,
    longact,
    python,
    seconds,
)
from benchmarks.peers.extract import VGG
from benchmarks.peers.tuning import best_settings, peer
from benchmarks.repeated import repeated_clip
from stores.manifest import read_manifest
from stores.tables import write_table

TRAINING_CLIPS = 60


def quick_run(manifest):
    """The default head, barely trained, with a fifth of the clips to test it on."""
    entries, run = read_manifest(manifest).entries, manifest.with_name("run")
    order = np.random.default_rng(0).permutation(len(entries))
    splits = ["train"] * TRAINING_CLIPS + ["test"] * (len(entries) // 5)
    chosen = zip((entries[place] for place in order), splits, strict=False)
    rows = [(e.clip.id, e.clip.video, e.clip.video.parent.name, split) for e, split in chosen]
    write_table(table := manifest.with_name("split.csv"), ["id", "video", "label", "split"], rows)
    longact("train", table, manifest.with_suffix(".zarr"), run, "--set=epochs=2")
    return run


def predict(rounds):
    run, video = quick_run(repeated_clip(100)), SHARED / "data/kinetics/v_GGSY1Qvo990.mp4"
    arguments = "predict", run, video, "--weights", I3D_WEIGHTS
    settings = best_settings(*arguments)
    sides = {"predict, cold": partial(longact, *arguments)}
    compare(sides, {"the tuned peer": partial(peer, settings, *arguments)}, rounds)


def threads(rounds):
    """`extract` gives each core work of its own, so torch's further threads must cost nothing."""
    store = WORK / "threads.zarr"

    def cpu_seconds(options, environment):
        shutil.rmtree(store, ignore_errors=True)
        before = os.times()
        command = "extract", SHARED / "data/weizmann/bend", store, "--segments=16", *options
        python("-m", "longact", *command, **environment)
        after = os.times()
        return sum(after[2:4]) - sum(before[2:4])  # of children, in user and system mode

    for options in (
        ("--backbone=i3d", f"--weights={I3D_WEIGHTS}"),
        ("--backbone=i3d-r50-imagenet", "--size=96"),
        (f"--backbone=timm/{VGG}",),
    ):
        sides = {}, {"OMP_NUM_THREADS": "1"}
        taken = np.array([[cpu_seconds(options, side) for side in sides] for _ in range(rounds)])
        default, single = np.median(taken, axis=0)
        least, median, most = np.quantile(taken[:, 0] / taken[:, 1], [0, 0.5, 1])
        times = f"{default:.1f} s of CPU, {single:.1f} s with one thread"
        print(f"{options[0]}: {times}, {median:.2f}x ({least:.2f} to {most:.2f})", flush=True)


def others():
    for count in (500, 5000):
        manifest = repeated_clip(count)
        store, run, out = manifest.with_suffix(".zarr"), quick_run(manifest), manifest.with_name
        for command in (
            ("manifest", out("videos"), out("again.csv")),
            ("info", store),
            ("verify", store),
            ("evaluate", run),
            ("export", store, out("exported")),
            ("report", run, "--out", out("report.html")),
        ):
            taken = seconds(partial(longact, *command))
            print(f"{command[0]}, {count} clips: {taken:.1f} s", flush=True)
        shutil.rmtree(manifest.parent)


if __name__ == "__main__":
    command_for(predict, threads, others)()
