"""How bookkeeping, the coordinator and memory hold up as jobs grow."""

import os
import shutil
import sys
import time
from contextlib import suppress
from functools import partial
from subprocess import DEVNULL

import psutil

from benchmarks.common import I3D_WEIGHTS, WORK, command_for, compare, longact
from benchmarks.footage import long_videos
from benchmarks.repeated import fill_with_copies
from tests.support import plugin
from tests.support.jobs import assert_same_store, finished_rows, kill_all, running, wait_until
from tests.support.videos import draw_video

FOLDER = WORK / "scale"


def measured(*arguments, until=lambda: False):
    """Seconds, the command's own CPU seconds, and the peak gigabytes of it and its children."""
    start, peak = time.perf_counter(), 0
    with running("-m", "longact", *arguments, stderr=DEVNULL, stdout=DEVNULL) as process:
        while process.poll() is None and not until():
            with suppress(psutil.Error):
                cpu = sum(process.cpu_times()[:2])
                peak = max(
                    peak, sum(p.memory_info().rss for p in [process, *process.children(True)])
                )
            time.sleep(0.05)
        assert not process.poll()
    return time.perf_counter() - start, cpu, peak / 1e9


def many_videos(count):
    """Each has a file of its own, a hard link to one of a few."""
    originals = [draw_video(FOLDER / f"{seed}.mp4", 8, seed) for seed in range(8)]
    folder = FOLDER / str(count)
    folder.mkdir()
    for number in range(count):
        (folder / f"{number}.mp4").hardlink_to(originals[number % len(originals)])
    return folder


def has_a_chunk(store):
    return any(store.glob("features/c.*"))


def bookkeeping():
    longact("extract", many_videos(1), one := FOLDER / "one.zarr", "--backbone=tiny")
    for count in (10_000, 100_000):
        videos, store = many_videos(count), FOLDER / f"{count}.zarr"
        command = ["extract", videos.with_suffix(".csv"), store, "--backbone=tiny"]
        steps = {"manifest": measured("manifest", videos, videos.with_suffix(".csv"))}
        steps["planning"] = measured(*command, until=partial(has_a_chunk, store))
        fill_with_copies(store, command[1], one)
        steps |= {"resuming": measured(*command), "info": measured("info", store)}
        print(
            count,
            "clips:",
            *(f"{n} {s:.1f} s, {gb:.2f} GB;" for n, (s, _, gb) in steps.items()),
            flush=True,
        )


def coordinator():
    """512 frames a clip, as by default, so that tasks hold as few clips as real ones do."""
    cpu = {}
    for count in (100, 400):
        options = "--backbone=tiny", "--segments=512", "--grid=1", "--workers=2"
        _, cpu[count], _ = measured(
            "extract", many_videos(count), FOLDER / f"c{count}.zarr", *options
        )
    print(f"the coordinator: {1000 * (cpu[400] - cpu[100]) / 300:.1f} ms of CPU a clip", flush=True)


def workers():
    def extract(*options):
        shutil.rmtree(FOLDER / "s.zarr", ignore_errors=True)
        longact("extract", long_videos(20), FOLDER / "s.zarr", "--weights", I3D_WEIGHTS, *options)

    long_videos(20)
    compare({"--workers 2": partial(extract, "--workers=2")}, {"in process": extract}, rounds=1)


def one_recording():
    """An hour at a fixed stride, as one video and as sixty. Then the one again, with a kill."""
    hour, minutes = long_videos(1, 60, 360), long_videos(60, 1, 360)

    def command(videos, name, *place):
        options = "--weights", I3D_WEIGHTS, "--stride=200", "--segments=9"
        return "extract", videos, FOLDER / f"{name}.zarr", *options, *place

    for place in ((), ("--workers=2",)):
        sides = [
            partial(longact, *command(v, f"{v.name}{len(place)}", *place)) for v in (hour, minutes)
        ]
        compare({" ".join(["one video", *place]): sides[0]}, {"sixty": sides[1]}, rounds=1)
    longact(*command(hour, "serial", "--cores=1"))
    with running("-m", "longact", *command(hour, "killed", "--workers=2")) as job:
        wait_until(lambda: finished_rows(FOLDER / "killed.zarr") >= 20)
        kill_all(job)
    kept = finished_rows(FOLDER / "killed.zarr")
    longact(*command(hour, "killed", "--workers=2"))
    assert_same_store(FOLDER / "killed.zarr", FOLDER / "serial.zarr")
    print(f"killed with {kept} of 60 rows kept; resumed, it equals the serial store", flush=True)


def length():
    for minutes in (3, 180):
        command = (
            "extract",
            long_videos(1, minutes),
            FOLDER / f"{minutes}.zarr",
            "--weights",
            I3D_WEIGHTS,
        )
        print(f"a video of {minutes} minutes: {measured(*command)[2]:.2f} GB", flush=True)


if __name__ == "__main__":
    shutil.rmtree(FOLDER, ignore_errors=True)
    sys.path.append(site := str(plugin.install(FOLDER / "site")))
    os.environ["PYTHONPATH"] = site
    command_for(bookkeeping, coordinator, workers, one_recording, length)()
