"""Small versions of benchmarks/accuracy.py."""

import json

from tests.support.weizmann import make_bends, make_routines


def test_videograph_learns_the_order_of_real_actions(shared, kinetics_weights, tmp_path, longact):
    manifest = make_routines(shared / "data/weizmann", tmp_path, takes=2)
    store, run = tmp_path / "features.zarr", tmp_path / "run"
    longact(
        "extract", manifest, store, "--weights", kinetics_weights, "--segments=16", "--size=112"
    )
    longact("train", manifest, store, run, "--set=nodes=32", "--set=channels=128")
    assert json.loads(longact("evaluate", run, "--json").stdout)["accuracy"] >= 0.9
    assert (
        json.loads(longact("evaluate", run, "--order=random", "--json").stdout)["accuracy"] <= 0.5
    )


def test_the_state_head_tells_bending_from_rising(shared, tmp_path, longact):
    manifest, rules = make_bends(shared / "data/weizmann", tmp_path, takes=1)
    store, run = tmp_path / "features.zarr", tmp_path / "run"
    longact("extract", manifest, store, "--backbone=timm/vgg16.tv_in1k", "--size=112")
    longact("train", manifest, store, run, "--head=states", "--rules", rules)
    assert json.loads(longact("evaluate", run, "--json").stdout)["verb"]["top1"] >= 0.9
