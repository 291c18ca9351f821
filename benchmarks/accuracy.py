"""What the default settings learn from real footage, through the command line."""

from collections import Counter

import numpy as np

from benchmarks.common import I3D_WEIGHTS, ROOT, SHARED, WORK, command_for, evaluate, longact
from stores.store import FeatureStore
from stores.tables import read_table, write_table
from tests.support.features import cosine
from tests.support.weizmann import make_bends, make_routines

WEIZMANN = SHARED / "data/weizmann"
FIGHTS = SHARED / "data/fights/groups.csv"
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


def routines():
    """Four routines that differ only in order."""
    manifest = make_routines(WEIZMANN, WORK / "routines", takes=3)
    each_seed("routines", manifest, i3d_store(manifest, "routines"), lambda m: m["accuracy"])


def order():
    """The VideoGraph paper's Table 4. Pauses keep a burst across a cut from telling the order."""
    manifest = make_routines(WEIZMANN, WORK / "order", takes=3, pause_frames=8)
    store = i3d_store(manifest, "order", "--segments=32", "--size=112", "--grid=1")
    heads = ["pooling", "actionvlad", "timeception", "videograph:plain", "transformer"]
    sweep(manifest, store, heads, "--set=channels=128", *(f"--order={name}" for name in ORDERS))


def demo():
    """The demo's objects, after `make demo`."""
    for seed in SEEDS:
        run, data = WORK / f"demo/seed{seed}", ROOT / "demo/objects"
        options = "--head=states", "--set=epochs=20", "--seed", seed, "--replace"
        longact("train", data / "manifest.csv", data / "features.zarr", run, *options)
        forwards = evaluate(run)
        evaluate(run, "--order=reversed")
        rows = read_table(
            run / "evaluations/test-reversed/predictions.csv", ["verb", "predicted_verb"]
        ).rows
        backwards = Counter(row["predicted_verb"] for row in rows if row["verb"] == "open")
        scores = (f"{output} {forwards[output]['top1']:.1%}," for output in ("verb", "noun"))
        print(
            f"demo, seed {seed}:",
            *scores,
            f"opening played backwards: {dict(backwards)}",
            flush=True,
        )


def bends():
    """Bending down against rising."""
    manifest, rules = make_bends(WEIZMANN, WORK / "bends", takes=2)
    store = WORK / "bends/features.zarr"
    longact("extract", manifest, store, "--backbone=timm/vgg16.tv_in1k", "--replace")
    options = "--head=states", "--rules", rules
    each_seed("bends", manifest, store, lambda metrics: metrics["verb"]["top1"], *options)


def weizmann_manifest():
    rows = [(v, v.parent.name, v.name.partition("_")[0]) for v in sorted(WEIZMANN.glob("*/*.avi"))]
    write_table(manifest := WORK / "weizmann/manifest.csv", ["video", "label", "group"], rows)
    return manifest


def cost_of_fast(name, manifest):
    stores = [
        i3d_store(manifest, name + "".join(flag), "--segments=16", "--grid=1", *flag)
        for flag in ([], ["--fast"])
    ]
    exact, lowered = map(FeatureStore, stores)
    cosines = [
        cosine(exact.features(id_)[place], lowered.features(id_)[place])
        for id_ in exact.ids
        for place in np.flatnonzero(exact.times(id_) == lowered.times(id_))
    ]
    spread = f"median {np.median(cosines):.4f}, least {min(cosines):.4f}"
    print(f"cosine of {len(cosines)} of {16 * len(exact.ids)} bursts that stayed: {spread}")
    for store in stores:
        sweep(manifest, store, ["pooling"], "--folds=3", "--seeds=1")


def fast_weizmann():
    cost_of_fast("weizmann", weizmann_manifest())


def fast_fights():
    cost_of_fast("fights", FIGHTS)


if __name__ == "__main__":
    command_for(routines, order, demo, bends, fast_weizmann, fast_fights)()
