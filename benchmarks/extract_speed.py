"""`longact extract`, as a whole process, against the best settings of a plain script."""

import shutil
from functools import partial

import click
import joblib
import numpy as np
import torch

from benchmarks.common import I3D_WEIGHTS, WORK, compare, hardware, longact, python, seconds
from benchmarks.footage import long_videos
from benchmarks.peer_extract import DECODERS
from stores.store import FeatureStore

STORE, PEER_OUT = WORK / "speed.zarr", WORK / "peer-features"


def ours(videos, *options):
    shutil.rmtree(STORE, ignore_errors=True)
    longact("extract", videos, STORE, "--weights", I3D_WEIGHTS, *options)


def peer(videos, options):
    python(
        "-m",
        "benchmarks.peer_extract",
        videos,
        PEER_OUT,
        "--weights",
        I3D_WEIGHTS,
        *options.split(),
    )


def peer_settings(decoders):
    cores = joblib.cpu_count()
    if torch.cuda.is_available():
        layouts = [f"--workers {cores} --batch 64"]
    else:
        layouts = [
            f"--workers {cores} --threads-per-network 1 --batch 2",
            f"--workers 1 --threads {cores} --batch 2",
        ]
    return [f"--decoder {decoder} {layout}" for decoder in decoders for layout in layouts]


def best_peer(decoders):
    """Chosen on as many videos as there are cores."""
    videos = long_videos(joblib.cpu_count())
    trials = {o: seconds(partial(peer, videos, o)) for o in peer_settings(decoders)}
    for options, taken in trials.items():
        print(f"  trial of {options}: {taken:.1f} s", flush=True)
    return min(trials, key=trials.get)


def agreement():
    store = FeatureStore(STORE)
    mine = store.features(store.ids[0]).astype(float).ravel()
    theirs = np.load(PEER_OUT / store.ids[0].replace(".mp4", ".npy")).ravel()
    return mine @ theirs / np.linalg.norm(mine) / np.linalg.norm(theirs)


@click.command()
@click.option("--videos", "count", default=2 * joblib.cpu_count())
@click.option("--rounds", default=3)
@click.option("--decoder", "decoders", multiple=True, default=list(DECODERS))
def main(count, rounds, decoders):
    print(hardware())
    videos, options = long_videos(count), best_peer(decoders)
    sides = {"--fast": partial(ours, videos, "--fast"), "default": partial(ours, videos)}
    print(f"{count} videos of 10 minutes, 720p H.264, against {options}")
    compare(sides, partial(peer, videos, options), rounds)
    print(f"cosine between the default features and the peer's: {agreement():.4f}")


if __name__ == "__main__":
    main()
