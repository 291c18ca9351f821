"""Real extraction processes, and ways to harm them."""

import json
import logging
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import numpy as np
import psutil

from stores.errors import StoreError
from stores.store import FeatureStore


def finished(store):
    try:
        return len(FeatureStore(store).ids)
    except StoreError:
        return 0


def finished_rows(store):
    try:
        return sum(row.done for row in FeatureStore(store).ledger.rows)
    except StoreError:
        return 0


def written(store):
    """When each finished row's chunk was written."""
    if not finished(store):
        return {}
    return {
        id_: (store / f"features/c.{clip.rows[0]}.0.0.0.0").stat().st_mtime_ns
        for id_, clip in FeatureStore(store).ledger.clips.items()
    }


@contextmanager
def running(*command, **options):
    """A Python process that, with all its children, does not outlive the block."""
    process = psutil.Popen(
        [sys.executable, *map(str, command)],
        **{"stderr": subprocess.PIPE, "text": True} | options,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        yield process
    finally:
        kill_all(process)
        process.communicate()


@contextmanager
def own_scheduler(folder, **worker_options):
    """A scheduler and a worker on loopback. Gives the first, and the option that names it."""
    address = folder / "scheduler.json"
    address.unlink(missing_ok=True)
    quiet = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    quiet += [f"--scheduler-file={address}"]
    with (
        running("-m", "distributed.cli.dask_scheduler", "--port=0", *quiet) as scheduler,
        running("-m", "distributed.cli.dask_worker", "--nthreads=2", *quiet, **worker_options),
    ):
        wait_until(lambda: address.exists() and address.read_text().endswith("}"))
        yield scheduler, f"--scheduler={json.loads(address.read_text())['address']}"


def kill_all(process):
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return found


def meet_another_process(folder, share):
    """A pool's task that ends only once a second process runs it too."""
    (folder / str(os.getpid())).touch()
    wait_until(lambda: len(list(folder.iterdir())) == 2)
    logging.getLogger("longact").warning("said in a child")
    return os.getpid(), share.cores


def descendants(process, marker):
    """`spawn_main` marks dask's workers, and `child.serve` the decoders."""
    found = []
    for child in process.children(recursive=True):
        with suppress(psutil.Error):
            found += [child] * (marker in " ".join(child.cmdline()))
    return found


def assert_same_store(found, wanted):
    found, wanted = FeatureStore(found), FeatureStore(wanted)
    assert sorted(found.ids) == sorted(wanted.ids) and not found.ledger.failures
    for id_ in wanted.ids:
        np.testing.assert_array_equal(found.features(id_), wanted.features(id_))
        np.testing.assert_array_equal(found.times(id_), wanted.times(id_))
