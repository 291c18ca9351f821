"""A store and runs that 0.1.0 wrote (commit 0c7cd82), with the scores that it gave them.

They hold made-up features from `tests.support.features`, and must never be written anew.
"""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest

from heads.evaluation import evaluate
from stores.manifest import read_clips
from stores.store import FeatureStore
from stores.verification import verify
from tests.support.features import make_routines

RELEASED = Path(__file__).with_name("released")


@pytest.fixture
def released(tmp_path):
    return shutil.copytree(RELEASED / "0.1.0", tmp_path / "released")


def test_a_released_store_opens_whole(released, tmp_path):
    manifest, again = make_routines(tmp_path / "again", per_class=3, segments=8, channels=8)
    old, new = FeatureStore(released / "features.zarr"), FeatureStore(again)
    assert (old.ids, old.spec, old.lacking(read_clips(manifest))) == (new.ids, new.spec, {})
    for id_ in new.ids:
        np.testing.assert_array_equal(old.features(id_), new.features(id_))
        np.testing.assert_array_equal(old.times(id_), new.times(id_))
    assert verify(released / "features.zarr").damage == []


@pytest.mark.parametrize("head", ["videograph", "pooling"])
def test_a_released_run_gives_its_scores(released, head):
    with (released / head / "evaluations/all/predictions.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    wanted = [[float(v) for k, v in row.items() if k.startswith("score:")] for row in rows]
    found = evaluate(released / head, split="all", device="cpu").scores["label"]
    np.testing.assert_allclose(found, wanted, atol=1e-5)
