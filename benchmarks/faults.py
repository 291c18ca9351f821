"""Harm real extractions in every way that shared machines do, and check that nothing is lost."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack, suppress

import click
import numpy as np
import psutil

from benchmarks.common import I3D_WEIGHTS, WORK, longact
from benchmarks.footage import long_videos
from tests.support.jobs import (
    assert_same_store,
    descendants,
    finished,
    kill_all,
    own_scheduler,
    running,
    wait_until,
    written,
)
from tests.support.videos import draw_video

FOLDER = WORK / "faults"
STORE, SERIAL = FOLDER / "harmed.zarr", FOLDER / "serial.zarr"
CLIPS, MOMENTS = 16, 20


def extraction(store, *options):
    settings = ["--weights", I3D_WEIGHTS, "--size=96", "--segments=16", "--device=cpu"]
    return ["extract", FOLDER / "videos", store, *settings, *options]


def resume(title, kept, store=STORE):
    """`kept` is what `written` gave while the job still ran, and must not be written again."""
    kept |= {id_: when for id_, when in written(store).items() if id_ not in kept}
    longact(*extraction(store))
    assert_same_store(store, SERIAL)
    assert written(store).items() >= kept.items(), "a finished clip was extracted twice"
    print(f"{title}: {len(kept)} clips kept; the store equals the serial one", flush=True)
    shutil.rmtree(store)


def kill(victim, after_clips, delay):
    with ExitStack() as stack:
        scheduler, place = None, "--workers=2"
        if victim == "scheduler":
            scheduler, place = stack.enter_context(own_scheduler(FOLDER))
        job = stack.enter_context(running("-m", "longact", *extraction(STORE, place)))
        wait_until(lambda: (STORE / "done/zarr.json").exists() and finished(STORE) >= after_clips)
        time.sleep(delay)
        kept = written(STORE)
        if victim == "job":
            kill_all(job)
        else:
            (scheduler or wait_until(lambda: descendants(job, "spawn_main"))[0]).kill()
        errors = job.communicate(timeout=120)[1]
        starting = "the cluster did not start" in errors
        assert job.returncode == {"job": -9, "worker": int(starting), "scheduler": 1}[victim], (
            errors
        )
        assert victim != "scheduler" or "repeat the command" in errors, errors
    resume(f"SIGKILL of the {victim} {delay:.2f} s after {after_clips} clips", kept)


def harm_a_decoder(harm, cause, place):
    """The decoder of a long video gets the signal, which that video alone must pay for."""
    (FOLDER / "videos/long.mp4").symlink_to(long_videos(1) / "000.mp4")
    with running("-m", "longact", *extraction(STORE, place, "--stall-seconds=3")) as job:
        wait_until(lambda: [d for d in descendants(job, "child.serve") if reads_long(d)])[
            0
        ].send_signal(harm)
        errors = job.communicate(timeout=120)[1]
    (FOLDER / "videos/long.mp4").unlink()
    assert job.returncode == 1 and f"long.mp4: the decoder {cause}" in errors, errors
    assert finished(STORE) == CLIPS
    resume(f"a decoder {cause} with {place}", {})


def reads_long(decoder):
    with suppress(psutil.Error):
        return any(file.path.endswith("000.mp4") for file in decoder.open_files())


def fill_the_disk(place):
    if os.geteuid():
        print("a full disk: not run, since mounting a small one needs root")
        return
    disk = FOLDER / "disk"
    disk.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=800k", "tmpfs", disk], check=True)
    try:
        with running("-m", "longact", *extraction(disk / "s.zarr", place)) as job:
            errors = job.communicate(timeout=120)[1]
        assert job.returncode == 1 and "the disk is full" in errors and "Traceback" not in errors, (
            errors
        )
        subprocess.run(["mount", "-o", "remount,size=50m", disk], check=True)
        resume(f"a full disk with {place}", {}, disk / "s.zarr")
    finally:
        subprocess.run(["umount", disk], check=True)


def damage_chunks():
    shutil.copytree(SERIAL, STORE)
    truncated, flipped = (STORE / f"features/c.{row}.0.0.0.0" for row in (3, 7))
    truncated.write_bytes(truncated.read_bytes()[:1000])
    content = bytearray(flipped.read_bytes())
    content[len(content) // 2] ^= 1
    flipped.write_bytes(content)
    with running("-m", "longact", "verify", STORE) as verification:
        assert verification.wait() == 1
    assert finished(STORE) == CLIPS - 2
    resume("a truncated chunk and a flipped bit", {})


@click.command()
@click.option("--kills-only", is_flag=True)
def main(kills_only):
    shutil.rmtree(FOLDER, ignore_errors=True)
    for seed in range(CLIPS):
        draw_video(FOLDER / f"videos/{seed}.mp4", seed=seed)
    longact(*extraction(SERIAL, "--cores=1"))
    damage_chunks()
    for place in () if kills_only else ("--cores=2", "--workers=2"):
        harm_a_decoder(signal.SIGSEGV, "crashed", place)
        harm_a_decoder(signal.SIGSTOP, "hung", place)
        fill_the_disk(place)
    rng = np.random.default_rng(0)
    for moment in range(MOMENTS):
        kill(
            ("worker", "scheduler", "job")[moment % 3],
            rng.integers(CLIPS // 2),
            rng.uniform(0, 0.3),
        )


if __name__ == "__main__":
    main()
