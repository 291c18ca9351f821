"""The quick part of benchmarks/faults.py, with real worker processes."""

import json
import os
import signal
from contextlib import suppress
from pathlib import Path

import dask
import psutil
import pytest

from pipeline.cluster.compute import ComputeOptions
from stores.errors import SettingsError
from stores.writer import StoreWriter
from tests.support import plugin
from tests.support.features import make_routines
from tests.support.jobs import (
    assert_same_store,
    descendants,
    finished,
    finished_rows,
    kill_all,
    own_scheduler,
    running,
    wait_until,
    written,
)
from tests.support.videos import draw_video

CLIPS = 24


@pytest.fixture(scope="module")
def job(tmp_path_factory, seeded_weights, longact):
    """The arguments of an extraction into a given store, and the store of an unbroken one."""
    folder = tmp_path_factory.mktemp("job")
    for seed in range(CLIPS):
        draw_video(folder / f"videos/{seed}.mp4", seed=seed)

    def arguments(store):
        options = ["--weights", seeded_weights, "--size=96", "--segments=8", "--device=cpu"]
        return ["extract", folder / "videos", store, *options]

    longact(*arguments(folder / "serial.zarr"), "--cores=1")
    return arguments, folder / "serial.zarr"


def test_a_job_that_is_harmed_again_and_again_resumes_to_the_serial_store(job, tmp_path):
    (arguments, serial), store = job, tmp_path / "s.zarr"
    for where, harm, status in [
        ("--cores=2", "kill", -9),
        ("--cores=2", "interrupt", 130),
        ("--workers=2", "interrupt", 130),
        ("--workers=2", "kill a worker", 0),
    ]:
        kept = written(store)
        with running("-m", "longact", *arguments(store), where, process_group=0) as process:
            wait_until(lambda kept=kept: finished(store) > len(kept))
            assert listening_on(process) == ({"127.0.0.1"} if "workers" in where else set())
            before_the_harm = written(store) | kept
            if harm == "kill":
                kill_all(process)
            elif harm == "interrupt":
                os.killpg(process.pid, signal.SIGINT)  # as a terminal does
            else:
                descendants(process, "spawn_main")[0].kill()
            errors = process.communicate(timeout=180)[1]
        assert process.returncode == status and "Traceback" not in errors, errors
        assert errors.endswith("Repeat the command to resume.\n") == (harm == "interrupt"), errors
        assert f"{len(kept)} clips are up to date, {CLIPS - len(kept)} to extract" in errors
        assert written(store).items() >= before_the_harm.items()
    assert_same_store(store, serial)


def test_workers_share_one_video_and_an_interrupt_keeps_its_finished_rows(
    tmp_path, seeded_weights, longact, device
):
    video, store = draw_video(tmp_path / "videos/a.mp4", 519), tmp_path / "s.zarr"
    options = "--weights", seeded_weights, "--size=32", "--stride=1", "--segments=8"
    command = "extract", video.parent, store, *options, f"--device={device}"
    with running("-m", "longact", *command, "--workers=2", process_group=0) as process:
        # There are 64 rows, and 16 in a task.
        wait_until(lambda: finished_rows(store) and decoding_workers(process) == 2)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(180) == 130
    assert 0 < finished_rows(store) < 64
    longact(*command)
    longact("extract", video.parent, tmp_path / "serial.zarr", *command[3:], "--cores=1")
    assert_same_store(store, tmp_path / "serial.zarr")


def decoding_workers(process):
    return sum(bool(descendants(w, "child.serve")) for w in descendants(process, "spawn_main"))


def listening_on(process):
    addresses = set()
    for member in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):  # decoders come and go with their tasks
            addresses |= {c.laddr.ip for c in member.net_connections() if c.status == "LISTEN"}
    return addresses


def test_a_running_scheduler_serves_both_stages_until_it_is_killed(tmp_path, monkeypatch, longact):
    """Its worker is in another folder, so relative paths must be made absolute for it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(site := plugin.install(tmp_path / "site"))
    monkeypatch.setenv("PYTHONPATH", f"{Path(__file__).parents[1]}:{site}")
    for seed in range(4):
        draw_video(Path(f"videos/{seed}.mp4"), 8, seed)
    sweep = ["sweep", *(path.relative_to(tmp_path) for path in make_routines(tmp_path, 5))]
    sweep += ["--head=pooling:plain", "--head=transformer", "--seeds=2", "--set=epochs=2"]

    def extract(store, *place, status=0):
        return longact("extract", "videos", store, "--backbone=tiny", *place, status=status).stderr

    with own_scheduler(tmp_path, cwd=site) as (scheduler, place):
        errors = extract("memory://only-here.zarr", place, status=1)
        assert "cannot do this extraction" in errors and "no such store" in errors
        extract("s.zarr", place), extract("serial.zarr")
        assert_same_store("s.zarr", "serial.zarr")
        table = longact(*sweep, "on-workers", place).stdout
        assert table == longact(*sweep, "in-process").stdout and "transformer" in table
        monkeypatch.setattr(StoreWriter, "mark_done", lambda *_: scheduler.kill())
        with dask.config.set({"distributed.comm.timeouts.connect": "3s"}):
            assert "the scheduler was lost; repeat" in extract("cut.zarr", place, status=1)


def test_both_stages_work_on_a_store_at_a_url(here, longact):
    url = "memory://bucket/features.zarr"
    for seed in range(8):
        draw_video(here / "videos" / "ab"[seed % 2] / f"{seed}.mp4", 8, seed)
    longact("extract", "videos", url), longact("extract", "videos", "s.zarr")
    assert_same_store(url, "s.zarr")
    longact("verify", url)
    longact("train", "videos", url, "run", "--head=pooling", "--preset=plain", "--set=epochs=1")
    assert json.loads(longact("evaluate", "run", "--json").stdout)["clips"] == 2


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
