"""Batch jobs, through stand-ins for Slurm's commands. benchmarks/services.py uses the real ones."""

import os
import signal
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import dask_jobqueue
import pytest
import yaml
from distributed import Security

from longact_runtime import tls
from pipeline.cluster import queue_listing
from pipeline.cluster.compute import QUEUES, ComputeOptions
from pipeline.cluster.pool import Pool
from tests.support import plugin
from tests.support.jobs import assert_same_store, finished, running, wait_until
from tests.support.videos import draw_video

ROOT = Path(__file__).parents[1]
JOB = {"cores": 2, "memory": "100MB", "interface": "lo"}
# A job is a process group, and starts in the home folder as it does under PBS.
COMMANDS = {
    "sbatch": """cd ~; setsid bash -c "$(cat "$1")" >>queue.log 2>&1 &
        echo $! >>submitted; echo "Submitted batch job $!" """,
    "scancel": 'echo "$1" >>~/cancelled; kill -- "-$1" 2>/dev/null',
    "squeue": """for job in $(cat ~/submitted); do
        if ps -o stat= -p "$job" | grep -qv Z; then echo "$job,RUNNING,None"; fi; done""",
}


@pytest.fixture
def queue(here, monkeypatch):
    """Installs the commands. Calling it replaces some of them."""

    def install(**scripts):
        for name, script in scripts.items():
            (here / "bin" / name).write_text(f"#!/bin/bash\n{script}\n")
            (here / "bin" / name).chmod(0o755)

    for folder in ("bin", "my home"):
        (here / folder).mkdir()
    monkeypatch.setenv("HOME", str(here / "my home"))
    monkeypatch.setenv("PATH", str(here / "bin"), prepend=os.pathsep)
    monkeypatch.setattr("pipeline.cluster.roster.POLL_SECONDS", 0.05)
    install(**COMMANDS)
    return install


@pytest.fixture
def failure(queue, here, longact):
    """The output of an extraction that must fail, and must leave no keys behind."""
    draw_video(here / "videos/a.mp4", 8)

    def run(name="slurm", status=1, **settings):
        section = {f"jobqueue.{name}.{key}": value for key, value in (JOB | settings).items()}
        with dask.config.set(section):
            place = f"--queue={name}", "--workers=2"
            errors = longact("extract", "videos", "s.zarr", *place, status=status).stderr
        assert not list(here.glob(".longact-*"))
        return errors

    return run


def jobs(what):
    return (Path.home() / what).read_text().split()


def test_a_job_of_two_workers_starts_elsewhere_and_is_replaced_when_killed(
    queue, here, monkeypatch, longact
):
    for seed in range(8):
        draw_video(here / f"videos/{seed}.mp4", 8, seed)
    for folder in (here, Path.home()):
        (folder / "pipeline.py").write_text("raise SystemExit('the wrong module was imported')")
    settings = {"jobqueue": {"slurm": JOB | {"processes": 2}}}
    (here / "dask.yaml").write_text(yaml.safe_dump(settings))
    environment = os.environ | {
        "DASK_CONFIG": str(here / "dask.yaml"),
        "PYTHONPATH": f"{ROOT}:{plugin.install(here / 'site')}",
    }
    command = "extract", "videos", "s.zarr", "--backbone=tiny", "--queue=slurm", "--workers=1"
    with running("-m", "longact", *command, "--device=cpu", env=environment) as process:
        try:
            wait_until(lambda: finished("s.zarr") or process.poll() is not None)
            os.killpg(int(jobs("submitted")[0]), signal.SIGKILL)
            errors = process.communicate(timeout=180)[1]
        finally:
            subprocess.run(["bash", "-c", "xargs -I{} kill -9 -- -{} <~/submitted 2>/dev/null"])
    assert process.returncode == 0 and "Traceback" not in errors, errors
    assert len(jobs("submitted")) == 2 and jobs("cancelled") == jobs("submitted")
    assert (Path.home() / "queue.log").read_text().count("Start worker at: ") == 4
    assert not list(here.glob(".longact-*"))
    monkeypatch.setattr("extract.settings.load_backbone", plugin.tiny_backbone)
    longact("extract", "videos", "serial.zarr", "--device=cpu")
    assert_same_store("s.zarr", "serial.zarr")


def test_a_broken_tls_connection_leaves_the_others_alone():
    tls.dask_setup()
    keys = Security.temporary()

    def connect():
        near, far = socket.socketpair()
        listener = keys.get_listen_args("scheduler")["ssl_context"]
        with ThreadPoolExecutor() as thread:
            accepted = thread.submit(listener.wrap_socket, far, server_side=True)
            near = keys.get_connection_args("client")["ssl_context"].wrap_socket(near)
            return near, accepted.result()

    (healthy, other_end), (broken, dead) = connect(), connect()
    other_end.send(b"hello")
    assert healthy.recv(5) == b"hello"  # which also takes in the last of the handshake
    dead.close()
    with broken, pytest.raises(OSError):
        broken.send(b"lost")
    healthy.setblocking(False)
    with healthy, other_end, pytest.raises(ssl.SSLWantReadError):
        healthy.recv(1)


@pytest.mark.filterwarnings("ignore:OAR Job memory")
@pytest.mark.parametrize("name", QUEUES)
def test_a_rejected_job_ends_with_what_the_queue_said(queue, failure, name):
    submit = getattr(dask_jobqueue, QUEUES[name]).job_cls.submit_command
    queue(**{submit: "echo invalid account specified >&2; exit 1"})
    settings = {"htcondor": {"disk": "1GB"}, "lsf": {"use-stdin": False, "lsf-units": "mb"}}
    errors = failure(name, **settings.get(name, {}))
    assert f"{name} did not take a job" in errors and "invalid account specified" in errors


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"job-script-prologue": ["echo no module named cuda >&2", "exit 3"]}, "named cuda"),
        ({"python": "/no/python", "shared-temp-directory": "~"}, "/no/python: No such file"),
    ],
)
def test_a_job_that_dies_at_its_start_ends_with_its_log(queue, failure, settings, said):
    queue(squeue="exit 1")
    errors = failure(**settings)
    assert "ended before its worker joined" in errors and said in errors
    assert len(jobs("submitted")) == 2 and said in (Path.home() / "queue.log").read_text()


@pytest.mark.parametrize(
    ("then", "said"), [("echo 7,CANCELLED,None", "7,CANCELLED"), ("true", "no longer listed")]
)
def test_a_pending_job_is_reported_and_waited_for_until_it_is_gone(queue, failure, then, said):
    queue(
        sbatch="echo Submitted batch job 7",
        scancel="true",
        squeue=f"""echo >>~/asked; case $(wc -l <~/asked) in
            1) echo 7,PENDING,Priority;; 2) exit 1;; 3) echo 7,PENDING,Resources;; *) {then};;
            esac""",
    )
    errors = failure()
    assert "pending" in errors and errors.count("7,PENDING,Resources") == 1 and said in errors


def test_the_jobs_that_the_queue_takes_go_on_without_those_that_it_refuses(queue, failure):
    queue(
        sbatch="mkdir ~/one 2>/dev/null && echo 7 || { echo QOSMaxSubmitJobs >&2; exit 1; }",
        scancel="true",
        squeue="mkdir ~/asked && echo 7,PENDING,None || echo 7,NODE_FAIL,None",
    )
    warning, _, error = failure().partition("Error: ")
    assert "Going on with the other jobs" in warning and "QOSMaxSubmitJobs" in warning
    assert "7,NODE_FAIL" in error


def test_ctrl_c_cancels_the_pending_jobs(queue):
    queue(sbatch="echo $$ | tee -a ~/submitted", scancel="echo $1 >>~/cancelled")
    settings = {f"jobqueue.slurm.{key}": value for key, value in JOB.items()}

    def interrupt(roster):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, dask.config.set(settings):
        patch.setattr("pipeline.cluster.roster.Roster.wait", interrupt)
        with pytest.raises(KeyboardInterrupt), Pool(ComputeOptions(queue="slurm", workers=2)) as p:
            p.admit(print, print, "this test")
    assert jobs("submitted") and sorted(jobs("cancelled")) == sorted(jobs("submitted"))


@pytest.mark.parametrize(
    ("name", "settings", "said"),
    [
        ("htcondor", {}, "set disk under jobqueue.htcondor"),
        ("slurm", {"memory": None}, "set memory under jobqueue.slurm"),
        ("slurm", {"memory": "plenty"}, "plenty"),
        ("slurm", {"processes": 3}, "processes must be from 1"),
        ("slurm", {"shared-temp-directory": "~/none"}, "my home/none: cannot hold"),
    ],
)
def test_a_wrong_setting_is_named(failure, name, settings, said):
    assert said in failure(name, status=2, **settings)


@pytest.mark.parametrize(
    ("name", "waiting", "ended"),
    [
        (
            "pbs",
            "1.head me batch dask -- 1 2 4gb 00:30 Q   -- ",
            "2.head me q d 9 1 2 4gb 0:30 C 0:1",
        ),
        ("sge", "  1 0.5 dask me qw 01/05/2027 10:00:00 1", "  2 0.5 dask me Eqw 01/05/2027 1"),
        ("lsf", "1 me PEND normal head - dask", "2 me EXIT normal head node dask"),
        ("htcondor", "1.0 me 1/5 10:00 0+00:00:00 I 0", "2.0 me 1/5 10:00 0+00:00:01 H 0"),
    ],
)
def test_a_listing_tells_waiting_jobs_from_ended_ones(queue, name, waiting, ended):
    command = queue_listing.LISTINGS[name][0].split()[0]
    queue(**{command: f"echo 'Job ID'; echo '{waiting}'; echo '{ended}'"})
    listed = queue_listing.list_jobs(name)
    assert {number: job.has_ended for number, job in listed.items()} == {"1": False, "2": True}
