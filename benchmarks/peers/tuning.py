"""Running the peer script, and finding its best settings."""

from functools import cache, partial

import joblib
import torch
import torchcodec

from benchmarks.common import python, seconds


def peer(settings, *command):
    """With huge pages for its tensors, as `longact` has."""
    script = "-m", "benchmarks.peers.extract"
    return python(*script, *settings.split(), *command, THP_MEM_ALLOC_ENABLE="1")


@cache
def best_settings(*command, decoders=("decord", "torchcodec", "torchcodec-exact")):
    """Try each choice in turn on a sample of the work, and keep whatever is faster."""
    cores, on_gpu = joblib.cpu_count(), torch.cuda.is_available()
    if on_gpu and "+cu" in torchcodec.__version__:
        decoders = [*decoders, "torchcodec-cuda"]
    layouts = [(cores, 1)] if on_gpu else [(1, cores), (2, cores), (cores, 1)]
    choices = {
        "decoder": [f"--decoder={name}" for name in decoders],
        "layout": [f"--workers={workers} --threads={threads}" for workers, threads in layouts],
        "batch": [f"--batch={size}" for size in ((32, 8) if on_gpu else (2, 1, 4))],
        "memory": ["--channels-last=yes", "--channels-last=no"],
    }

    @cache
    def trial(settings):
        taken = seconds(partial(peer, settings, *command))
        print(f"  trial of {settings}: {taken:.1f} s", flush=True)
        return taken

    best = {name: options[0] for name, options in choices.items()}
    for name, options in choices.items():
        best[name] = min(options, key=lambda o: trial(" ".join((best | {name: o}).values())))
    print("  the peer runs with", *best.values())
    return " ".join(best.values())
