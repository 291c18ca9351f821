"""Keyframes of overlapping action segments in a long video, as EPIC-KITCHENS has them."""

from collections import deque

import av
import timm
import torch

from benchmarks.common import WORK, command_for, compare
from benchmarks.footage import FPS, segments
from benchmarks.peers.decoders import Framing, with_torchcodec
from benchmarks.peers.extract import DEVICE, VGG, keyframes_of
from extract.decoding.frames import decode_clips
from extract.job import extract
from extract.settings import FeatureSettings
from heads.feed import Feed
from heads.loop import Trainer, train_step
from heads.states.model import StateHead, StateSettings
from heads.tasks import Batch, task_of
from stores.manifest import read_clips, read_manifest
from stores.store import FeatureStore


def wanted_of(clip):
    return keyframes_of(clip.start_seconds, clip.stop_seconds, FPS).tolist()


def open_and_seek_with_pyav(clips):
    for clip in clips:
        wanted = wanted_of(clip)
        with av.open(str(clip.video)) as container:
            container.streams.video[0].codec_context.thread_count = 1
            container.seek(int(clip.start_seconds * av.time_base))
            scaler = av.video.reformatter.VideoReformatter()
            for frame in container.decode(video=0):
                if (number := round(frame.time * FPS)) in wanted:
                    scaler.reformat(frame, 455, 256, "rgb24", threads=1).to_ndarray()
                if number >= wanted[-1]:
                    break


def open_and_seek_with_torchcodec(clips):
    for clip in clips:
        with_torchcodec(clip.video, lambda _, clip=clip: wanted_of(clip), Framing(224, 256))


def decoding(rounds):
    clips = read_clips(segments(100))
    _, spec = FeatureSettings(backbone=f"timm/{VGG}").load()
    peers = {
        "PyAV": lambda: open_and_seek_with_pyav(clips),
        "torchcodec": lambda: open_and_seek_with_torchcodec(clips),
    }
    compare(
        {"decoding on one thread": lambda: deque(decode_clips(clips, spec), maxlen=0)},
        peers,
        rounds,
    )


def epoch(rounds):
    """The peer is spared decoding: its frames are already in memory."""
    manifest = read_manifest(segments(100))
    extract(
        manifest.source,
        WORK / "segments.zarr",
        FeatureSettings(backbone=f"timm/{VGG}"),
        progress=False,
    )
    store, entries = FeatureStore(WORK / "segments.zarr"), manifest.entries
    head = StateHead(StateSettings(batch_size=20), task_of(manifest), store.row_shape).to(DEVICE)
    trainer = Trainer(
        head, Feed(store, store.row_shape[0], head.reduce, memory_gb=0), entries, [], seed=0
    )
    vgg = timm.create_model(VGG, pretrained=True).features.eval().to(DEVICE)
    frames = torch.randint(256, (20 * 5, 3, 224, 224), dtype=torch.uint8)
    optimizer = torch.optim.Adam(head.parameters())

    def with_vgg():
        for first in range(0, len(entries), 20):
            with torch.no_grad():
                maps = torch.cat([vgg(part.to(DEVICE) / 255) for part in frames.split(10)])
            targets = {
                n: t.to(DEVICE) for n, t in head.targets(entries[first : first + 20]).items()
            }
            positions = torch.linspace(0, 1, 5, device=DEVICE).expand(20, 5)
            features = maps.movedim(1, -1).unflatten(0, (20, 5))
            train_step(head, optimizer, Batch(features, positions, targets), {})

    title = "an epoch streamed from the store"
    compare({title: lambda: trainer.train_epoch(0)}, {"running VGG in it": with_vgg}, rounds)


if __name__ == "__main__":
    command_for(decoding, epoch)()
