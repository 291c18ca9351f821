"""One writer at a time for a store at a URL."""

import pickle
import threading
import time
from contextlib import ExitStack

import fsspec
import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from stores import location
from stores.clips import Clip
from stores.creation import open_writer
from stores.errors import LongactError, StoreError
from stores.location import Location
from stores.store import FeatureStore
from stores.writer import fill_row
from tests.support.videos import draw_video, spec_for

BEAT = 0.05
URL, LOCK = "buckets://one/s.zarr", "one/s.zarr.lock"
ROW = np.ones((2, 1, 1, 3), "float16"), np.arange(2.0)


class Buckets(MemoryFileSystem):
    """As in S3, a path starts with its bucket. One heartbeat stalls while `awake` is clear."""

    protocol, store, pseudo_dirs = "buckets", {}, [""]
    awake, stalled = threading.Event(), threading.Event()

    @classmethod
    def _strip_protocol(cls, path):
        return str(path).removeprefix("buckets://").strip("/")

    def pipe_file(self, path, value, **options):
        if not path.startswith("one/"):
            raise PermissionError(f"{path} is in someone else's bucket")
        is_a_beat = "beat" in threading.current_thread().name
        if is_a_beat and not (self.awake.is_set() or self.stalled.is_set()):
            self.stalled.set()
            self.awake.wait(10)
        super().pipe_file(path, value, **options)


@pytest.fixture(autouse=True)
def files(monkeypatch):
    monkeypatch.setattr(location, "LEASE_BEAT_SECONDS", BEAT)
    fsspec.register_implementation("buckets", Buckets, clobber=True)
    Buckets.store.clear(), Buckets.awake.set(), Buckets.stalled.clear()
    return Buckets()


def assert_busy(where):
    with pytest.raises(LongactError, match="another"), Location(where).sole_writer():
        pass


def contents(files):
    return {name: files.cat_file(name) for name in files.find("one") if ".lock" not in name}


def test_a_live_lease_is_refused_and_a_dead_one_is_taken_over(files):
    store = Location(URL)
    with store.sole_writer():
        assert_busy(URL)
    files.pipe_file(LOCK, b"left by a killed job")
    with store.sole_writer():
        assert files.cat_file(LOCK) != b"left by a killed job"
    assert not files.store


def test_a_writer_of_0_4_0_is_respected(files, monkeypatch):
    """It rewrites its lock as a token and the time, whoever holds it."""

    def beat(*_):
        files.pipe_file(LOCK, f"{'0' * 32} {time.time()}".encode())

    with pytest.raises(StoreError, match="lost its lock"), (store := Location(URL)).sole_writer():
        wait = time.sleep
        files.pipe_file("one/s.zarr/a/file", b"")
        beat(), wait(BEAT), beat()
        store.delete("a")
    assert files.cat_file(LOCK).startswith(b"000")
    monkeypatch.setattr(time, "sleep", beat)
    assert_busy(URL)


def test_after_a_long_pause_neither_a_writer_nor_its_workers_write(files, tmp_path):
    (video := tmp_path / "a").write_text("a")
    with ExitStack() as successor:
        with open_writer(URL, spec_for(segments=2), (1, 1, 3)) as writer:
            (slot,) = writer.plan([Clip("a", video)]).todo
            on_a_worker = FeatureStore(pickle.loads(pickle.dumps(writer.store.location)), "r+")
            fill_row(on_a_worker, slot, *ROW)
            # The worst moment: the heartbeat has found the lock its own, and is about to write.
            Buckets.awake.clear(), Buckets.stalled.wait(10)
            second = successor.enter_context(open_writer(URL, spec_for(segments=2), (1, 1, 3)))
            Buckets.awake.set()
            before = contents(files)
            for write in (
                lambda: fill_row(on_a_worker, slot, 2 * ROW[0], ROW[1]),
                lambda: writer.mark_done({slot: None}),
                lambda: writer.mark_failed(slot.row, "a cause"),
                lambda: writer.record_versions({"longact": "1"}),
                lambda: writer.rewrite({}),
                lambda: writer.store.location.delete("features"),
            ):
                with pytest.raises(StoreError, match="lost its lock"):
                    write()
        assert contents(files) == before and files.exists(LOCK)
        second.write(slot, *ROW)
    assert FeatureStore(URL).ids == ["a"] and not files.exists(LOCK)


def test_an_extractions_rows_are_written_under_its_lease(files, here, monkeypatch, longact):
    def taken_over(store, *row):
        Buckets.awake.clear(), Buckets.stalled.wait(10)
        with Location(URL).sole_writer():
            Buckets.awake.set()
        fill_row(store, *row)

    monkeypatch.setattr("extract.work.fill_row", taken_over)
    draw_video(here / "videos/a.mp4", 8)
    assert "lost its lock" in longact("extract", "videos", URL, status=1).stderr
    assert not files.glob("one/s.zarr/features/c*")


def test_a_store_at_a_buckets_root_keeps_its_lock_in_that_bucket(files):
    with open_writer("buckets://one", spec_for(segments=2), (1, 1, 3)):
        assert_busy("buckets://one/")
    assert FeatureStore("buckets://one").ids == [] and not files.glob("one/*lock*")


@pytest.mark.parametrize("spelling", ["file://{}", "file://localhost{}/", "local://{}", "{uri}"])
def test_a_file_url_is_the_folder_itself(tmp_path, spelling):
    folder = tmp_path / "new folder/s.zarr"
    with open_writer(spelling.format(folder, uri=folder.as_uri()), spec_for(segments=2), (1, 1, 3)):
        assert_busy(folder)
    assert FeatureStore(folder).ids == []
