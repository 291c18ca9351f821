"""`longact extract`, as a whole process, against the best settings of a plain script."""

import math
import shutil
from functools import partial

import joblib
import numpy as np
import torch

from benchmarks.common import (
    I3D_WEIGHTS,
    SHARED,
    VERSION_0_3,
    WORK,
    command_for,
    compare,
    longact,
    released,
)
from benchmarks.footage import FPS, long_videos, segments, some_of
from benchmarks.peers.extract import VGG
from benchmarks.peers.tuning import best_settings, peer
from stores.store import FeatureStore
from tests.support.features import cosine

STORE, PEER_OUT = WORK / "speed.zarr", WORK / "peer-features"
CORES = joblib.cpu_count()
I3D = "--weights", I3D_WEIGHTS
# Each library keeps to AVX2. FFmpeg has no such setting, but makes little use of AVX-512.
ONLY_AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma",
    "NUMBA_CACHE_DIR": str(WORK / "numba-avx2"),
}


def ours(source, *options, **environment):
    shutil.rmtree(STORE, ignore_errors=True)
    longact("extract", source, STORE, *options, **environment)


def race(title, our_run, their_run, rounds, fast=False):
    """Time the two, and check that they made the same features."""
    sides = {f"{title}, --fast": partial(our_run, "--fast")} if fast else {}
    compare(sides | {title: our_run}, {"the peer": their_run}, rounds)
    store = FeatureStore(STORE)
    cosines = [cosine(store.features(id_), np.load(PEER_OUT / f"{id_}.npy")) for id_ in store.ids]
    print(f"  cosine with the peer's: median {np.median(cosines):.4f}, least {min(cosines):.4f}")
    assert np.median(cosines) > 0.99
    theirs = sum((PEER_OUT / f"{id_}.npy").stat().st_size for id_ in store.ids)
    mine = store.describe()["bytes_on_disk"]
    print(f"  {mine / 1e6:.1f} MB against {theirs / 1e6:.1f} MB of .npy, {theirs / mine:.2f}x")


def warm_up(*options, **environment):
    """Fill the caches that only a first run pays for: compiled code, and the weights' hash."""
    ours(some_of(SHARED / "data/fights", 1), *options, "--segments=1", **environment)


def race_long(rounds, count, height, codec):
    """The trial's videos are an eighth as long, with bursts as far apart."""
    videos, sample = long_videos(count, 10, height, codec), long_videos(CORES, 1.25, height, codec)
    settings = best_settings("i3d", sample, PEER_OUT, *I3D, "--segments=8")
    warm_up(*I3D)
    title = f"{count} videos of 10 minutes, {height}p {codec}"
    their_run = partial(peer, settings, "i3d", videos, PEER_OUT, *I3D)
    race(title, partial(ours, videos, *I3D), their_run, rounds, fast=True)


def long(rounds):
    race_long(rounds, 2 * CORES, 720, "h264")


def hevc(rounds):
    race_long(rounds, CORES, 1080, "hevc")


def avx2(rounds):
    """Against torchcodec and I3D in torch's default memory layout."""
    videos, title = long_videos(2 * CORES), f"{2 * CORES} videos of 10 minutes, AVX2"
    settings = f"--decoder=torchcodec --workers={CORES} --channels-last=no"
    warm_up(*I3D, **ONLY_AVX2)
    their_run = partial(peer, settings, "i3d", videos, PEER_OUT, *I3D, **ONLY_AVX2)
    race(title, partial(ours, videos, *I3D, **ONLY_AVX2), their_run, rounds, fast=True)


def short(rounds):
    """Four bursts a clip. The default 64 would repeat, which only longact would gain by."""
    clips, options = SHARED / "data/fights", (*I3D, "--segments=4")
    settings = best_settings("i3d", some_of(clips, 4 * CORES), PEER_OUT, *options)
    warm_up(*I3D)
    their_run = partial(peer, settings, "i3d", clips, PEER_OUT, *options)
    race("201 clips of 2 seconds", partial(ours, clips, *options), their_run, rounds)


def timeline(rounds):
    """An hour would take the peer most of an hour on two cores, so a CPU gets a shorter one."""
    minutes = 60 if torch.cuda.is_available() else CORES

    def command(minutes):
        video, parts = long_videos(1, minutes) / "000.mp4", CORES * math.ceil(minutes / CORES)
        return "timeline", video, PEER_OUT, *I3D, f"--fps={FPS}", f"--parts={parts}"

    settings = best_settings(*command(minutes / 25), batches=(1, 2))
    warm_up(*I3D)
    our_run = partial(ours, long_videos(1, minutes), *I3D, "--timeline")
    their_run = partial(peer, settings, *command(minutes))
    race(f"a timeline of {minutes} minutes", our_run, their_run, rounds)


def race_transformer(name, title, videos, segments, sample, rounds, batches=(1,)):
    """`sample` is the folder and the number of segments for the peer's trial."""

    def command(videos, segments):
        return "transformer", name, videos, PEER_OUT, f"--segments={segments}", f"--span={2 * FPS}"

    options = f"--backbone={name}", *["--burst=16"] * (name == "vjepa2")
    warm_up(*options)
    settings = best_settings(*command(*sample), decoders=["torchcodec"], batches=batches)
    our_run = partial(ours, videos, *options, f"--segments={segments}")
    their_run = partial(peer, settings, *command(videos, segments))
    race(f"{name}, {title}", our_run, their_run, rounds, fast=True)


def long_transformer(name, rounds, batches):
    title, sample = f"{2 * CORES} videos of 10 minutes", (long_videos(CORES, 2.5), 4)
    race_transformer(name, title, long_videos(2 * CORES), 16, sample, rounds, batches)


def short_transformer(name, rounds, count, tried):
    clips, sample = (some_of(SHARED / "data/jhmdb", n) for n in (count, tried))
    race_transformer(name, f"{count} clips of a second", clips, 1, (sample, 1), rounds)


def xclip_long(rounds):
    long_transformer("xclip", rounds, batches=(1, 4))


def siglip2_long(rounds):
    long_transformer("siglip2", rounds, batches=(4, 1))


def xclip_short(rounds):
    short_transformer("xclip", rounds, 40 * CORES, 4 * CORES)


def vjepa2_short(rounds):
    short_transformer("vjepa2", rounds, 2 * CORES, CORES)


def nothing_to_do(rounds):
    clips, sides = some_of(SHARED / "data/fights", 20), []
    for run, store in ((longact, STORE), (released(VERSION_0_3), WORK / "released.zarr")):
        shutil.rmtree(store, ignore_errors=True)
        sides.append(partial(run, "extract", clips, store, *I3D, "--segments=1"))
        sides[-1]()
    compare({"20 clips that are up to date": sides[0]}, {"0.3.0": sides[1]}, 3 * rounds)


def keyframes(rounds):
    options = PEER_OUT, f"--fps={FPS}"
    decoders = "torchcodec", "torchcodec-exact"
    settings = best_settings("vgg", segments(4 * CORES), *options, decoders=decoders)
    manifest = segments(100)
    our_run = partial(ours, manifest, f"--backbone=timm/{VGG}")
    race("VGG on 100 segments", our_run, partial(peer, settings, "vgg", manifest, *options), rounds)


if __name__ == "__main__":
    transformers = xclip_long, siglip2_long, xclip_short, vjepa2_short
    command_for(long, hevc, avx2, short, timeline, *transformers, nothing_to_do, keyframes)()
