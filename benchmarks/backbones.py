"""The trained backbones: whether their features are right, and how well they classify."""

from copy import deepcopy
from dataclasses import replace
from itertools import combinations

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.common import I3D_WEIGHTS, SHARED, WORK, child_seconds, command_for, longact
from extract.embedding import Embedder
from extract.settings import FeatureSettings
from stores.clips import Clip
from stores.manifest import read_manifest
from stores.store import FeatureStore
from tests.support.features import cosine
from tests.support.videos import decode, pictures_in

JHMDB = SHARED / "data/jhmdb"
FROM_THE_HUB = {"xclip": None, "siglip2": None, "hf/facebook/dinov2-small": None, "vjepa2": 4}
VIDEOS = (
    JHMDB / "golf/01.mp4",
    SHARED / "data/kinetics/v_ZNVhz7ctTq0.mp4",
    SHARED / "data/weizmann/bend/daria_bend.avi",
)
STORES = {
    "i3d": ["--weights", I3D_WEIGHTS],
    "xclip": ["--backbone=xclip"],
    "siglip2": ["--backbone=siglip2"],
}


def cosines():
    """The least cosine with transformers' own features, over a burst of each of three videos.

    The last column runs in float16 on the CPU, to show whether a model's values fit that format.
    """
    from tests.support.hub import own_features

    for name, burst in FROM_THE_HUB.items():
        settings = FeatureSettings(backbone=name, segments=1, burst=burst)
        backbone, spec = settings.load()
        bursts, wanted = [], []
        for video in VIDEOS:
            samples, pictures = decode([clip := Clip("", video)], spec)
            (frames,), whole = samples[clip].frames, pictures_in(video)
            bursts.append([pictures[frame] for frame in frames])
            wanted.append(own_features(backbone.weights, [whole[frame] for frame in frames]))
        found = {
            "default": Embedder(backbone, spec)(bursts),
            "--fast": Embedder(*replace(settings, fast=True).load())(bursts),
        }
        pixels = torch.from_numpy((np.array(bursts) / 255 - spec.mean) / spec.std).movedim(-1, 1)
        with torch.inference_mode():
            found["float16"] = deepcopy(backbone.plain_network()).half()(pixels.half()).numpy()
        least = (f"{way} {min(map(cosine, found[way], wanted)):.5f}" for way in found)
        print(f"{name}:", ", ".join(least), flush=True)


def linear_model():
    return make_pipeline(StandardScaler(), LogisticRegression(alpha=100, max_iter=1000))


def mean_features(name, *options):
    """By clip id, from a store that is extracted unless it is there already."""
    path, started = WORK / f"jhmdb-{name}{''.join(options)}.zarr", child_seconds()
    longact("extract", JHMDB / "split1.csv", path, *STORES[name], *options)
    store, taken = FeatureStore(path), child_seconds() - started
    size = store.describe()["bytes_on_disk"] / len(store.ids)
    print(f"{path.stem}: {taken / len(store.ids):.2f} CPU s and {size / 1000:.1f} kB a clip")
    return {i: store.features(i).astype("f").mean(axis=(0, 1, 2)) for i in store.ids}


def table(joined, entries):
    rows = [np.concatenate([vectors[e.clip.id] for vectors in joined]) for e in entries]
    return np.array(rows), [entry.labels[0] for entry in entries]


def accuracy_on_test(joined):
    splits = [read_manifest(JHMDB / f"split{number}.csv") for number in (1, 2, 3)]
    fitted = [linear_model().fit(*table(joined, split.split("train"))) for split in splits]
    pairs = zip(fitted, splits, strict=True)
    return np.mean([model.score(*table(joined, split.split("test"))) for model, split in pairs])


def jhmdb():
    """Logistic regression on each backbone's default features, and on each join of them.

    Choose by the first figure, which is cross-validated within the first split's training clips.
    """
    vectors = {name: mean_features(name) for name in STORES}
    training = read_manifest(JHMDB / "split1.csv").split("train")
    for names in (c for count in range(len(STORES)) for c in combinations(STORES, count + 1)):
        joined, groups = [vectors[name] for name in names], [entry.group for entry in training]
        folds = StratifiedGroupKFold(5)
        inner = cross_val_score(linear_model(), *table(joined, training), groups=groups, cv=folds)
        tested = accuracy_on_test(joined)
        print(f"{' + '.join(names)}: {inner.mean():.1%} within, {tested:.1%} on test")


def integers():
    """What `--fast` costs the transformers on JHMDB."""
    for name in ("xclip", "siglip2"):
        exact, fast = mean_features(name), mean_features(name, "--fast")
        least = min(cosine(exact[id_], fast[id_]) for id_ in exact)
        scores = f"{accuracy_on_test([exact]):.1%}, or {accuracy_on_test([fast]):.1%} with --fast"
        print(f"{name}: {scores}; the least cosine is {least:.4f}", flush=True)


if __name__ == "__main__":
    command_for(cosines, jhmdb, integers)()
