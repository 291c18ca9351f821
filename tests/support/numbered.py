"""Videos whose frames show their own number, and which way is up, through any lossy codec."""

from fractions import Fraction

import av
import numpy as np

from tests.support.videos import decode, spec_for

BITS = 16
RED, GREY = (220, 40, 40), (128, 128, 128)
# Degrees anticlockwise, and whether a mirror follows.
ORIENTATIONS = [(degrees, mirrored) for degrees in (0, 90, 180, 270) for mirrored in (False, True)]


def numbered_picture(number, height=64, width=128):
    """Bars in the lower half, lowest bit on the left. Only the top left corner is not grey."""
    picture = np.full((height, width, 3), GREY, np.uint8)
    picture[: height // 4, : width // 4] = RED
    bars = np.where(number >> np.arange(BITS) & 1, 235, 20)
    picture[height // 2 :] = bars[np.arange(width) * BITS // width, None]
    return picture


def number_in(picture):
    """Of a whole numbered picture at any size. None if it is not one, or not upright."""
    height, width, _ = picture.shape
    bars = picture[height * 3 // 4, (2 * np.arange(BITS) + 1) * width // (2 * BITS), 1].astype(int)
    if (np.abs(bars - 128) < 50).any() or picture[height // 8, width // 8, 1] > 110:
        return None
    return int((bars > 128) @ (1 << np.arange(BITS)))


def as_stored(picture, orientation):
    """The picture that a player, turning and then mirroring it, shows as the given one."""
    degrees, mirrored = orientation
    return np.ascontiguousarray(np.rot90(picture[:, ::-1] if mirrored else picture, -degrees // 90))


def write_timed(
    path,
    pictures,
    ticks,
    rate=25,
    codec="libx264",
    pixel_format="yuv420p",
    options=None,
    orientation=(0, False),
    muxer_options=None,
    **encoder_fields,
):
    """Each picture is shown at its tick, of which there are `rate` a second."""
    with av.open(str(path), "w", container_options=muxer_options or {}) as container:
        stream = container.add_stream(codec, rate, dict(options or {}))
        encoder = stream.codec_context
        encoder.pix_fmt, encoder.thread_count = pixel_format, 1
        for name, value in encoder_fields.items():
            setattr(encoder, name, value)
        if orientation != (0, False):
            stream.set_display_rotation(orientation[0], hflip=orientation[1])
        for picture, tick in zip(pictures, ticks, strict=True):
            frame = av.VideoFrame.from_ndarray(as_stored(picture, orientation))
            if not encoder.is_open:
                encoder.width, encoder.height = frame.width, frame.height
            frame.pts, frame.time_base = int(tick), Fraction(1, rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def write_numbered(path, ticks, size=(64, 128), **writing):
    pictures = (numbered_picture(number, *size) for number in range(len(ticks)))
    return write_timed(path, pictures, ticks, **writing)


def whole_pictures(**fields):
    """A spec that crops nothing away. With a stride, one row has room for every position."""
    room = {"segments": 100_000} if "stride" in fields else {}
    return spec_for(**{"short_side": None, "burst_frames": 1} | room | fields)


def sampled_numbers(clip, threads=1, **fields):
    """The clip's sample, and the number in each frame of it. Raises why the clip fails."""
    samples, pictures = decode([clip], whole_pictures(**fields), threads)
    if isinstance(sample := samples[clip], Exception):
        raise sample
    numbers = {frame: number_in(picture) for frame, picture in pictures.items()}
    return sample, np.array([[numbers[frame] for frame in burst] for burst in sample.frames])
