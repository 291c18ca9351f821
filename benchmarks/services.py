"""Both stages through a real one-node Slurm and a real S3 server, started here on loopback.

`slurm` needs root and Debian's slurm-wlm and munge. `s3` needs SeaweedFS's `weed` on the PATH.
"""

import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import click
import fsspec
import psutil

from benchmarks.common import I3D_WEIGHTS, longact
from tests.support.jobs import assert_same_store, finished, kill_all, running, wait_until
from tests.support.videos import draw_video

SLURM_SETTINGS = """\
ClusterName=bench
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket={folder}/munge.socket
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000
PartitionName=main Nodes=localhost Default=YES State=UP
"""
DASK_SETTINGS = """\
jobqueue:
  slurm:
    cores: 1
    memory: 4GB
    interface: lo
    walltime: "00:10:00"
    log-directory: {folder}/logs
    shared-temp-directory: {folder}
"""


def serve(stack, *command):
    server = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    stack.callback(kill_all, server)


def extraction(folder, store):
    return [
        "extract",
        folder / "videos",
        store,
        "--weights",
        I3D_WEIGHTS,
        "--size=96",
        "--segments=32",
    ]


def slurm(stack, folder):
    (folder / "slurm.conf").write_text(SLURM_SETTINGS.format(folder=folder))
    (folder / "dask.yaml").write_text(DASK_SETTINGS.format(folder=folder))
    os.environ |= {
        "SLURM_CONF": str(folder / "slurm.conf"),
        "DASK_CONFIG": str(folder / "dask.yaml"),
    }
    (key := folder / "munge.key").touch(0o600)
    key.write_bytes(os.urandom(128))
    files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
    serve(stack, "munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
    wait_until((folder / "munge.socket").exists)
    serve(stack, "slurmctld", "-D")
    serve(stack, "slurmd", "-D", "-N", "localhost")
    wait_until(lambda: "idle" in subprocess.getoutput("sinfo"))
    stack.callback(subprocess.run, ["scancel", "--user=root"])

    store, place = folder / "slurm.zarr", ["--queue=slurm", "--workers=1"]
    with running("-m", "longact", *extraction(folder, store), *place) as job:
        wait_until(lambda: finished(store))
        subprocess.run(["scancel", "--user=root"], check=True)
        errors = job.communicate(timeout=200)[1]
    assert job.returncode == 0, errors
    assert_same_store(store, folder / "serial.zarr")
    logs = [log.read_text() for log in (folder / "logs").glob("*.err")]
    assert len(logs) >= 2 and all("tls://127.0.0.1" in log for log in logs)
    print(f"slurm: {len(logs)} jobs over TLS, the first cancelled; the store equals the serial one")
    print(longact("sweep", folder / "videos", store, folder / "sweep", "--head=pooling", *place))
    failing_jobs([*extraction(folder, folder / "never.zarr"), *place])


def failing_jobs(command):
    for title, directive, said in [
        ("a rejected job", "--partition=none", "invalid partition"),
        ("a job that cannot open its log", "--output=/no/folder/log", "FAILED"),
        ("a job cancelled while pending", "--begin=now+1hour", "CANCELLED"),
    ]:
        settings = {"DASK_JOBQUEUE__SLURM__JOB_EXTRA_DIRECTIVES": repr([directive])}
        with running("-m", "longact", *command, env=os.environ | settings) as job:
            if "pending" in title:
                next(line for line in job.stderr if "PENDING" in line)
                subprocess.run(["scancel", "--user=root"], check=True)
            errors = job.communicate(timeout=200)[1]
        assert job.returncode == 1 and said in errors and "Traceback" not in errors, errors
        print(f"slurm: {title} ends with\n{errors[errors.index('Error: ') :]}")


def s3(stack, folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = 20_000 + free.getsockname()[1] % 10_000  # its gRPC ports lie 10,000 higher
    ports = [
        f"-{name}.port={port + n}" for n, name in enumerate(("s3", "master", "volume", "filer"))
    ]
    os.environ |= {"AWS_ACCESS_KEY_ID": "bench", "AWS_SECRET_ACCESS_KEY": "bench-secret"}
    os.environ |= {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    (folder / "weed").mkdir()
    local = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"]
    serve(
        stack,
        "weed",
        "server",
        "-s3",
        f"-dir={folder}/weed",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=32",  # each bucket takes several
        *local,
        *ports,
    )

    def bucket_made():
        with suppress(Exception):
            for bucket in ("bench", "root"):
                fsspec.filesystem("s3").makedirs(bucket, exist_ok=True)
            return True

    wait_until(bucket_made)
    store = "s3://bench/features.zarr"
    with running("-m", "longact", *extraction(folder, store)):
        wait_until(lambda: finished(store))
    longact(*extraction(folder, store), "--workers=2")  # takes over the killed job's lease
    assert_same_store(store, folder / "serial.zarr")
    print("s3: killed, then resumed on two workers; the store equals the serial one")
    print(longact("verify", store))
    longact("train", folder / "videos", store, folder / "run", "--head=pooling")
    print(longact("evaluate", folder / "run"))
    paused_writer(folder, "s3://root")


def paused_writer(folder, store):
    """A request that was under way when the process stopped may still land."""

    def objects():
        return fsspec.filesystem("s3", use_listings_cache=False).find(store, detail=True)

    with running("-m", "longact", *extraction(folder, store)) as job:
        wait_until(lambda: finished(store))
        job.suspend()
        longact(*extraction(folder, store))
        before = objects()
        job.resume()
        errors = job.communicate(timeout=200)[1]
    assert job.returncode == 1 and "has lost its lock" in errors, errors
    assert_same_store(store, folder / "serial.zarr")
    changed = [name for name, details in objects().items() if details != before.get(name)]
    assert len(changed) <= 1, changed
    print(f"s3: a paused writer at a bucket's root lost its lock; {len(changed)} late writes")


@click.command(help=__doc__)
@click.argument("service", type=click.Choice(["slurm", "s3"]))
def main(service):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for seed in range(16):
            draw_video(folder / "videos" / "ab"[seed % 2] / f"{seed}.mp4", seed=seed)
        longact(*extraction(folder, folder / "serial.zarr"))
        {"slurm": slurm, "s3": s3}[service](stack, folder)


if __name__ == "__main__":
    main()
