"""Running the peer script, and finding its best settings."""

import json
import math
from functools import cache, partial

import joblib
import torch

from benchmarks.common import WORK, hardware, python, seconds

CPU_DECODERS = "decord", "torchcodec", "torchcodec-exact"
CHOSEN = WORK / "peer-settings.json"


def peer(settings, *command, **environment):
    """With huge pages for its tensors, as `longact` has."""
    script = "-m", "benchmarks.peers.extract"
    return python(*script, *settings.split(), *command, THP_MEM_ALLOC_ENABLE="1", **environment)


def best_settings(*command, decoders=CPU_DECODERS, batches=(2, 1, 4)):
    """The peer's options for a sample of the work. Delete `CHOSEN` to have them found again."""
    chosen = json.loads(CHOSEN.read_text()) if CHOSEN.exists() else {}
    if (key := " ".join(map(str, [hardware(), *command]))) not in chosen:
        chosen[key] = _try_settings(command, decoders, batches)
        CHOSEN.write_text(json.dumps(chosen, indent=2))
    print("  the peer runs with", chosen[key], flush=True)
    return chosen[key]


def _try_settings(command, decoders, batches):
    """Try each choice in turn, and keep whatever is faster."""
    cores, on_gpu = joblib.cpu_count(), torch.cuda.is_available()
    layouts = [(cores, 1)] if on_gpu else [(cores, 1), (2, cores), (1, cores)]
    choices = {
        "decoder": [f"--decoder={name}" for name in [*decoders, *["torchcodec-cuda"] * on_gpu]],
        "layout": [f"--workers={workers} --threads={threads}" for workers, threads in layouts],
        "batch": [f"--batch={size}" for size in ((32, 8) if on_gpu else batches)],
    }

    @cache
    def trial(settings):
        try:
            taken = seconds(partial(peer, settings, *command))
        except RuntimeError as error:
            print(f"  trial of {settings}: fails ({str(error).splitlines()[-1]})", flush=True)
            return math.inf
        print(f"  trial of {settings}: {taken:.1f} s", flush=True)
        return taken

    best = {name: options[0] for name, options in choices.items()}
    for name, options in choices.items():
        best[name] = min(options, key=lambda o: trial(" ".join((best | {name: o}).values())))
    return " ".join(best.values())
