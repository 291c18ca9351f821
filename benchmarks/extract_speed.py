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


def ours(videos):
    shutil.rmtree(STORE, ignore_errors=True)
    longact("extract", videos, STORE, "--weights", I3D_WEIGHTS)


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


def race(title, videos, decoders, rounds):
    trials = {
        options: seconds(partial(peer, videos, options)) for options in peer_settings(decoders)
    }
    for options, taken in trials.items():
        print(f"  peer {options}: {taken:.1f} s", flush=True)
    compare(
        title, partial(ours, videos), partial(peer, videos, min(trials, key=trials.get)), rounds
    )
    store = FeatureStore(STORE)
    mine = store.features(store.ids[0]).astype(float).ravel()
    theirs = np.load(PEER_OUT / store.ids[0].replace(".mp4", ".npy")).ravel()
    cosine = mine @ theirs / np.linalg.norm(mine) / np.linalg.norm(theirs)
    print(f"  cosine of the features: {cosine:.4f}")


@click.command()
@click.option("--videos", default=2 * joblib.cpu_count())
@click.option("--rounds", default=3)
@click.option("--decoder", "decoders", multiple=True, default=list(DECODERS))
def main(videos, rounds, decoders):
    print(hardware())
    race(f"{videos} videos of 10 minutes, 720p H.264", long_videos(videos), decoders, rounds)


if __name__ == "__main__":
    main()
