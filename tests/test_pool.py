"""How tasks reach workers. These are real dask workers, but in this process, which is quick."""

import logging
import os
import threading
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from distributed import LocalCluster, get_worker
from distributed.core import Status

from longact_runtime.devices import choose_device
from pipeline.cluster import extraction
from pipeline.cluster.compute import ComputeOptions
from pipeline.cluster.gpus import deal_gpus, visible_gpus
from pipeline.cluster.pool import MAX_DEATHS, Pool
from pipeline.cluster.roster import Roster
from pipeline.experiments import sweep
from stores.errors import LongactError
from stores.store import FeatureStore
from tests.support.features import make_routines
from tests.support.jobs import meet_another_process, wait_until
from tests.support.videos import draw_video

# Tasks are pickled, so what they share with a test is found through this module.
seen = []


@pytest.fixture
def cluster(monkeypatch):
    """One worker of four threads, until a test asks for more."""
    monkeypatch.setattr("pipeline.cluster.roster.POLL_SECONDS", 0.05)
    seen.clear()
    threads = torch.get_num_threads()
    with LocalCluster(
        n_workers=1,
        threads_per_worker=4,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        memory_limit=0,
        silence_logs=logging.CRITICAL,
    ) as cluster:
        yield cluster
    torch.set_num_threads(threads)
    choose_device.cache_clear()


def pool_of(cluster, exclusive=False, device="cpu"):
    return Pool(ComputeOptions(scheduler=cluster.scheduler_address, device=device), exclusive)


def grow(cluster, workers):
    cluster.scale(workers)
    wait_until(lambda: len(cluster.scheduler.running) == workers)


def nothing(*_):
    pass


def run_once_all_have_begun(*arguments, real=sweep._run_trial):
    cluster, meeting, random_generator = seen[0]
    seen.append(get_worker().name)
    grow(cluster, 4)
    meeting.wait(30)
    with random_generator:
        return real(*arguments)


def test_a_sweep_spreads_over_workers_that_join_late(cluster, tmp_path, monkeypatch, longact):
    """The first worker has a thread for every run, and the others come once it has begun."""
    seen.append((cluster, threading.Barrier(4), threading.Lock()))
    monkeypatch.setattr("pipeline.cluster.worker._alone", nullcontext())  # they share this process
    monkeypatch.setattr(sweep, "_run_trial", run_once_all_have_begun)
    options = "--head=pooling:plain", "--set=epochs=1", "--seeds=4"
    place = f"--scheduler={cluster.scheduler_address}"
    longact("sweep", *make_routines(tmp_path, 5), tmp_path / "sweep", *options, place)
    assert sorted(seen[1:]) == [0, 1, 2, 3]


@pytest.mark.parametrize("sees_the_videos", [True, False])
def test_a_late_worker_gets_the_opening_check(cluster, here, monkeypatch, longact, sees_the_videos):
    def provenance(embedder):
        return {"device": f"that of worker {get_worker().name}"}

    def exists(path, real=Path.exists):
        is_late = "Dask-Default" in threading.current_thread().name and get_worker().name == 1
        return real(path) and not (is_late and path.suffix == ".mp4" and not sees_the_videos)

    def update(roster, real=Roster.update):
        try:
            real(roster)
        except LongactError:
            seen.append("answered")
            raise
        if [worker.stage for worker in roster.workers.values()] == ["ready", "ready"]:
            seen.append("answered")

    def do(*arguments, real=extraction.Work.do):
        """The job must not end before the late worker's answer is in."""
        grow(cluster, 2)
        wait_until(lambda: "answered" in seen, 10)
        real(*arguments)

    draw_video(here / "videos/a.mp4", 8)
    monkeypatch.setattr(Roster, "update", update)
    monkeypatch.setattr(extraction, "provenance", provenance)
    monkeypatch.setattr(extraction.Work, "do", do)
    monkeypatch.setattr(Path, "exists", exists)
    command = "extract", "videos", "s.zarr", f"--scheduler={cluster.scheduler_address}"
    errors = longact(*command, status=0 if sees_the_videos else 1).stderr
    store = FeatureStore("s.zarr")
    assert len(store.attributes["written_with"]) == 1 + sees_the_videos
    assert ("cannot see" in errors) != sees_the_videos and not store.ledger.failures


def die(*_):
    """Leave the cluster as a killed job does, and be replaced."""
    cluster, worker = seen[0], get_worker()
    cluster.sync(cluster.scheduler.remove_worker, worker.address, stimulus_id="test", close=False)
    cluster.scale(len(cluster.worker_spec) + 1)


def die_of_poison(item, share):
    seen.append(item)
    return die() if item == "poison" else item


def test_a_death_counts_only_against_the_task_that_was_running(cluster):
    seen.append(cluster)
    with pool_of(cluster, exclusive=True) as pool:
        pool.admit(nothing, nothing, "this test")
        results = dict(pool.map(die_of_poison, ["poison", *"abc"]))
    assert results == {"poison": None, "a": "a", "b": "b", "c": "c"}
    assert Counter(seen[1:]) == {"poison": MAX_DEATHS, "a": 1, "b": 1, "c": 1}


def test_workers_that_keep_dying_in_their_check_end_the_wait(cluster):
    seen.append(cluster)
    with pool_of(cluster) as pool, pytest.raises(LongactError, match="3 workers in a row died"):
        pool.admit(die, nothing, "this test")


def name_of_worker(*_):
    return get_worker().name


def test_the_tasks_of_a_paused_worker_go_to_another(cluster, monkeypatch, caplog):
    monkeypatch.setattr("pipeline.cluster.connection.MAX_PAUSE_SECONDS", 0.2)
    grow(cluster, 2)
    with pool_of(cluster) as pool:
        pool.admit(nothing, nothing, "this test")
        cluster.loop.add_callback(setattr, cluster.workers[0], "status", Status.paused)
        wait_until(lambda: len(cluster.scheduler.running) == 1)
        assert {name for _, name in pool.map(name_of_worker, range(4))} == {1}
    assert "paused for lack of memory" in caplog.text


@pytest.mark.parametrize(
    ("workers", "taken", "hands"),
    [
        ([("abcd", 16)], "", ["abcd"]),
        ([("abcd", 2)], "", ["ab"]),
        ([("abcd", 8)] * 2, "", ["ac", "bd"]),
        ([("abcd", 4)] * 4, "", ["a", "b", "c", "d"]),
        ([("ab", 4)] * 4, "", ["a", "b", "a", "b"]),
        ([("abcd", 8)], "ac", ["bd"]),  # it replaces one that died
        ([("abcd", 8)], "abcda", ["b"]),
        ([("ab", 4), ("cd", 4), ("", 4)], "", ["ab", "cd", ""]),  # jobs that share a node
        ([("abc", 4), ("bca", 4), ("cab", 4)], "", ["a", "b", "c"]),  # as dask-cuda starts them
    ],
)
def test_gpus_are_dealt_so_that_all_are_used_and_few_are_shared(workers, taken, hands):
    assert deal_gpus(workers, taken) == list(map(list, hands))


@pytest.fixture
def four_gpus(monkeypatch):
    choose_device.cache_clear()
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda n: SimpleNamespace(uuid=n))
    monkeypatch.setattr("longact_runtime.devices._why_unusable", lambda device: None)


def device_at_the_meeting(item, share):
    seen[0].wait(30)
    return get_worker().name, share.device


def test_every_thread_of_every_worker_gets_a_task_and_they_use_all_gpus(cluster, four_gpus):
    seen.append(threading.Barrier(8))
    grow(cluster, 2)
    with pool_of(cluster, device="auto") as pool:
        pool.admit(nothing, nothing, "this test")
        places = Counter(place for _, place in pool.map(device_at_the_meeting, range(8)))
    assert sorted(device for _, device in places) == [f"cuda:{n}" for n in range(4)]
    assert set(places.values()) == {2}


def test_a_worker_with_two_gpus_trains_two_runs_at_once(cluster, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda n: SimpleNamespace(uuid=n))
    with pool_of(cluster, exclusive=True, device="auto") as pool:
        pool.admit(repr, nothing, "this test")
        cores = dict(result for _, result in pool.map(meet_another_process, [tmp_path] * 2))
    assert list(cores.values()) == [2, 2] and os.getpid() not in cores
    assert "said in a child" in caplog.messages


@pytest.mark.gpu
def test_real_gpus_have_names_of_their_own():
    assert len(set(visible_gpus("auto"))) == torch.cuda.device_count()
    assert visible_gpus("cpu") == visible_gpus("cuda:0") == []
