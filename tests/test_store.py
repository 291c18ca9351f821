import itertools
import os
import shutil

import numpy as np
import pytest
import xarray
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from zarr.storage import LocalStore

from stores.clips import Clip
from stores.creation import open_writer
from stores.errors import LongactError, StoreError, VideoError
from stores.selection import select
from stores.store import FeatureStore
from stores.writer import fill_row
from tests.support.videos import spec_for

SPEC = spec_for(segments=3)


def value_of(clip):
    return float(clip.video.read_text())


def fill(path, clips, spec=SPEC, **options):
    """Store each clip's number as its features, and return the ids that needed it."""
    with open_writer(path, spec, (2, 2, 4), **options) as writer:
        todo = writer.plan(clips).todo
        for slot in todo:
            features = np.full((spec.segments, 2, 2, 4), value_of(slot.clip), "float16")
            writer.write(slot, features, np.arange(spec.segments) / 2)
    return [slot.clip.id for slot in todo]


def videos(folder, **values):
    folder.mkdir(exist_ok=True)
    for name, value in values.items():
        (folder / name).write_text(str(value))
    return [Clip(name, folder / name) for name in values]


def contents(path):
    store = FeatureStore(path)
    return {id_: float(store.features(id_).mean()) for id_ in store.ids}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "features.zarr"


def test_plain_zarr_and_xarray_open_it_and_unwritten_rows_are_nan(tmp_path, path):
    clips = videos(tmp_path, a=0, é=2)
    fill(path, [*clips, Clip("gone", tmp_path / "gone")])
    group = zarr.open_group(path, mode="r")
    assert (group.metadata.zarr_format, group["features"].dtype) == (3, np.float16)
    assert group["features"].chunks == (1, 3, 2, 2, 4)
    assert group.attrs["spec"]["segments"] == 3
    data = xarray.open_zarr(path, consolidated=False, chunks=None)
    assert data.ids.values.tolist() == ["a", "é", "gone"]
    assert data.done.values.tolist() == [True, True, False]
    np.testing.assert_array_equal(data.features[:, 0, 0, 0, 0], [0, 2, np.nan])
    np.testing.assert_array_equal(data.times[1], [0, 0.5, 1])


def test_only_new_and_changed_clips_are_redone(tmp_path, path):
    assert fill(path, videos(tmp_path, a=1, b=2)) == ["a", "b"]
    assert fill(path, videos(tmp_path, c=3, b=5, a=1)) == ["c", "b"]
    assert fill(path, [Clip("a", tmp_path / "a", 1, 2)]) == ["a"]
    assert contents(path) == {"a": 1, "b": 5, "c": 3}


def test_moving_and_renaming_videos_costs_nothing(tmp_path, path):
    fill(path, videos(tmp_path / "old", a=1, b=2))
    shutil.rmtree(tmp_path / "old")
    assert fill(path, videos(tmp_path / "new", a=1, renamed=2)) == []
    assert contents(path) == {"a": 1, "renamed": 2}
    assert FeatureStore(path).features("b").mean() == 2


@given(
    st.lists(st.dictionaries(st.sampled_from("abcd"), st.integers(0, 4), min_size=1), max_size=4)
)
@settings(max_examples=15)
def test_after_any_changes_each_clip_has_its_own_features(tmp_path_factory, rounds):
    """Renames, swaps and copies cost nothing, and an open reader is never given another's row."""
    folder, readers = tmp_path_factory.mktemp("changes"), []
    path, held = folder / "s.zarr", {}
    for values in rounds:
        extracted = fill(path, videos(folder, **values))
        assert extracted == [name for name in values if values[name] not in held.values()]
        held = contents(path)
        assert values.items() <= held.items()
        readers.append((reader := FeatureStore(path), dict.fromkeys(reader.ids) | held))
        for reader, wanted in readers:
            for name, value in wanted.items():
                if value in held.values():
                    assert reader.features(name).mean() == value
                else:
                    with pytest.raises(StoreError, match="changed while it was being read"):
                        reader.features(name)


def test_a_clip_that_fails_when_it_is_redone_does_not_keep_its_old_features(tmp_path, path):
    fill(path, clips := videos(tmp_path, a=1))
    with open_writer(path, SPEC, (2, 2, 4)) as writer:
        writer.plan(clips, lambda clips: [VideoError("is cut short")], redo=clips)
    assert "cut short" in FeatureStore(path).ledger.failures["a"] and contents(path) == {}


def test_an_open_reader_notices_a_store_of_other_settings(tmp_path, path):
    fill(path, clips := videos(tmp_path, a=1))
    (reader := FeatureStore(path)).features("a")
    fill(path, clips, spec_for(segments=3, fast=True), replace=True)
    with pytest.raises(StoreError, match="changed while it was being read"):
        reader.features("a")


def test_verify_marks_nothing_while_rows_change_hands(tmp_path, path, monkeypatch, longact):
    fill(path, videos(tmp_path, a=1, b=2))
    read, changes = FeatureStore.read, [[Clip("b", videos(tmp_path, c=3)[0].video)]]

    def read_during_a_write(store, name, rows):
        if (name, rows) != ("features", 1) or not changes:
            return read(store, name, rows)
        with open_writer(path, SPEC, (2, 2, 4)) as writer:
            (slot,) = writer.plan(changes.pop()).todo
            try:
                return read(store, name, rows)
            finally:
                writer.write(slot, np.full((3, 2, 2, 4), 3, "float16"), np.arange(3.0))

    monkeypatch.setattr(FeatureStore, "read", read_during_a_write)
    assert "changed while it was being read" in longact("verify", path, status=1).stderr
    assert contents(path) == {"a": 1, "b": 3}


def test_a_rerun_with_nothing_to_do_changes_no_file(tmp_path, path):
    clips = videos(tmp_path, a=1)
    fill(path, clips)
    before = {file: file.stat().st_mtime_ns for file in path.rglob("*")}
    fill(path, clips)
    assert {file: file.stat().st_mtime_ns for file in path.rglob("*")} == before


def test_features_outlive_a_video_that_is_out_of_reach(tmp_path, path):
    clips = videos(tmp_path, a=1)
    fill(path, clips)
    clips[0].video.unlink()
    fill(path, clips)
    assert select(FeatureStore(path), clips).missing == {}
    assert contents(path) == {"a": 1}


def test_a_failure_is_kept_until_its_clip_leaves(tmp_path, path):
    os.mkfifo(tmp_path / "pipe")
    clips = [Clip("pipe", tmp_path / "pipe"), *videos(tmp_path, a=1), Clip("gone", tmp_path / "x")]
    fill(path, clips)
    assert FeatureStore(path).ledger.failures == {
        "pipe": f"{tmp_path}/pipe: not a file or a folder of frames",
        "gone": f"{tmp_path}/x: no such file",
    }
    fill(path, videos(tmp_path, a=1, b=2))
    assert (FeatureStore(path).ledger.failures, FeatureStore(path).ledger.ids) == ({}, {"a", "b"})


def test_a_half_finished_long_clip_is_forgotten_once_it_leaves(tmp_path, path):
    with open_writer(path, SPEC, (2, 2, 4)) as writer:
        first, _ = writer.plan(videos(tmp_path, long=1), lambda clips: [2]).todo
        writer.write(first, np.ones((3, 2, 2, 4), "float16"), np.arange(3.0))
    fill(path, videos(tmp_path, a=2))
    assert FeatureStore(path).describe()["shape"][0] == 1


def test_stale_and_missing_clips_are_named(tmp_path, path):
    fill(path, videos(tmp_path, a=1, b=2, c=3))
    wanted = [*videos(tmp_path, a=1, b=9, new=4), Clip("c", tmp_path / "moved", 0, 5)]
    changed = "its video, span or region has changed since extraction"
    assert select(FeatureStore(path), wanted).missing == {
        "b": changed,
        "new": "not extracted",
        "c": changed,
    }


def test_other_settings_are_refused_by_name_unless_replaced(tmp_path, path):
    clips, other = videos(tmp_path, a=1), spec_for(segments=5, grid=1)
    fill(path, clips)
    with pytest.raises(StoreError, match=r"segments: 3 there, 5 here\n  grid: None there, 1 here$"):
        fill(path, clips, other)
    assert fill(path, clips, replace=True) == []
    assert fill(path, clips, other, replace=True) == ["a"]
    assert FeatureStore(path).row_shape[0] == 5


def test_replacing_never_touches_what_is_not_a_store(tmp_path):
    clips = videos(tmp_path / "videos", a=1)
    zarr.create_group(tmp_path / "theirs.zarr").create_array("features", data=np.ones(3))
    for target in (tmp_path / "videos", clips[0].video, tmp_path / "theirs.zarr"):
        with pytest.raises(StoreError, match="not a feature store"):
            fill(target, clips, replace=True)
    assert value_of(clips[0]) == 1
    assert zarr.open_array(tmp_path / "theirs.zarr/features")[:].sum() == 3


def test_a_second_writer_is_refused(tmp_path, path):
    with open_writer(path, SPEC, (2, 2, 4)), pytest.raises(LongactError, match="another"):
        fill(path, videos(tmp_path, a=1))


@pytest.mark.parametrize("harm", ["flip", "truncate", "delete"])
def test_damage_never_reads_as_data_and_only_it_is_redone(tmp_path, path, longact, harm):
    fill(path, clips := videos(tmp_path, a=1, b=2))
    chunk = path / "features/c.0.0.0.0.0"
    data = bytearray(chunk.read_bytes())
    data[len(data) // 2] ^= 1
    chunk.write_bytes(data if harm == "flip" else data[:10])
    if harm == "delete":
        chunk.unlink()
    with pytest.raises(StoreError, match="the clip 'a' is damaged"):
        FeatureStore(path).features("a")
    assert "redo these:\n  a\n" in longact("verify", path, status=1).stderr
    assert fill(path, clips) == ["a"]
    assert "all 2 finished rows are sound" in longact("verify", path).stdout


@pytest.mark.parametrize("name", ["ids", "fingerprints", "details", "done"])
def test_a_damaged_ledger_is_rebuilt(tmp_path, path, longact, name):
    clips = videos(tmp_path, a=1, b=2)
    fill(path, clips)
    (path / name / "c.0").write_bytes(b"damaged")
    assert "longact verify" in longact("info", path, status=1).stderr
    assert "rows 0 to 1" in longact("verify", path, status=1).stderr
    fill(path, clips)
    assert contents(path) == {"a": 1, "b": 2}


def test_a_worker_that_outlives_its_job_cannot_write_into_anothers_row(tmp_path, path):
    with open_writer(path, SPEC, (2, 2, 4)) as writer:
        (slot,) = writer.plan(videos(tmp_path, a=1)).todo
    fill(path, videos(tmp_path, b=2))
    with pytest.raises(StoreError, match="taken over"):
        fill_row(writer.store, slot, np.ones((3, 2, 2, 4), "float16"), np.arange(3.0))
    assert contents(path) == {"b": 2}


@pytest.mark.parametrize("scenario", ["create", "update", "shrink", "replace", "swap"])
def test_a_kill_before_any_write_leaves_a_store_that_resumes(tmp_path, monkeypatch, scenario):
    def stopping(write):
        async def wrapped(*arguments, **options):
            if next(writes) >= allowed:
                raise OSError("killed")
            return await write(*arguments, **options)

        return wrapped

    spec = spec_for(segments=2) if scenario == "replace" else SPEC
    for allowed in itertools.count():
        path, writes = tmp_path / f"{allowed}.zarr", itertools.count()
        if scenario != "create":
            fill(path, [*videos(tmp_path, a=1, b=2), *(Clip(n, tmp_path / n) for n in "xy")])
        clips = videos(
            tmp_path, b=3, a=1, **{} if scenario == "shrink" else {"c": 4, "d": 5, "e": 6}
        )
        if scenario == "swap":
            clips = videos(tmp_path, a=2, b=1, c=1)
        with monkeypatch.context() as patch:
            for name in ("_set", "delete"):
                patch.setattr(LocalStore, name, stopping(getattr(LocalStore, name)))
            try:
                fill(path, clips, spec, replace=True)
                break
            except OSError:
                pass
        fill(path, clips, spec, replace=True)
        assert contents(path) == {clip.id: value_of(clip) for clip in clips}
        assert xarray.open_zarr(path, consolidated=False, chunks=None).done.all()
    assert allowed > 8
