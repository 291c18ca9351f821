"""Keyframes of overlapping action segments in a long video, as EPIC-KITCHENS has them."""

from collections import deque

import av
import click
import numpy as np
import timm
import torch

from benchmarks.common import WORK, compare, hardware
from benchmarks.footage import FPS, long_videos
from extract.decoding.frames import decode_clips
from extract.job import extract
from extract.settings import FeatureSettings
from heads.base import Batch
from heads.feed import Feed
from heads.loop import Trainer, train_step
from heads.states.model import StateHead, StateSettings
from heads.tasks import Task
from stores.manifest import read_manifest
from stores.store import FeatureStore
from stores.tables import write_table

VGG = "vgg16.tv_in1k"


def segments(count=100):
    """Unsorted, and with EPIC-55's mean length of 3.7 s and one every 4.2 s, so many overlap."""
    rng = np.random.default_rng(0)
    video = long_videos(1) / "000.mp4"
    starts = rng.uniform(0, 4.2 * count, count).round(2)
    stops = (starts + 0.6 + rng.exponential(3.1, count)).round(2)
    verbs, nouns = rng.choice(["open", "close", "take"], count), rng.choice(["jar", "door"], count)
    rows = [(video, *row, "train") for row in zip(starts, stops, verbs, nouns, strict=True)]
    write_table(WORK / "segments.csv", ["video", "start", "stop", "verb", "noun", "split"], rows)
    return read_manifest(WORK / "segments.csv")


def keyframes_of(clip, count):
    first, end = (
        int(np.ceil(seconds * FPS - 0.02)) for seconds in (clip.start_seconds, clip.stop_seconds)
    )
    return np.linspace(first, end - 1, count).round().astype(int).tolist()


def open_and_seek_with_pyav(clips):
    for clip in clips:
        wanted = keyframes_of(clip, 15)
        with av.open(str(clip.video)) as container:
            container.streams.video[0].thread_count = 1
            container.seek(int(clip.start_seconds * av.time_base))
            scaler = av.video.reformatter.VideoReformatter()
            for frame in container.decode(video=0):
                if (number := round(frame.time * FPS)) in wanted:
                    scaler.reformat(frame, 455, 256, "rgb24", threads=1).to_ndarray()
                if number >= wanted[-1]:
                    break


def with_torchcodec(clip, count):
    from torchcodec.decoders import VideoDecoder
    from torchcodec.transforms import CenterCrop, Resize

    transforms = [Resize((256, 455)), CenterCrop((224, 224))]
    decoder = VideoDecoder(clip.video, seek_mode="approximate", transforms=transforms)
    return decoder.get_frames_at(keyframes_of(clip, count)).data


def decoding(manifest, rounds):
    clips = [entry.clip for entry in manifest.entries]
    _, spec = FeatureSettings(backbone=f"timm/{VGG}").load()
    peers = {
        "PyAV": lambda: open_and_seek_with_pyav(clips),
        "torchcodec": lambda: [with_torchcodec(clip, 15) for clip in clips],
    }
    for name, peer in peers.items():
        title = f"decoding on one thread, against {name} opening and seeking for each segment"
        compare({title: lambda: deque(decode_clips(clips, spec), maxlen=0)}, peer, rounds)


def epoch(manifest, rounds):
    """The peer is spared decoding: its frames are already in memory."""
    extract(
        manifest.source,
        WORK / "segments.zarr",
        FeatureSettings(backbone=f"timm/{VGG}"),
        progress=False,
    )
    device = "cuda" if torch.cuda.is_available() else "cpu"
    store, entries = FeatureStore(WORK / "segments.zarr"), manifest.entries
    head = StateHead(StateSettings(batch_size=20), Task.of(manifest), store.row_shape).to(device)
    trainer = Trainer(head, Feed(store, head.reduce, memory_gb=0), entries, [], seed=0)
    vgg = timm.create_model(VGG, pretrained=True).features.eval().to(device)
    frames = torch.randint(256, (20 * 5, 3, 224, 224), dtype=torch.uint8)
    optimizer = torch.optim.Adam(head.parameters())

    def with_vgg():
        for first in range(0, len(entries), 20):
            with torch.no_grad():
                maps = torch.cat([vgg(part.to(device) / 255) for part in frames.split(10)])
            targets = {
                n: t.to(device) for n, t in head.targets(entries[first : first + 20]).items()
            }
            positions = torch.linspace(0, 1, 5, device=device).expand(20, 5)
            features = maps.movedim(1, -1).unflatten(0, (20, 5))
            train_step(head, optimizer, Batch(features, positions, targets), {})

    title = "an epoch streamed from the store, against running VGG in it"
    compare({title: lambda: trainer.train_epoch(0)}, with_vgg, rounds)


@click.command()
@click.option("--rounds", default=3)
def main(rounds):
    print(hardware())
    manifest = segments()
    decoding(manifest, rounds)
    epoch(manifest, rounds)


if __name__ == "__main__":
    main()
