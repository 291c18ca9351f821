"""Training VideoGraph: a step against the paper's equations, an epoch against the authors' form."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import command_for, compare
from benchmarks.peers.extract import DEVICE
from benchmarks.repeated import repeated_clip
from heads.feed import MEMORY_GB, Feed
from heads.loop import Trainer, train_step
from heads.recipe import AUTHORS_RECIPE
from heads.tasks import Batch, task_of
from heads.tasks.single_label import SingleLabel
from heads.videograph.authors import AuthorsSettings, AuthorsVideoGraph
from heads.videograph.model import VideoGraph, VideoGraphSettings
from stores.classes import ClassList
from stores.manifest import read_manifest
from stores.store import FeatureStore
from tests.support.literal import literal_videograph

EPOCH_CLIPS = 64


class LiteralVideoGraph(VideoGraph):
    forward = literal_videograph


def stepper(kind, clips):
    task = SingleLabel({"label": list("0123456789")}, ClassList())
    head = kind(VideoGraphSettings(grid=7), task, (64, 7, 7, 1024)).to(DEVICE)
    head.classifier.train(clips > 1)  # its batch norm cannot train on one video
    features = torch.rand(clips, 64, 7, 7, 1024, device=DEVICE)
    batch = Batch(features, None, {"label": torch.arange(clips, device=DEVICE) % 10})
    return partial(train_step, head, torch.optim.AdamW(head.parameters()), batch, {})


def peak_gigabytes(step):
    """The most memory in use during a step, the process's own included on the CPU."""
    if DEVICE == "cuda":
        torch.cuda.reset_peak_memory_stats()
        step()
        return torch.cuda.max_memory_allocated() / 1e9
    Path("/proc/self/clear_refs").write_text("5")
    step()
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def step(rounds):
    # On a GPU: the paper's batch, against as many literal steps as it takes to fit it.
    clips, literal_clips = (32, 4) if DEVICE == "cuda" else (1, 1)
    ours = stepper(VideoGraph, clips)
    print(f"longact, {clips} at once: {peak_gigabytes(ours):.2f} GB")
    literal = stepper(LiteralVideoGraph, literal_clips)
    print(f"literal, {literal_clips} at once: {peak_gigabytes(literal):.2f} GB")
    steps = range(clips // literal_clips)
    compare({f"{clips} videos": ours}, {"literal": lambda: [literal() for _ in steps]}, rounds)


def epoch(rounds):
    """The peer has longact's own convolutions, which are faster than torch's plain layers."""
    manifest = read_manifest(repeated_clip(EPOCH_CLIPS))
    manifest = replace(manifest, entries=[replace(e, split="train") for e in manifest.entries])
    store, task = FeatureStore(manifest.source.with_suffix(".zarr")), task_of(manifest)
    files = [manifest.source.with_name(f"{number}.npy") for number in range(EPOCH_CLIPS)]
    for file, id_ in zip(files, store.ids, strict=True):
        np.save(file, store.features(id_).astype(np.float32))

    def ours(memory_gb):
        head = VideoGraph(VideoGraphSettings(), task, store.row_shape).to(DEVICE)
        trainer = Trainer(
            head,
            Feed(store, store.row_shape[0], head.reduce, memory_gb),
            manifest.entries,
            [],
            seed=0,
        )
        trainer.prepare()
        trainer.train_epoch(0)
        return partial(trainer.train_epoch, 1)

    authors = AuthorsVideoGraph(AuthorsSettings(), task, store.row_shape).to(DEVICE)
    optimizer = torch.optim.Adam(authors.parameters(), fused=True)
    labels = task.targets(manifest.entries)["label"].to(DEVICE)

    def peer():
        for rows in torch.randperm(EPOCH_CLIPS).split(AUTHORS_RECIPE["batch_size"]):
            features = np.stack([np.load(files[row], mmap_mode="r") for row in rows])
            batch = Batch(torch.from_numpy(features).to(DEVICE), None, {"label": labels[rows]})
            train_step(authors, optimizer, batch, {})

    sides = {"an epoch read from the store": ours(0), "an epoch from memory": ours(MEMORY_GB)}
    compare(sides, {"the authors' form": peer}, rounds)


if __name__ == "__main__":
    command_for(step, epoch)()
