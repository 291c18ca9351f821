"""Long activities with Breakfast's real sequences of actions, acted out by JHMDB's features.

A JHMDB class stands for each of Breakfast's actions. Each of a video's 64 segments is the I3D
feature of a random 8-frame burst of that class: from JHMDB's training clips for the 450 videos to
learn from, and from its test clips for the 355 to test on.
"""

import tarfile
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from benchmarks.common import SHARED, longact
from pipeline.datasets.breakfast import TEST_PEOPLE
from stores.store import FeatureStore
from stores.tables import write_table

SEGMENTS = 64
TRAINING_VIDEOS = 450


def action_sequences():
    """Each Breakfast video's name, and its action at evenly spread moments."""
    with tarfile.open(SHARED / "data/annotations/breakfast/segmentation.tar.gz") as archive:
        for member in sorted(filter(tarfile.TarInfo.isfile, archive), key=lambda m: m.name):
            spans = list(ElementTree.parse(archive.extractfile(member)).iter("MotionLabel"))
            ends = np.array([int(span.get("endPoint")) for span in spans])
            moments = (np.arange(SEGMENTS) + 0.5) / SEGMENTS * ends[-1]
            yield Path(member.name).stem, [spans[i].get("name") for i in ends.searchsorted(moments)]


def make_activities(folder, bursts_store, actors, is_tested=TEST_PEOPLE["paper"].__contains__):
    """A manifest and a store. `actors` has the JHMDB entries for "train" and for "test"."""
    rng, store, bursts = np.random.default_rng(0), FeatureStore(bursts_store), defaultdict(list)
    for split, entries in actors.items():
        for entry in entries:
            features = store.features(entry.clip.id).mean(axis=(1, 2), dtype=np.float32)
            bursts[split, entry.labels[0]].extend(features)
    classes = sorted({name for _, name in bursts})
    sequences = dict(action_sequences())
    actions = sorted({action for sequence in sequences.values() for action in sequence})
    stand_in = {action: classes[number % len(classes)] for number, action in enumerate(actions)}

    tested = [name for name in sequences if is_tested(int(name[1:3]))]
    others = [n for n in sequences if n not in tested and int(n[1:3]) not in TEST_PEOPLE["paper"]]
    videos = {"train": rng.choice(others, TRAINING_VIDEOS, replace=False), "test": tested}
    (folder / "features").mkdir(parents=True, exist_ok=True)
    rows = []
    for split, names in videos.items():
        for name in names:
            pools = [bursts[split, stand_in[action]] for action in sequences[name]]
            np.save(folder / f"features/{name}.npy", [p[rng.integers(len(p))] for p in pools])
            rows.append((name, name.rpartition("_")[2], split, name[:3]))
    write_table(folder / "manifest.csv", ["video", "label", "split", "group"], rows)
    longact("import", folder / "features", folder / "features.zarr", "--layout=TxC", "--replace")
    return folder / "manifest.csv", folder / "features.zarr"
