"""Whether a browser shows a video's frames at longact's times, and a small copy for which it does.

Both run in a decoder process.
"""

from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import astuple
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av import VideoFrame
from numpy.typing import NDArray

from extract.decoding.clip_files import TICKS_PER_SECOND
from extract.decoding.frames import reading
from extract.decoding.index import index_packets
from extract.decoding.orientation import Orientation
from extract.decoding.pictures import UprightPictureMaker
from extract.decoding.reader import Reader
from extract.decoding.seeking import MisleadingTimestamps, SeekingReader
from extract.decoding.timeline import Timeline
from extract.decoding.video import Video
from stores.clips import ROUNDING_SECONDS, Clip
from stores.errors import VideoError

# What Chromium, Firefox and Safari have in common: each suffix's container, and its codecs.
CONTAINERS = {".mp4": "mov", ".m4v": "mov", ".mov": "mov", ".webm": "matroska"}
CODECS = {"mov": ("h264", "vp9", "av1"), "matroska": ("vp8", "vp9", "av1")}
H264_PROFILES = ("Baseline", "Constrained Baseline", "Main", "High")
PIXEL_FORMATS = ("yuv420p", "yuvj420p")
# BT.709, untagged and the two kinds of BT.601, as ITU-T H.273 numbers them.
COLOUR_MATRICES = (1, 2, 5, 6)

LONG_SIDE = 640
# Without B-frames the first frame is at time zero, and frequent keyframes make seeking quick.
ENCODING = {"preset": "veryfast", "crf": "28", "bf": "0", "g": "60"}


def timeline_if_playable(clip: Clip, on_packet: Callable[[], None]) -> Iterator[Timeline]:
    """Yield the video's timeline, but only if browsers show the same pictures at the same times."""
    if clip.video.suffix.lower() not in CONTAINERS or clip.video.is_dir():
        return
    with (
        suppress(MisleadingTimestamps, av.FFmpegError),
        closing(Video(clip.video, on_packet=on_packet)) as video,
    ):
        if not _has_common_format(video):
            return
        index = index_packets(video)
        reader = SeekingReader(video, index, check_end=True)
        timeline = reader.timeline
        # A browser goes by the file's timestamps, where longact counts from the first frame.
        stamps = np.sort(index.pts[index.is_shown]) * video.tick_seconds
        if timeline.is_cut_short or timeline.lost.any() or len(stamps) != len(timeline.times):
            return
        first = next(reader.read(np.zeros(1, np.int64)))
        if np.abs(stamps - timeline.times).max() <= ROUNDING_SECONDS and _is_common_frame(first):
            yield timeline


def write_small_copy(
    clip: Clip, path: Path, threads: int, on_packet: Callable[[], None]
) -> Iterator[None]:
    """Write every frame of the clip's video at its time, as silent H.264. Lost frames are black."""

    def write(reader: Reader) -> Iterator[None]:
        _encode(_timed_pictures(reader), path)
        yield

    return reading([clip], on_packet, write, threads)


def _has_common_format(video: Video) -> bool:
    decoder = video.decoder
    codec = decoder.codec.canonical_name
    return (
        video.format == CONTAINERS[video.path.suffix.lower()]
        and codec in CODECS[video.format]
        and (codec != "h264" or decoder.profile in H264_PROFILES)
        and decoder.pix_fmt in PIXEL_FORMATS
        # Given a choice, a browser may not take the first stream.
        and len(video.container.streams.video) == 1
        # A browser cannot seek in a recording that states no length.
        and video.stated_seconds > 0
    )


def _is_common_frame(frame: VideoFrame | VideoError) -> bool:
    if isinstance(frame, VideoError):
        return False
    # Each of an orientation's steps is a mirror, so an even number of them is a plain turn.
    is_mirrored = sum(astuple(Orientation.of(frame))) % 2
    return frame.colorspace in COLOUR_MATRICES and not (is_mirrored or frame.interlaced_frame)


def _timed_pictures(reader: Reader) -> Iterator[tuple[int, NDArray[np.uint8]]]:
    """Each frame's tick and picture, beginning at tick zero."""
    ticks = np.rint(reader.timeline.times * TICKS_PER_SECOND).astype(np.int64)
    is_wanted = np.diff(ticks, prepend=-1) > 0
    is_sound = is_wanted & ~reader.timeline.lost
    frames = reader.read(np.flatnonzero(is_sound))
    make_picture, black = _SmallPictureMaker(), None
    for index in np.flatnonzero(is_wanted):
        frame = next(frames) if is_sound[index] else None
        if isinstance(frame, VideoFrame):
            picture = make_picture(frame, reader.pixel_aspect)
            if black is None:
                black = np.zeros_like(picture)
                if index:
                    yield 0, black
            yield int(ticks[index]), picture
        elif black is not None:
            yield int(ticks[index]), black
    if black is None:
        raise VideoError("has no frames that can be decoded")


def _encode(pictures: Iterator[tuple[int, NDArray[np.uint8]]], path: Path) -> None:
    with av.open(str(path.absolute()), "w", "mp4") as container:
        stream = container.add_stream("libx264", 25, dict(ENCODING))
        encoder = stream.codec_context
        encoder.time_base = Fraction(1, TICKS_PER_SECOND)
        encoder.pix_fmt, encoder.thread_count = "yuv420p", 1
        for tick, picture in pictures:
            if not encoder.is_open:
                encoder.height, encoder.width = picture.shape[:2]
            frame = VideoFrame.from_ndarray(picture, format="rgb24")
            frame.pts, frame.time_base = tick, encoder.time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


class _SmallPictureMaker(UprightPictureMaker):
    def _scaled_size(self, width: float, height: float) -> tuple[int, int]:
        """Players need 4:2:0, which needs even sides."""
        scale = min(1, LONG_SIDE / max(width, height))
        return 2 * max(1, round(width * scale / 2)), 2 * max(1, round(height * scale / 2))
