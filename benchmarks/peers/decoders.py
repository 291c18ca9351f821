"""The fastest decoders. Each scales as it decodes, and gives frames x height x width x 3 in uint8.

`choose` takes the number of frames in the video and gives those that are wanted.
"""

from dataclasses import dataclass
from functools import partial

import torch
from torch.nn import functional as F


@dataclass(frozen=True)
class Framing:
    size: int = 224
    short_side: int | None = 224  # None squashes the picture

    def scaled(self, height, width):
        if self.short_side is None:
            return self.size, self.size
        return tuple(round(side * self.short_side / min(height, width)) for side in (height, width))

    def centre(self, frames):
        top, left = ((side - self.size) // 2 for side in frames.shape[1:3])
        return frames[:, top : top + self.size, left : left + self.size]


def with_torchcodec(path, choose, framing, threads=1, seek_mode="approximate"):
    from torchcodec.decoders import VideoDecoder
    from torchcodec.transforms import Resize

    header = VideoDecoder(path, seek_mode="approximate").metadata
    decoder = VideoDecoder(
        path,
        seek_mode=seek_mode,
        num_ffmpeg_threads=threads,
        dimension_order="NHWC",
        transforms=[Resize(framing.scaled(header.height, header.width))],
    )
    return framing.centre(decoder.get_frames_at(choose(len(decoder))).data)


def with_nvdec(path, choose, framing, threads=1):
    """torchcodec's CUDA build. It cannot scale, so torch does, a few frames at a time."""
    from torchcodec.decoders import VideoDecoder, set_cuda_backend

    with set_cuda_backend("beta"):
        decoder = VideoDecoder(path, seek_mode="approximate", device="cuda")
    size = framing.scaled(decoder.metadata.height, decoder.metadata.width)
    parts = torch.tensor(choose(len(decoder))).split(64)
    whole = (decoder.get_frames_at(part).data.float() for part in parts)
    scaled = [F.interpolate(x, size, mode="bilinear", antialias=True).round().byte() for x in whole]
    return framing.centre(torch.cat(scaled).movedim(1, -1))


def with_decord(path, choose, framing, threads=1):
    import av
    import decord

    with av.open(str(path)) as container:  # decord would index the whole file to tell its size
        codec = container.streams.video[0].codec_context
        height, width = framing.scaled(codec.height, codec.width)
    reader = decord.VideoReader(str(path), width=width, height=height, num_threads=threads)
    return framing.centre(torch.from_numpy(reader.get_batch(choose(len(reader))).asnumpy()))


DECODERS = {
    "decord": with_decord,
    "torchcodec": with_torchcodec,
    "torchcodec-exact": partial(with_torchcodec, seek_mode="exact"),
    "torchcodec-cuda": with_nvdec,
}
