"""`longact extract`, as a whole process, against the best settings of a plain script."""

import shutil
from functools import partial

import joblib
import numpy as np

from benchmarks.common import I3D_WEIGHTS, SHARED, WORK, command_for, compare, longact
from benchmarks.footage import FPS, long_videos, segments, some_of
from benchmarks.peers.extract import VGG
from benchmarks.peers.tuning import best_settings, peer
from stores.store import FeatureStore
from tests.support.features import cosine

STORE, PEER_OUT = WORK / "speed.zarr", WORK / "peer-features"
CORES = joblib.cpu_count()


def ours(source, *options):
    shutil.rmtree(STORE, ignore_errors=True)
    longact("extract", source, STORE, *options)


def race(sides, settings, command, rounds, stock=True):
    """The last side must give the peer's features. The stock peer keeps torch's memory layout."""
    peers = {"the stock peer": partial(peer, f"{settings} --channels-last=no", *command)}
    peers = (peers if stock else {}) | {"the tuned peer": partial(peer, settings, *command)}
    compare(sides, peers, rounds)
    store = FeatureStore(STORE)
    cosines = [cosine(store.features(id_), np.load(PEER_OUT / f"{id_}.npy")) for id_ in store.ids]
    print(f"  cosine with the peer's: median {np.median(cosines):.4f}, least {min(cosines):.4f}")
    assert np.median(cosines) > 0.99
    theirs = sum((PEER_OUT / f"{id_}.npy").stat().st_size for id_ in store.ids)
    mine = store.describe()["bytes_on_disk"]
    print(f"  {mine / 1e6:.1f} MB against {theirs / 1e6:.1f} MB of .npy, {theirs / mine:.2f}x")


def race_i3d(title, videos, sample, rounds, *options, also=(), stock=True):
    options = "--weights", I3D_WEIGHTS, *options
    settings = best_settings("i3d", sample, PEER_OUT, *options)
    sides = {f"{title}, {flag}": partial(ours, videos, *options, flag) for flag in also}
    sides[title] = partial(ours, videos, *options)
    race(sides, settings, ("i3d", videos, PEER_OUT, *options), rounds, stock)


def long(rounds):
    title = f"{2 * CORES} videos of 10 minutes, 720p H.264"
    race_i3d(title, long_videos(2 * CORES), long_videos(CORES), rounds, also=["--fast"])


def hevc(rounds):
    videos = long_videos(CORES, 10, 1080, "hevc")
    race_i3d(f"{CORES} videos of 10 minutes, 1080p HEVC", videos, videos, rounds)


def hours():
    """Four times the videos of `long` and `hevc`, so that start-up counts for less. One round."""
    for count, height, codec in ((8 * CORES, 720, "h264"), (4 * CORES, 1080, "hevc")):
        videos, sample = (long_videos(n, 10, height, codec) for n in (count, CORES))
        title, also = f"{count} videos of 10 minutes, {height}p {codec}", ["--fast"]
        race_i3d(title, videos, sample, 1, also=also, stock=False)


def short(rounds):
    """Four bursts a clip. The default 64 would repeat, which only longact would gain by."""
    clips = SHARED / "data/fights"
    race_i3d("201 clips of 2 seconds", clips, some_of(clips, 8 * CORES), rounds, "--segments=4")


def stride(rounds):
    title = f"{CORES} videos of 2 minutes, a burst every 16 frames"
    race_i3d(title, long_videos(CORES, 2), long_videos(CORES, 0.25), rounds, "--stride=16")


def keyframes(rounds):
    options = PEER_OUT, f"--fps={FPS}"
    decoders = "torchcodec", "torchcodec-exact"
    settings = best_settings("vgg", segments(4 * CORES), *options, decoders=decoders)
    manifest = segments(100)
    sides = {"VGG on 100 segments": partial(ours, manifest, f"--backbone=timm/{VGG}")}
    race(sides, settings, ("vgg", manifest, *options), rounds)


if __name__ == "__main__":
    command_for(long, hevc, hours, short, stride, keyframes)()
