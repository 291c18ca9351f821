"""Stores of made-up features, for testing stage two without videos."""

import numpy as np

from stores.clips import Clip
from stores.creation import open_writer
from stores.tables import write_table
from tests.support.videos import spec_for

ORDERS = {"abcd": (0, 1, 2, 3), "dcba": (3, 2, 1, 0), "bdac": (1, 3, 0, 2), "cadb": (2, 0, 3, 1)}


def cosine(a, b):
    a, b = (np.ravel(x).astype(float) for x in (a, b))
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def make_store(folder, features, name="features.zarr", salt="", **spec):
    """A store of `features` by id. Each id names a small file that stands in for its video."""
    clips = [Clip(id_, folder / id_) for id_ in features]
    for clip in clips:
        clip.video.write_text(clip.id + salt)
    segments, *map_shape = next(iter(features.values())).shape
    spec = spec_for(segments=segments, **spec)
    with open_writer(folder / name, spec, tuple(map_shape)) as writer:
        for slot in writer.plan(clips).todo:
            writer.write(slot, features[slot.clip.id].astype("float16"), np.arange(segments) * 1.0)
    return folder / name


def event_features(events, rng, segments=16, side=2, channels=24):
    """Large and non-negative, as I3D's are: a prototype for each event in turn, plus noise."""
    prototypes = np.random.default_rng(0).gamma(1, 2, (4, channels))
    timeline = np.asarray(events)[np.arange(segments) * len(events) // segments]
    noise = rng.gamma(1, 0.7, (segments, side, side, channels))
    return prototypes[timeline][:, None, None] + noise


def make_routines(folder, per_class=10, seed=0, **shape):
    """A manifest and a store whose four classes differ only in order."""
    folder.mkdir(exist_ok=True)
    rng = np.random.default_rng(seed)
    rows = [(f"{label}{take}.mp4", label) for label in ORDERS for take in range(per_class)]
    store = make_store(
        folder,
        {v: event_features(ORDERS[label], rng, **shape) for v, label in rows},
        salt=str(seed or ""),
    )
    write_table(folder / "manifest.csv", ["video", "label"], rows)
    return folder / "manifest.csv", store


def make_actions(folder, verbs=("open", "close"), nouns=("jar", "door"), takes=10, side=3):
    """Keyframes in which a noun's pattern stays while a state's pattern comes or goes."""
    rng = np.random.default_rng(0)
    state, *looks = rng.gamma(1, 2, (1 + len(nouns), 32))
    rising = np.linspace(0, 1, 15)[:, None, None, None]
    features, rows = {}, []
    for verb, amount in zip(verbs, (rising, 1 - rising), strict=True):
        for noun, look in zip(nouns, looks, strict=True):
            for take in range(takes):
                rows.append((f"{verb}-{noun}{take}.mp4", verb, noun))
                features[rows[-1][0]] = (
                    look + amount * state + rng.gamma(1, 1, (15, side, side, 32))
                )
    write_table(folder / "manifest.csv", ["video", "verb", "noun"], rows)
    return folder / "manifest.csv", make_store(folder, features)
