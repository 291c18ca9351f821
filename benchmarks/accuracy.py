"""What the default settings learn from real footage, through the command line."""

import click

from benchmarks.common import I3D_WEIGHTS, SHARED, WORK, evaluate, hardware, longact
from stores.tables import write_table
from tests.support.weizmann import make_bends, make_routines

WEIZMANN = SHARED / "data/weizmann"
SEEDS = (0, 1, 2)
ORDERS = ("natural", "reversed", "random")


def i3d_store(manifest, name, *options):
    store = WORK / name / "features.zarr"
    longact("extract", manifest, store, "--weights", I3D_WEIGHTS, "--replace", *options)
    return store


def each_seed(title, manifest, store, metric, *options):
    for seed in SEEDS:
        run = store.with_name(f"seed{seed}")
        longact("train", manifest, store, run, "--replace", "--seed", seed, *options)
        scores = (f"{order} {metric(evaluate(run, '--order', order)):.1%}" for order in ORDERS)
        print(f"{title}, seed {seed}:", *scores, flush=True)


def sweep(manifest, store, heads, *options):
    heads = [f"--head={head}" for head in heads]
    table = longact(
        "sweep", manifest, store, store.with_name("sweep"), "--replace", *heads, *options
    )
    print(store.parent.name, table, sep="\n", flush=True)


def routines_data():
    manifest = make_routines(WEIZMANN, WORK / "routines", takes=3)
    return manifest, i3d_store(manifest, "routines")


def routines():
    """Four routines that differ only in order."""
    each_seed("routines", *routines_data(), lambda metrics: metrics["accuracy"])


def order():
    """The VideoGraph paper's Table 4, on those routines."""
    heads = [
        "pooling",
        "actionvlad",
        "timeception",
        "videograph",
        "videograph:authors",
        "transformer",
    ]
    sweep(*routines_data(), heads, *(f"--order={name}" for name in ORDERS))


def bends():
    """Bending down against rising."""
    manifest, rules = make_bends(WEIZMANN, WORK / "bends", takes=2)
    store = WORK / "bends/features.zarr"
    longact("extract", manifest, store, "--backbone=timm/vgg16.tv_in1k", "--replace")
    options = "--head=states", "--rules", rules
    each_seed("bends", manifest, store, lambda metrics: metrics["verb"]["top1"], *options)


def weizmann():
    """The ten plain classes, leaving one actor out."""
    manifest = WORK / "weizmann/manifest.csv"
    rows = [(v, v.parent.name, v.name.partition("_")[0]) for v in sorted(WEIZMANN.glob("*/*.avi"))]
    write_table(manifest, ["video", "label", "group"], rows)
    sweep(manifest, i3d_store(manifest, "weizmann"), ["pooling", "videograph"], "--folds=9")


def fights():
    """Five folds that keep each recording together."""
    manifest = SHARED / "data/fights/groups.csv"
    sweep(manifest, i3d_store(manifest, "fights"), ["pooling", "videograph"], "--folds=5")


TASKS = {task.__name__: task for task in (routines, order, bends, weizmann, fights)}


@click.command()
@click.argument("tasks", nargs=-1, type=click.Choice(list(TASKS)))
def main(tasks):
    print(hardware())
    for name in tasks or TASKS:
        TASKS[name]()


if __name__ == "__main__":
    main()
