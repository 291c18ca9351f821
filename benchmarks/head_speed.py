"""A VideoGraph training step at the paper's size, against the paper's equations as written."""

from functools import partial
from pathlib import Path

import click
import torch

from benchmarks.common import compare, hardware
from heads.base import Batch
from heads.loop import train_step
from heads.tasks import Task
from heads.videograph.model import VideoGraph, VideoGraphSettings
from stores.classes import ClassList
from tests.support.literal import literal_videograph


class LiteralVideoGraph(VideoGraph):
    forward = literal_videograph


def stepper(kind, clips, device):
    task = Task("single-label", {"label": list("0123456789")}, ClassList())
    head = kind(VideoGraphSettings(grid=7), task, (64, 7, 7, 1024)).to(device)
    head.classifier.train(clips > 1)  # its batch norm cannot train on one video
    features = torch.rand(clips, 64, 7, 7, 1024, device=device)
    batch = Batch(features, None, {"label": torch.arange(clips, device=device) % 10})
    return partial(train_step, head, torch.optim.AdamW(head.parameters()), batch, {})


def peak_gigabytes(step, device):
    """The most memory in use during a step, the process's own included on the CPU."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        step()
        return torch.cuda.max_memory_allocated() / 1e9
    Path("/proc/self/clear_refs").write_text("5")
    step()
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9


@click.command()
@click.option("--rounds", default=3)
def main(rounds):
    print(hardware())
    # On a GPU: the paper's batch, against as many literal steps as it takes to fit it.
    device, clips, literal_clips = ("cuda", 32, 4) if torch.cuda.is_available() else ("cpu", 1, 1)
    ours = stepper(VideoGraph, clips, device)
    print(f"longact, {clips} at once: {peak_gigabytes(ours, device):.2f} GB")
    literal = stepper(LiteralVideoGraph, literal_clips, device)
    print(f"literal, {literal_clips} at once: {peak_gigabytes(literal, device):.2f} GB")
    steps = range(clips // literal_clips)
    compare({f"{clips} videos": ours}, lambda: [literal() for _ in steps], rounds)


if __name__ == "__main__":
    main()
