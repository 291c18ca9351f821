"""How well clips are classified with default settings, beside logistic regression.

Every run goes through the command line. Stores are kept, since they take most of the time.
"""

import json
import shutil

import numpy as np

from benchmarks.accuracy import FIGHTS, weizmann_manifest
from benchmarks.backbones import STORES, linear_model
from benchmarks.common import (
    SHARED,
    WORK,
    child_seconds,
    command_for,
    evaluate,
    longact,
)
from benchmarks.long_activities import make_activities
from heads.feed import read_input
from heads.labelled_clips import match_features
from heads.run import Run
from stores.manifest import read_manifest
from stores.tables import read_table

JHMDB = [SHARED / f"data/jhmdb/split{number}.csv" for number in (1, 2, 3)]
OPTIONS = STORES | {"i3d-8": [*STORES["i3d"], "--segments=4", "--grid=1", "--pooling=mean"]}
BEST = "i3d", "xclip"
CALIBRATION_BINS = 10


def stores_of(name, manifest, backbones):
    stores = [WORK / f"{name}-{backbone}.zarr" for backbone in backbones]
    for store, backbone in zip(stores, backbones, strict=True):
        longact("extract", manifest, store, *OPTIONS[backbone])
    return stores


def sweep(manifest, stores, *options):
    """Each result by its head, and the runs."""
    out = WORK / "sweeps" / "+".join([manifest.stem, *(store.stem for store in stores)])
    joined = [f"--with={store}" for store in stores[1:]]
    heads = "--head=videograph", "--head=pooling"
    longact("sweep", manifest, stores[0], out, *joined, *heads, "--replace", *options)
    record = json.loads((out / "sweep.json").read_text())
    results = {r["variant"]: r for r in record["results"] if r["metric"] == "accuracy"}
    return results, [out / run for run in record["runs"] if run.startswith("videograph/")]


def regression_hits(run, stores):
    """Whether scikit-learn is right on each of the run's test clips, having learned the others."""
    manifest, features = match_features(Run(run).manifest, stores)
    length, entries = Run(run).input_length, manifest.entries
    clips = (read_input(features, entry.clip.id, length, lambda x: x) for entry in entries)
    means = np.array([clip.features.float().mean(dim=(0, 1, 2)).numpy() for clip in clips])
    labels = np.array([entry.labels[0] for entry in entries])
    is_test = np.array([entry.split == "test" for entry in entries])
    model = linear_model().fit(means[~is_test], labels[~is_test])
    return model.predict(means[is_test]) == labels[is_test]


def calibration_error(run):
    """The expected gap between the best class's score and how often that class is right."""
    rows = read_table(run / "evaluations/test/predictions.csv", ["label"]).rows
    scores = np.array([float(row[f"score:{row['predicted_label']}"]) for row in rows])
    gaps = scores - [row["label"] == row["predicted_label"] for row in rows]
    bins = (scores * CALIBRATION_BINS).astype(int).clip(max=CALIBRATION_BINS - 1)
    return np.abs(np.bincount(bins, gaps)).sum() / len(rows)


def compare(title, manifests, stores, *options):
    """Each head's accuracy, as the mean over the manifests and the seeds."""
    results, runs = zip(*(sweep(m, stores, *options) for m in manifests), strict=True)
    figures = {
        head: f"{np.mean([r[head]['mean'] for r in results]):.1%} "
        f"± {np.mean([r[head]['spread'] for r in results]):.1%}"
        for head in results[0]
    }
    first_seeds = [[run for run in own if run.name.startswith("seed0")] for own in runs]
    hits = [np.concatenate([regression_hits(run, stores) for run in own]) for own in first_seeds]
    figures["logistic regression"] = f"{np.mean([own.mean() for own in hits]):.1%}"
    if not options:
        errors = [calibration_error(run) for own in runs for run in own]
        figures["calibration error"] = f"{np.mean(errors):.3f}"
    print(f"{title}:", ", ".join(f"{name} {text}" for name, text in figures.items()), flush=True)


def jhmdb():
    for backbones in dict.fromkeys([("i3d",), ("xclip",), BEST]):
        compare(f"JHMDB, {' + '.join(backbones)}", JHMDB, stores_of("jhmdb", JHMDB[0], backbones))


def small_sets():
    """Weizmann in three folds by actor, and the fights in five by recording."""
    for name, manifest, folds in (("weizmann", weizmann_manifest(), 3), ("fights", FIGHTS, 5)):
        for backbone in ("i3d", "xclip"):
            stores = stores_of(name, manifest, [backbone])
            compare(f"{name}, {backbone}", [manifest], stores, f"--folds={folds}")


def long_activities():
    clips, (bursts,) = read_manifest(JHMDB[0]), stores_of("jhmdb", JHMDB[0], ["i3d-8"])
    actors = {split: clips.split(split) for split in ("train", "test")}
    manifest, store = make_activities(WORK / "long", bursts, actors)
    longact("train", manifest, store, run := WORK / "long/run", "--replace")
    found, linear = evaluate(run)["accuracy"], regression_hits(run, [store]).mean()
    print(f"long activities: videograph {found:.1%}, logistic regression {linear:.1%}")


def cost():
    """The CPU time of `extract` and of `train` on JHMDB."""
    shutil.rmtree(store := WORK / "cost.zarr", ignore_errors=True)
    for command in (
        ("extract", JHMDB[0], store, *OPTIONS["i3d"]),
        ("train", JHMDB[0], store, WORK / "cost", "--replace"),
    ):
        before = child_seconds()
        longact(*command)
        print(f"{command[0]}: {child_seconds() - before:.0f} s of CPU", flush=True)


if __name__ == "__main__":
    command_for(jhmdb, small_sets, long_activities, cost)()
