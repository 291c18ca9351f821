"""What the default settings learn from real footage, through the command line."""

import csv

import click
import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from benchmarks.common import I3D_WEIGHTS, SHARED, WORK, evaluate, hardware, longact
from stores.tables import write_table
from tests.support.weizmann import ACTORS, make_bends, make_routines

WEIZMANN = SHARED / "data/weizmann"
SEEDS = (0, 1, 2)


def i3d_store(manifest, name):
    store = WORK / name / "features.zarr"
    longact("extract", manifest, store, "--weights", I3D_WEIGHTS, "--replace")
    return store


def trained(manifest, store, name, *options):
    run = store.with_name(name)
    longact("train", manifest, store, run, "--replace", *options)
    return run


def routines():
    manifest = make_routines(WEIZMANN, WORK / "routines", takes=3)
    store = i3d_store(manifest, "routines")
    for seed in SEEDS:
        run = trained(manifest, store, f"videograph{seed}", "--seed", seed)
        scores = {o: evaluate(run, "--order", o)["accuracy"] for o in ("natural", "random")}
        print(f"routines, seed {seed}:", *(f"{o} {s:.1%}" for o, s in scores.items()), flush=True)


def bends():
    manifest, rules = make_bends(WEIZMANN, WORK / "bends", takes=2)
    store = WORK / "bends/features.zarr"
    longact("extract", manifest, store, "--backbone=timm/vgg16.tv_in1k", "--replace")
    for seed in SEEDS:
        run = trained(
            manifest, store, f"states{seed}", "--head=states", "--rules", rules, "--seed", seed
        )
        print(
            f"bending against rising, seed {seed}: {evaluate(run)['verb']['top1']:.1%}", flush=True
        )


def cross_validate(name, clips, folds):
    """`clips` are (video, label, group), and each fold is the groups that it tests on."""
    right = []
    for number, fold in enumerate(folds):
        manifest = WORK / name / "manifest.csv"
        rows = [(*clip, "test" if clip[2] in fold else "train") for clip in clips]
        write_table(manifest, ["video", "label", "group", "split"], rows)
        metrics = evaluate(trained(manifest, i3d_store(manifest, name), f"fold{number}"))
        right.append(metrics["accuracy"] * metrics["clips"])
    print(f"{name}, {len(folds)} folds: {sum(right) / len(clips):.1%} of {len(clips)}", flush=True)


def weizmann():
    videos = sorted(WEIZMANN.glob("*/*.avi"))
    clips = [(video, video.parent.name, video.name.partition("_")[0]) for video in videos]
    cross_validate("weizmann", clips, [{actor} for actor in ACTORS])


def fights():
    with (SHARED / "data/fights/groups.csv").open() as file:
        rows = list(csv.DictReader(file))
    clips = [(SHARED / "data/fights" / row["video"], row["label"], row["group"]) for row in rows]
    _, labels, groups = map(np.array, zip(*clips, strict=True))
    folds = StratifiedGroupKFold(5).split(labels, labels, groups)
    cross_validate("fights", clips, [set(groups[test]) for _, test in folds])


TASKS = {task.__name__: task for task in (routines, bends, weizmann, fights)}


@click.command()
@click.argument("tasks", nargs=-1, type=click.Choice(list(TASKS)))
def main(tasks):
    print(hardware())
    for name in tasks or TASKS:
        TASKS[name]()


if __name__ == "__main__":
    main()
