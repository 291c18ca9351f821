"""The script that longact replaces: a fast decoder, eager I3D, and a .npy for each video."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import click
import numpy as np
import torch

from extract.backbones.i3d import plain_i3d


def burst_frames(count):
    starts = np.linspace(0, count - 8, 64).round().astype(int)
    return (starts[:, None] + np.arange(8)).ravel().tolist()


def with_torchcodec(path, threads, seek_mode):
    from torchcodec.decoders import VideoDecoder
    from torchcodec.transforms import CenterCrop, Resize

    header = VideoDecoder(path, seek_mode="approximate").metadata
    decoder = VideoDecoder(
        path,
        seek_mode=seek_mode,
        num_ffmpeg_threads=threads,
        dimension_order="NHWC",
        transforms=[
            Resize((224, round(224 * header.width / header.height))),
            CenterCrop((224, 224)),
        ],
    )
    return decoder.get_frames_at(burst_frames(len(decoder))).data


def with_decord(path, threads):
    import decord

    height, width, _ = decord.VideoReader(str(path), num_threads=1)[0].shape
    width = round(224 * width / height)
    reader = decord.VideoReader(str(path), width=width, height=224, num_threads=threads)
    frames = torch.from_numpy(reader.get_batch(burst_frames(len(reader))).asnumpy())
    return frames[:, :, (width - 224) // 2 :][:, :, :224]


DECODERS = {
    "torchcodec": partial(with_torchcodec, seek_mode="exact"),
    "torchcodec-approximate": partial(with_torchcodec, seek_mode="approximate"),
    "decord": with_decord,
}


@click.command()
@click.argument("videos", type=Path)
@click.argument("out", type=Path)
@click.option("--weights", type=Path, required=True)
@click.option("--decoder", type=click.Choice(list(DECODERS)), default="torchcodec")
@click.option("--workers", default=1, help="Videos decoded at once.")
@click.option("--threads", default=1, help="For each decoder.")
@click.option("--batch", default=8)
@click.option("--threads-per-network", default=0, help="0: one network on all the cores.")
def main(videos, out, weights, decoder, workers, threads, batch, threads_per_network):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network = plain_i3d(weights).to(device)
    out.mkdir(parents=True, exist_ok=True)

    @torch.inference_mode()
    def embed(path, frames):
        bursts = frames.unflatten(0, (64, 8)).split(batch)
        inputs = ((b.to(device).movedim(-1, 1).contiguous() / 127.5 - 1) for b in bursts)
        features = torch.cat([network(x)[:, :, 0].movedim(1, -1) for x in inputs])
        np.save(out / f"{path.stem}.npy", features.cpu().numpy())

    def decode(path):
        return DECODERS[decoder](path, threads)

    paths = sorted(videos.glob("*.mp4"))
    with ThreadPoolExecutor(workers) as pool:
        if threads_per_network:
            torch.set_num_threads(threads_per_network)
            list(pool.map(lambda path: embed(path, decode(path)), paths))
        else:
            for path, frames in zip(paths, pool.map(decode, paths), strict=True):
                embed(path, frames)


if __name__ == "__main__":
    main()
