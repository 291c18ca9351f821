"""Where benchmarks keep their files, and how they time two sides against each other."""

import json
import os
import platform
import statistics
import subprocess
import sys
import time
from pathlib import Path

import joblib
import torch

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
WORK = Path(os.environ.get("LONGACT_BENCH_DIR", ROOT / "benchmarks/work"))
I3D_WEIGHTS = SHARED / "weights/i3d_kinetics400_rgb.pt"


def python(*arguments):
    """Run a fresh Python process, as a user's shell would, and return what it printed."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=ROOT, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stderr[-3000:])
    return done.stdout


def longact(*arguments):
    return python("-m", "pipeline", *arguments)


def evaluate(run, *options):
    return json.loads(longact("evaluate", run, "--json", *options))


def seconds(work):
    start = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def compare(title, ours, peer, rounds=3):
    """Time both in turn, so that a drift of the machine hits both, and print the ratio."""
    pairs = [(seconds(ours), seconds(peer)) for _ in range(rounds)]
    ratios = [theirs / mine for mine, theirs in pairs]
    mine, theirs = map(statistics.median, zip(*pairs, strict=True))
    print(
        f"{title}: longact {mine:.4g} s, peer {theirs:.4g} s, "
        f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})",
        flush=True,
    )
    return mine


def hardware():
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    cpu = torch.backends.cpu.get_cpu_capability()
    return (
        f"{joblib.cpu_count()} {platform.machine()} cores ({cpu}){gpu}, torch {torch.__version__}"
    )
