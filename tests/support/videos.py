"""Small drawn videos, and the plain way of reading them that decoding is checked against."""

import av
import numpy as np

from extract.decoding.frames import DecodingPlan, decode_clips
from pipeline.demo.encoding import write_video
from stores.spec import FeatureSpec


def spec_for(**fields):
    defaults = {
        "backbone": "test",
        "layer": "last",
        "weights_sha256": "0" * 64,
        "segments": 9,
        "burst_frames": 8,
        "short_side": 64,
        "size": 64,
        "interpolation": "bilinear",
        "mean": (0.5, 0.5, 0.5),
        "std": (0.5, 0.5, 0.5),
    }
    return FeatureSpec(**defaults | fields)


def moving_pictures(count, seed=0, height=64, width=96):
    """A drifting texture: no two frames are alike, and encoders still choose B-frames."""
    rng = np.random.default_rng(seed)
    texture = rng.integers(0, 256, (height // 8, 97, 3), dtype=np.uint8).repeat(8, 0).repeat(8, 1)
    for number in range(count):
        yield np.ascontiguousarray(texture.take(number + np.arange(width), axis=1, mode="wrap"))


def draw_video(path, frames=40, seed=0, **encoding):
    return write_video(path, moving_pictures(frames, seed), **encoding)


def read_straight_through(path, size=64):
    """Every frame, scaled and cropped, and its time from the first."""
    pictures, times = [], []
    with av.open(str(path)) as container:
        for frame in container.decode(video=0):
            width = round(frame.width * size / frame.height)
            rgb = frame.reformat(width, size, "rgb24", threads=1).to_ndarray()
            pictures.append(rgb[:, (width - size) // 2 :][:, :size])
            times.append(frame.time)
    times = np.arange(len(times)) / 25 if None in times else np.sort(times)
    return np.stack(pictures), times - times[0]


def decode(clips, spec, threads=1):
    """The last announced samples by clip, and the pictures by frame number."""
    for message in decode_clips(clips, spec, threads):
        if isinstance(message, DecodingPlan):
            samples, pictures = message.by_clip, {}
        else:
            pictures[message.frame] = message.pixels
    return samples, pictures


def remux(source, target, keep=lambda number, packet: True, retime=None, options=None):
    """Copy the video packets to another container without re-encoding."""
    with av.open(str(source)) as old, av.open(str(target), "w", options=options or {}) as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for number, packet in enumerate(old.demux(video=0)):
            if packet.size and keep(number, packet):
                if retime:
                    retime(packet)
                packet.stream = stream
                new.mux(packet)
    return target


def pictures_in(path):
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def as_hdr(path, pictures, transfer):
    """Ordinary pictures in a 10-bit BT.2020 stream, by the display-referred mapping of BT.2408."""
    to_bt2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    with av.open(str(path), "w") as container:
        height, width, _ = pictures[0].shape
        stream = container.add_stream("ffv1", 30, width=width, height=height, pix_fmt="yuv420p10le")
        codec = stream.codec_context
        codec.color_trc, codec.color_primaries, codec.colorspace = transfer, 9, 9
        for picture in pictures:
            nits = 203 * (picture / 255) ** 2.4 @ np.transpose(to_bt2020) + 1e-9
            if transfer == 16:
                power = (nits / 10_000) ** (2610 / 16384)
                signal = ((3424 + 77216 * power) / (4096 + 76544 * power)) ** (2523 / 32)
            else:
                scene = (
                    nits / 1000 * (nits @ [0.2627, 0.678, 0.0593] / 1000)[..., None] ** (-0.2 / 1.2)
                )
                bright = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
                signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)
            frame = av.VideoFrame.from_ndarray((65535 * signal).astype("uint16"), format="rgb48le")
            frame = frame.reformat(
                format="yuv420p10le", dst_colorspace="BT2020", dst_color_range="MPEG"
            )
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path
