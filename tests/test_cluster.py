"""The quick part of benchmarks/faults.py, with real worker processes."""

import json
import signal
from contextlib import suppress

import fsspec
import psutil
import pytest

from pipeline.cluster.compute import ComputeOptions
from stores import location
from stores.errors import LongactError, SettingsError
from stores.location import Location
from tests.support.features import make_routines
from tests.support.jobs import (
    assert_same_store,
    descendants,
    finished,
    kill_all,
    own_scheduler,
    running,
    wait_until,
    written,
)
from tests.support.videos import draw_video

CLIPS = 16


@pytest.fixture(scope="module")
def job(tmp_path_factory, seeded_weights, longact):
    """The arguments of an extraction into a given store, and the store of an unbroken one."""
    folder = tmp_path_factory.mktemp("job")
    for seed in range(CLIPS):
        draw_video(folder / f"videos/{seed}.mp4", seed=seed)

    def arguments(store):
        options = ["--weights", seeded_weights, "--size=96", "--segments=16", "--device=cpu"]
        return ["extract", folder / "videos", store, *options]

    longact(*arguments(folder / "serial.zarr"), "--cores=1")
    return arguments, folder / "serial.zarr"


@pytest.mark.parametrize(
    ("where", "harm", "status"),
    [
        ("--cores=2", "kill", -9),
        ("--cores=2", "interrupt", 130),
        ("--workers=2", "interrupt", 130),
        ("--workers=2", "kill a worker", 0),
    ],
)
def test_a_harmed_job_resumes_to_the_serial_store(job, tmp_path, longact, where, harm, status):
    (arguments, serial), store = job, tmp_path / "s.zarr"
    with running("-m", "longact", *arguments(store), where) as process:
        wait_until(lambda: finished(store) > 4)
        members = [process, *process.children(recursive=True)]
        listening = []
        for member in members:
            with suppress(psutil.NoSuchProcess):  # decoders come and go with their tasks
                listening += [c for c in member.net_connections() if c.status == "LISTEN"]
        assert {c.laddr.ip for c in listening} == ({"127.0.0.1"} if "workers" in where else set())
        before_the_harm = written(store)
        if harm == "kill":
            kill_all(process)
        elif harm == "interrupt":
            process.send_signal(signal.SIGINT)
        else:
            descendants(process, "spawn_main")[0].kill()
        errors = process.communicate(timeout=120)[1]
    assert process.returncode == status and "Traceback" not in errors
    assert ("Repeat the command to resume" in errors) == (harm == "interrupt")
    kept = finished(store)
    assert f"{CLIPS - kept} extracted, {kept} up to date" in longact(*arguments(store)).stderr
    assert_same_store(store, serial)
    assert written(store).items() >= before_the_harm.items()


def test_a_running_scheduler_with_an_unreachable_store_a_good_one_and_a_kill(
    job, tmp_path, longact
):
    arguments, serial = job
    with own_scheduler(tmp_path, cwd=tmp_path) as (scheduler, option):
        errors = longact(*arguments("memory://only-here.zarr"), option, status=1).stderr
        assert "cannot do this extraction" in errors and "no such store" in errors
        longact(*arguments(tmp_path / "s.zarr"), option)
        with running("-m", "longact", *arguments(tmp_path / "cut.zarr"), option) as process:
            wait_until(lambda: finished(tmp_path / "cut.zarr"))
            scheduler.kill()
            assert "the scheduler was lost; repeat" in process.communicate(timeout=60)[1]
    assert_same_store(tmp_path / "s.zarr", serial)


def test_a_sweep_on_workers_gives_what_it_does_in_process(tmp_path, longact):
    command = [
        "sweep",
        *make_routines(tmp_path),
        "--head=pooling",
        "--head=transformer",
        "--seeds=2",
        "--set=epochs=3",
    ]
    tables = [longact(*command, tmp_path / n, f"--workers={n}").stdout for n in "02"]
    assert tables[0] == tables[1] and "transformer" in tables[0]


def test_both_stages_work_on_a_store_at_a_url(job, tmp_path, longact):
    (arguments, serial), url = job, "memory://bucket/features.zarr"
    longact(*arguments(url))
    assert_same_store(url, serial)
    longact("verify", url)
    videos = arguments(url)[1]
    rows = "".join(f"{n}.mp4,{videos}/{n}.mp4,{n % 2}\n" for n in range(CLIPS))
    (tmp_path / "m.csv").write_text(f"id,video,label\n{rows}")
    longact("train", tmp_path / "m.csv", url, tmp_path / "run", "--head=pooling")
    assert json.loads(longact("evaluate", tmp_path / "run", "--json").stdout)["clips"] == 4


def test_a_live_lease_is_refused_and_a_dead_one_is_taken_over(monkeypatch):
    monkeypatch.setattr(location, "LEASE_BEAT_SECONDS", 0.1)
    store, files = Location("memory://leased.zarr"), fsspec.filesystem("memory")
    with store.sole_writer(), pytest.raises(LongactError, match="another"), store.sole_writer():
        pass
    files.pipe_file("/leased.zarr.lock", b"left by a killed job")
    with store.sole_writer():
        assert files.cat_file("/leased.zarr.lock") != b"left by a killed job"
    assert not files.exists("/leased.zarr.lock")


def test_options_override_the_place_in_params(tmp_path):
    params = tmp_path / "params.yaml"
    params.write_text("place: {workers: 4, queue: slurm, scheduler: null}")
    assert ComputeOptions.chosen(params, workers=2, device=None) == ComputeOptions(
        workers=2, queue="slurm"
    )
    for text in ("place: {wokers: 4}", "place: {workers: many}", "place: {queue: slurm}", "[", ""):
        params.write_text(text)
        with pytest.raises(SettingsError):
            ComputeOptions.chosen(params)
