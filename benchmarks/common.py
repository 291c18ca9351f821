"""Where benchmarks keep their files, and how they time two sides against each other."""

import compileall
import inspect
import io
import json
import os
import platform
import subprocess
import sys
import tarfile
import time
from functools import partial
from pathlib import Path

import click
import joblib
import numpy as np
import torch

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
WORK = Path(os.environ.get("LONGACT_BENCH_DIR", ROOT / "benchmarks/work"))
I3D_WEIGHTS = SHARED / "weights/i3d_kinetics400_rgb.pt"
VERSION_0_3 = "715a9b1"


def python(*arguments, folder=ROOT, **environment):
    """Run a fresh Python process, as a user's shell would, and return what it printed."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(done.stderr[-3000:])
    return done.stdout


def longact(*arguments, **environment):
    return python("-m", "longact", *arguments, **environment)


def released(commit):
    """A function like `longact` that runs an earlier commit, on today's libraries.

    Give it absolute paths. Version 0.3.0 reads only the stores that it made itself.
    """
    folder = WORK.resolve() / "released" / commit
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    # Version 0.3.0 opens videos with an option that av has dropped since.
    video = folder / "extract/decoding/video.py"
    video.write_text(video.read_text().replace('metadata_errors="ignore",', ""))
    compileall.compile_dir(folder, quiet=1)  # as an installation does
    command = "from pipeline.cli import main; main(prog_name='longact')"
    return partial(python, "-c", command, folder=folder, PYTHONPATH=str(folder))


def evaluate(run, *options):
    return json.loads(longact("evaluate", run, "--json", *options))


def seconds(work):
    start = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def child_seconds():
    """The CPU time of the child processes that have ended, in user and system mode."""
    return sum(os.times()[2:4])


def compare(sides, peers, rounds=3):
    """Time each named side and peer in turn, so that a drift of the machine hits them all."""
    taken = np.array(
        [[seconds(w) for w in (*sides.values(), *peers.values())] for _ in range(rounds)]
    ).T
    for name, theirs in zip(peers, taken[len(sides) :], strict=True):
        for title, mine in zip(sides, taken, strict=False):
            least, median, most = np.quantile(theirs / mine, [0, 0.5, 1])
            times = f"longact {np.median(mine):.4g} s, {name} {np.median(theirs):.4g} s"
            print(f"{title}: {times}, {median:.2f}x ({least:.2f} to {most:.2f})", flush=True)
    return np.median(taken[0])


def command_for(*tasks):
    """A command that runs the named tasks, or all. Those that take `rounds` are given it."""
    by_name = {task.__name__: task for task in tasks}

    @click.command()
    @click.argument("names", nargs=-1, type=click.Choice(list(by_name)))
    @click.option("--rounds", default=3, help="Of each comparison.")
    def main(names, rounds):
        print(hardware(), flush=True)
        for task in map(by_name.get, names or by_name):
            task(*[rounds] * len(inspect.signature(task).parameters))

    return main


def hardware():
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    cpu = torch.backends.cpu.get_cpu_capability()
    return (
        f"{joblib.cpu_count()} {platform.machine()} cores ({cpu}){gpu}, torch {torch.__version__}"
    )
