"""A fast decoder, an eager network, and a .npy for each clip."""

import csv
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import click
import numpy as np
import torch

from benchmarks.peers.decoders import DECODERS, Framing
from benchmarks.peers.hub_models import HUB_MODELS
from extract.backbones.inception import plain_i3d

VGG = "vgg16.tv_in1k"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@dataclass
class Tuning:
    decoder: str
    workers: int
    threads: int
    batch: int
    channels_last: bool

    def decode(self, path, choose, framing):
        """Each frame once and in order, however the bursts overlap."""
        places = []

        def distinct(count):
            numbers, inverse = np.unique(choose(count), return_inverse=True)
            places.append(inverse)
            return numbers.tolist()

        frames = DECODERS[self.decoder](path, distinct, framing, self.threads)
        return frames, torch.from_numpy(places[0])

    @torch.inference_mode()
    def embed(self, network, frames, places, mean, std):
        maps = []
        for batch in places.split(self.batch):
            x = ((frames[batch].to(DEVICE) / 255 - mean) / std).movedim(-1, 1)
            maps.append(network(x if self.channels_last else x.contiguous()).movedim(1, -1))
        return torch.cat(maps).cpu().numpy()

    def placed(self, network, layout):
        return network.to(DEVICE, memory_format=layout if self.channels_last else None)

    def each(self, work, items):
        torch.set_num_threads(self.threads)
        with ThreadPoolExecutor(self.workers) as pool:
            return list(pool.map(work, items))


def burst_frames(count, segments=64, stride=None):
    starts = np.arange(0, count - 7, stride) if stride else np.linspace(0, count - 8, segments)
    return starts.round().astype(int)[:, None] + np.arange(8)


def spread_frames(count, segments, frames, span):
    """Bursts whose frames are spread over `span`, or over all of a shorter video."""
    span = min(count, span) if frames > 1 else 1
    starts = np.linspace(0, count - span, segments) if segments > 1 else [(count - span) / 2]
    return (np.rint(starts)[:, None] + np.linspace(0, span - 1, frames).round()).astype(int)


def timeline_frames(count, fps):
    """Bursts of 24 frames at 24 fps, three a second."""
    ticks = (np.arange(np.ceil(count / fps * 24)) * fps / 24 + 0.01).astype(int)
    return ticks[np.arange(0, len(ticks) - 23, 8)[:, None] + np.arange(24)]


def keyframes_of(start, stop, fps):
    first, end = (int(np.ceil(float(seconds) * fps - 0.02)) for seconds in (start, stop))
    return first + (np.linspace(0, 1, 15) * (end - 1 - first)).round().astype(int)


def i3d_of(tuning, weights, **sampling):
    network = tuning.placed(plain_i3d(weights), torch.channels_last_3d)

    def features(path):
        decoded = tuning.decode(path, partial(burst_frames, **sampling), Framing())
        return tuning.embed(network, *decoded, 0.5, 0.5)[:, 0]

    return features


def save(folder, name, features):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    np.save(folder / f"{name}.npy", features)


@click.group()
@click.option("--decoder", type=click.Choice(list(DECODERS)), required=True)
@click.option("--workers", default=1, help="Videos at once.")
@click.option("--threads", default=1, help="For each worker's decoder and network.")
@click.option("--batch", default=2)
@click.option("--channels-last", default=True, type=bool)
@click.pass_context
def main(context, **options):
    context.obj = Tuning(**options)


@main.command()
@click.argument("videos", type=Path)
@click.argument("out", type=Path)
@click.option("--weights", type=Path, required=True)
@click.option("--segments", default=64)
@click.option("--stride", type=int)
@click.pass_obj
def i3d(tuning, videos, out, **options):
    features = i3d_of(tuning, **options)
    paths = sorted(videos.rglob("*.mp4"))
    tuning.each(lambda path: save(out, path.relative_to(videos), features(path)), paths)


@main.command()
@click.argument("video", type=Path)
@click.argument("out", type=Path)
@click.option("--weights", type=Path, required=True)
@click.option("--fps", type=float, required=True)
@click.option("--parts", type=int, required=True, help="For the workers to share.")
@click.pass_obj
def timeline(tuning, video, out, weights, fps, parts):
    network = tuning.placed(plain_i3d(weights), torch.channels_last_3d)

    def pooled(bursts):
        return network(bursts).mean(dim=(2, 3, 4))[:, :, None, None]

    def features(part):
        def choose(count):
            return np.array_split(timeline_frames(count, fps), parts)[part]

        return tuning.embed(pooled, *tuning.decode(video, choose, Framing()), 0.5, 0.5)

    save(out, video.name, np.concatenate(tuning.each(features, range(parts))))


@main.command()
@click.argument("name", type=click.Choice(list(HUB_MODELS)))
@click.argument("videos", type=Path)
@click.argument("out", type=Path)
@click.option("--segments", type=int, required=True)
@click.option("--span", type=int, required=True, help="How many frames a burst is spread over.")
@click.pass_obj
def transformer(tuning, name, videos, out, segments, span):
    model = HUB_MODELS[name]
    network = model.load(DEVICE)
    choose = partial(spread_frames, segments=segments, frames=model.frames, span=span)
    mean, std = (torch.tensor(values, device=DEVICE) for values in (model.mean, model.std))

    def extract(path):
        features = tuning.embed(network, *tuning.decode(path, choose, model.framing), mean, std)
        save(out, path.relative_to(videos), features)

    tuning.each(extract, sorted(videos.rglob("*.mp4")))


@main.command()
@click.argument("manifest", type=Path)
@click.argument("out", type=Path)
@click.option("--fps", type=float, required=True)
@click.pass_obj
def vgg(tuning, manifest, out, fps):
    """The segments of one video, sorted and shared out, so that each worker reads it once."""
    import timm

    model = timm.create_model(VGG, pretrained=True).eval()
    network = tuning.placed(model.features, torch.channels_last)
    mean, std = (torch.tensor(model.pretrained_cfg[k], device=DEVICE) for k in ("mean", "std"))
    with manifest.open() as file:
        rows = sorted(csv.DictReader(file), key=lambda row: float(row["start"]))

    def share(part):
        wanted = np.stack([keyframes_of(row["start"], row["stop"], fps) for row in part])
        frames, places = tuning.decode(part[0]["video"], lambda _: wanted, Framing(224, 256))
        maps = tuning.embed(network, frames, torch.arange(len(frames)), mean, std)
        for row, own in zip(part, places.numpy(), strict=True):
            save(out, row["id"], maps[own])

    tuning.each(share, np.array_split(rows, tuning.workers))


@main.command()
@click.argument("run", type=Path)
@click.argument("video", type=Path)
@click.option("--weights", type=Path, required=True)
@click.pass_obj
def predict(tuning, run, video, weights):
    """With longact's own head, which is faster than the paper's equations."""
    from heads.feed import ClipInput
    from heads.run import Run

    model = Run(run).load_model(DEVICE)
    (features,) = tuning.each(i3d_of(tuning, weights), [video])
    features = torch.from_numpy(features).float()
    clip = ClipInput(model.head.reduce(features), None, features.mean(dim=(1, 2)))
    print(model.head.task.decide("label", model.score([video.name], [clip]).scores["label"][0]))


if __name__ == "__main__":
    main()
