import json

import numpy as np
import pytest
import zarr

from extract.job import extract
from extract.settings import FeatureSettings
from heads.evaluation import evaluate
from heads.training import train
from stores.clips import Clip
from stores.creation import open_writer
from stores.errors import StoreError
from stores.exchange import export_features
from stores.store import FeatureStore
from stores.tables import write_table
from stores.writer import StoreWriter
from tests.support.features import ORDERS, event_features, make_routines, make_store
from tests.support.videos import draw_video, spec_for


def test_a_fixed_stride_takes_several_rows_and_resumes_among_them(
    tmp_path, seeded_weights, monkeypatch
):
    videos, path = draw_video(tmp_path / "videos/a.mp4", 80).parent, tmp_path / "s.zarr"
    common = {"weights": seeded_weights, "size": 32, "burst": 16}
    settings = FeatureSettings(segments=4, stride=8, **common)
    marks, mark_done = [], StoreWriter.mark_done

    def full_after_two(writer, slots):
        marks.append(slots)
        if len(marks) == 3:
            raise OSError(28, "No space left on device")
        mark_done(writer, slots)

    monkeypatch.setattr(StoreWriter, "mark_done", full_after_two)
    with pytest.raises(StoreError, match="the disk is full"):
        extract(videos, path, settings)
    assert FeatureStore(path).ids == []
    extract(videos, path, settings)
    assert len(marks) == 4

    group = zarr.open_group(path, mode="r")
    assert group["ids"][:].tolist() == ["a.mp4"] * 3
    np.testing.assert_allclose(group["times"][:].ravel(), [*np.arange(9) * 8 / 25, *[np.nan] * 3])
    extract(videos, tmp_path / "even.zarr", FeatureSettings(segments=9, **common))
    np.testing.assert_array_equal(
        *(FeatureStore(p).features("a.mp4") for p in (path, tmp_path / "even.zarr"))
    )

    draw_video(videos / "a.mp4", 30)
    extract(videos, path, settings)
    assert FeatureStore(path).times("a.mp4").tolist() == pytest.approx([0, 0.32])
    assert zarr.open_group(path, mode="r")["features"].shape[0] == 1


@pytest.mark.parametrize("layout", ["TxC", "CxT"])
def test_export_then_import_gives_the_same_run(tmp_path, longact, layout):
    manifest, store = make_routines(tmp_path, per_class=5)
    longact("export", store, tmp_path / "npy", "--layout", layout)
    array = np.load(tmp_path / "npy/abcd0.npy")
    assert (array.shape, array.dtype) == ((16, 24) if layout == "TxC" else (24, 16), np.float32)
    index = json.loads((tmp_path / "npy/index.json").read_text())
    assert (index["window"], index["clips"]["abcd0.npy"]["times"]) == (8, list(range(16)))
    longact("import", tmp_path / "npy", tmp_path / "imported.zarr")
    scores = []
    for features in (store, tmp_path / "imported.zarr"):
        run = train(
            manifest, features, features.with_suffix(".run"), settings={"epochs": 3, "nodes": 9}
        )
        scores.append(evaluate(run.folder).scores["label"])
    np.testing.assert_array_equal(*scores)
    (tmp_path / "npy/abcd0.npy").unlink()
    assert "abcd0.npy" in longact("import", tmp_path / "npy", tmp_path / "b.zarr", status=1).stderr


def test_exported_names_never_collide_or_leave_the_folder(tmp_path, longact):
    ids = [
        "../../up",
        "/etc/x",
        "a/b.mp4",
        "a_b.avi",
        "A_B",
        "P01_01.MP4",
        "é" * 300,
        "é" * 301,
        "..",
    ]
    with open_writer(tmp_path / "s.zarr", spec_for(segments=2), (1, 1, 3)) as writer:
        plan = writer.plan(
            [Clip(id_, tmp_path) for id_ in ids], found=list(map(str, range(len(ids))))
        )
        for number, slot in enumerate(plan.todo.values()):
            writer.write(slot, np.full((2, 1, 1, 3), number, "float16"), np.arange(2.0))
    longact("export", tmp_path / "s.zarr", tmp_path / "npy")
    listed = json.loads((tmp_path / "npy/index.json").read_text())["clips"]
    assert {path.name for path in (tmp_path / "npy").glob("*.npy")} == listed.keys()
    assert len({name.casefold() for name in listed}) == len(ids) and "P01_01.npy" in listed
    assert [ids[int(np.load(tmp_path / "npy" / name)[0, 0])] for name in listed] == ids
    assert "holds other files" in longact("export", tmp_path / "s.zarr", tmp_path, status=1).stderr


def test_published_features_of_any_length_train_a_head_without_videos(tmp_path, longact):
    rng, rows = np.random.default_rng(0), []
    for label, events in ORDERS.items():
        for take in range(10):
            rows.append((f"{label}{take}", label))
            vectors = event_features(events, rng, segments=rng.integers(20, 200), side=1)[:, 0, 0]
            np.save(tmp_path / f"{label}{take}.npy", vectors.T)
    write_table(tmp_path / "m.csv", ["video", "label"], rows)
    longact("import", tmp_path, tmp_path / "s.zarr", "--step-seconds=0.5")
    store = FeatureStore(tmp_path / "s.zarr")
    np.testing.assert_array_equal(store.features("cadb9")[:, 0, 0], vectors.astype("float16"))
    assert store.times("cadb9")[-1] == (len(vectors) - 1) / 2
    train(tmp_path / "m.csv", tmp_path / "s.zarr", tmp_path / "run", head="transformer")
    assert evaluate(tmp_path / "run").metrics["accuracy"] == 1


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.full((5, 4), 1e6), "too large"),
        (np.full((5, 4), np.nan), "NaN"),
        (np.zeros((5, 7)), "7 channels"),
        (np.zeros(4), "T x C"),
        (np.array([{}]), "not a plain NumPy array"),
    ],
)
def test_unusable_arrays_are_named(tmp_path, longact, array, message):
    for name, content in {"a": np.ones((3, 4)), "b": np.ones((3, 4)), "odd": array}.items():
        np.save(tmp_path / f"{name}.npy", content)
    errors = longact("import", tmp_path, tmp_path / "s.zarr", "--layout=TxC", status=1).stderr
    assert "odd.npy" in errors and message in errors


@pytest.mark.parametrize("pooling", ["max", "mean"])
def test_space_is_pooled_whatever_the_signs(tmp_path, pooling):
    maps = np.random.default_rng(0).normal(np.linspace(-4, 4, 16), 1, (5, 3, 3, 16)).astype("f2")
    export_features(make_store(tmp_path, {"a.mp4": maps}), tmp_path / "out", pooling=pooling)
    wanted = getattr(maps.astype("f4"), pooling)(axis=(1, 2))
    np.testing.assert_array_equal(np.load(tmp_path / "out/a.npy"), wanted)
