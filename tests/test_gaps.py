"""What the commands make of a clip that is damaged in part."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from heads.evaluation import evaluate
from stores.errors import StoreError
from stores.store import FeatureStore
from tests.support.damage import damaged_recording


@pytest.mark.parametrize("options", [(), ("--stride=25",)])
def test_an_hours_glitches_are_reported(here, longact, options):
    Path("videos").mkdir()
    damaged_recording(Path("videos/night.ts"))
    for _ in range(2):
        errors = longact("extract", "videos", "s.zarr", "--segments=64", *options).stderr
        assert "night.ts: 6 s lost" in errors
    described = json.loads(longact("info", "s.zarr", "--json").stdout)
    assert described["seconds_lost_to_damage"] == {"night.ts": 6}


def test_gaps_are_marked_and_no_head_reads_them(here, longact):
    for n in range(4):
        (folder := Path("videos", "ab"[n % 2])).mkdir(parents=True, exist_ok=True)
        damaged_recording(folder / f"{n}.mp4", 44 + 2 * n, (10,))
    longact("extract", "videos", "s.zarr", "--stride=1", "--burst=1", "--segments=5")
    store = FeatureStore("s.zarr")
    is_gap = np.isnan(features := store.features("a/0.mp4")).all(axis=(1, 2, 3))
    assert np.flatnonzero(is_gap).tolist() == list(range(50, 60))  # two whole rows
    np.testing.assert_allclose(store.times("a/0.mp4"), np.arange(220) / 5)
    longact("verify", "s.zarr")

    # The second of five evenly spread positions would fall into the gap.
    longact("train", "videos", "s.zarr", "run", "--head=pooling", "--set=epochs=2")
    scores = evaluate("run", split="all").scores["label"]
    predicted = longact("predict", "run", "videos/a/0.mp4", "--json")
    found = list(json.loads(predicted.stdout)[0]["scores"].values())
    assert np.isfinite(scores).all() and "0.mp4: 2 s lost" in predicted.stderr
    np.testing.assert_allclose(found, scores[0], atol=1e-5)

    assert "repeats the nearest" in longact("export", "s.zarr", "npy").stderr
    exported, pooled = np.load("npy/a_0.npy"), features.max(axis=(1, 2))
    np.testing.assert_array_equal(exported[50:60], pooled[[49] * 5 + [60] * 5])
    for options in ((), ("--source=mine", "--replace")):
        longact("import", "npy", "again.zarr", *options)
        again = FeatureStore("again.zarr").features("a/0.mp4")
        np.testing.assert_array_equal(again[:, 0, 0], pooled)

    shutil.move("videos/a/0.mp4", "videos/a/renamed.mp4")
    longact("extract", "videos", "s.zarr")
    renamed = FeatureStore("s.zarr").ledger.clips["a/renamed.mp4"]
    assert renamed.gaps == tuple(range(50, 60))
    Path(f"s.zarr/features/c.{renamed.rows[10]}.0.0.0.0").unlink()
    with pytest.raises(StoreError, match="is damaged"):
        FeatureStore("s.zarr").features("a/renamed.mp4")
