import json
from pathlib import Path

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
        # The plain head max-pools space, as `export` does.
        options = {"preset": "plain", "settings": {"epochs": 3, "nodes": 9}}
        run = train(manifest, features, features.with_suffix(".run"), **options)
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
        for number, slot in enumerate(plan.todo):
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


def test_maxima_are_never_exported_as_means(tmp_path, longact):
    store = make_store(tmp_path, {"a.mp4": np.ones((2, 1, 1, 4))}, grid=1)
    errors = longact("export", store, tmp_path / "out", "--pooling=mean", status=2).stderr
    assert "already max-pooled" in errors


@pytest.mark.parametrize(("options", "fps"), [((), 25), (("--fps=12.5",), 12.5)])
def test_ms_tcn_gets_a_centred_column_for_each_frame(here, longact, options, fps):
    draw_video(Path("videos/a.mp4"), 86)
    longact("extract", "videos", "s.zarr", "--stride=4", "--burst=7", "--grid=1", *options)
    longact("export", "s.zarr", "npy", "--layout=CxT")
    columns, bursts = np.load("npy/a.npy"), FeatureStore("s.zarr").features("a.mp4")[:, 0, 0]
    assert columns.shape == (40, 86 * fps / 25)
    assert json.loads(Path("npy/index.json").read_text())["fps"] == fps
    middles = 4 * np.arange(len(bursts)) + 3
    for frame, column in enumerate(columns.T):
        distances = abs(middles - frame)
        assert any((column == burst).all() for burst in bursts[distances == distances.min()])
    longact("import", "npy", "again.zarr")
    again = FeatureStore("again.zarr")
    np.testing.assert_array_equal(again.features("a.mp4")[:, 0, 0], bursts)
    assert again.spec == FeatureStore("s.zarr").spec


@pytest.mark.parametrize("name", ["abcd0", "added"])
def test_an_export_that_was_changed_is_imported_as_it_is_and_claims_no_backbone(
    here, longact, name
):
    longact("export", make_routines(here, per_class=1)[1], "npy")
    np.save(f"npy/{name}.npy", np.full((16, 24), 7.0))
    longact("import", "npy", "s.zarr")
    store = FeatureStore("s.zarr")
    assert (store.features({"abcd0": "abcd0.mp4"}.get(name, name)) == 7).all()
    assert (store.spec.backbone, store.row_shape[0]) == ("imported", 16)


def save_features(folder, seed, names=range(12)):
    Path(folder).mkdir(exist_ok=True)
    for name in names:
        np.save(f"{folder}/{name}.npy", np.random.default_rng([seed, name]).random((10 + name, 4)))
    write_table(Path("m.csv"), ["video", "label"], [(n, "ab"[n % 2]) for n in names])


def test_imports_are_alike_only_if_they_share_a_file_or_a_name(here, longact):
    def spec(folder, store, *options):
        longact("import", folder, store, *options)
        return FeatureStore(store).spec

    save_features("one", 1), save_features("two", 2, range(20, 24))
    first = spec("one", "1.zarr")
    assert first != spec("two", "2.zarr")
    assert spec("one", "3.zarr", "--source=tsn") == spec("two", "4.zarr", "--source=tsn")
    save_features("same names", 3)
    assert "--source 'tsn'" in longact("import", "same names", "3.zarr", status=1).stderr
    assert f"--source '{first.source}'" in longact("import", "two", "1.zarr", status=1).stderr
    save_features("one", 1, range(14))
    assert spec("one", "1.zarr") == spec("two", "1.zarr", f"--source={first.source}") == first
    assert len(FeatureStore("1.zarr").ids) == 18


@pytest.mark.parametrize("options", [(), ("--source=tsn",)])
def test_a_run_refuses_the_features_of_a_second_import(here, longact, options):
    save_features("day1", 1), save_features("day2", 2)
    longact("import", "day1", "s.zarr", *options)
    train("m.csv", "s.zarr", "run", head="pooling", settings={"epochs": 1})
    assert "12 finished rows" in longact("import", "day2", "s.zarr", *options).stderr
    assert ("changed" if options else "source") in longact("evaluate", "run", status=1).stderr


def test_a_bad_file_costs_no_row(here, longact):
    save_features("npy", 1)
    longact("import", "npy", "s.zarr")
    np.save("npy/3.npy", np.full((13, 4), np.nan))
    for options in ((), ("--step-seconds=2", "--replace")):
        assert "3.npy" in longact("import", "npy", "s.zarr", *options, status=1).stderr
        assert len(FeatureStore("s.zarr").ids) == 12


def test_spans_of_imported_recordings_are_cut_by_their_times(here, longact):
    Path("npy").mkdir()
    rows = []
    for n in range(10):
        np.save(f"npy/r{n}.npy", np.eye(2).repeat([20, 10 + n], axis=0))
        rows += [("", f"r{n}", 0, 10, "early"), (f"r{n}-late", f"r{n}", 10, 15, "late")]
    write_table(Path("m.csv"), ["id", "video", "start", "stop", "label"], rows)
    longact("import", "npy", "s.zarr", "--step-seconds=0.5")
    train("m.csv", "s.zarr", "run", head="pooling")
    assert evaluate("run", split="all").scores["label"].argmax(axis=1).tolist() == [0, 1] * 10

    Path("new.csv").write_text("id,video,start,stop,label\nr0,r0.mp4,10,15,late")
    assert evaluate("run", manifest="new.csv").scores["label"][0, 1] > 0.6
    for row, cause in {"r0,r0,50,60": "lies outside", "r0,long.mp4,1,2": "unclear"}.items():
        Path("new.csv").write_text(f"id,video,start,stop\n{row}")
        assert cause in longact("evaluate", "run", "--manifest=new.csv", status=1).stderr
