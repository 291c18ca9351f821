"""Copying the sound that goes with a span of a video into a clip, as AAC."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer, OutputContainer
from numpy.typing import NDArray

from stores.video_files import open_video

RATE = 48_000
# Decoding starts this much early, as a packet's sound depends on the packets before it.
LEAD_SECONDS = 1.0
# Timestamps are rounded, so a smaller shift than this is not a gap in the sound.
JITTER_SAMPLES = RATE // 50


class Sound:
    """Follows a clip's pictures. Where the source has no sound, the clip has silence."""

    def __init__(self, source: InputContainer, start: float, clip: OutputContainer) -> None:
        self._source = source
        self._stream = clip.add_stream("aac", RATE, layout="stereo")
        self._pieces = _pieces(source, start)
        self._position, self._samples = 0, np.zeros((2, 0), np.float32)
        self._written = 0

    def until(self, seconds: float) -> list[av.Packet[Any]]:
        """The packets that bring the clip's sound up to this time in it."""
        first, end = self._written, round(seconds * RATE)
        if end <= first:
            return []
        block = np.zeros((2, end - first), np.float32)
        while True:
            position, length = self._position, self._samples.shape[1]
            if (low := max(first, position)) < (high := min(end, position + length)):
                shared = self._samples[:, low - position : high - position]
                block[:, low - first : high - first] = shared
            if position + length >= end or (piece := next(self._pieces, None)) is None:
                break
            self._position, self._samples = piece
        frame = av.AudioFrame.from_ndarray(block, "fltp", "stereo")
        frame.sample_rate, frame.pts, frame.time_base = RATE, first, Fraction(1, RATE)
        self._written = end
        return self._stream.encode(frame)

    def rest(self) -> list[av.Packet[Any]]:
        return self._stream.encode(None)

    def close(self) -> None:
        self._source.close()


def open_sound(video: Path, start: float, clip: OutputContainer) -> Sound | None:
    """The video's first sound track from `start` on its own clock, if it has one that decodes."""
    source, _ = open_video(video)
    if source.streams.audio and source.streams.audio[0].codec_context is not None:
        return Sound(source, start, clip)
    source.close()
    return None


def _pieces(source: InputContainer, start: float) -> Iterator[tuple[int, NDArray[Any]]]:
    """Yield runs of stereo samples, each with its position counted from `start`."""
    with suppress(av.FFmpegError):  # a file that cannot seek is read from its beginning
        source.seek(round((start - LEAD_SECONDS) * av.time_base))
    resampler, expected = av.AudioResampler("fltp", "stereo", RATE), None
    with suppress(av.FFmpegError):
        for packet in source.demux(source.streams.audio[0]):
            # Sound that is damaged, or whose format changes, becomes silence.
            with suppress(av.FFmpegError, ValueError):
                for frame in (out for raw in packet.decode() for out in resampler.resample(raw)):
                    stated = expected if frame.time is None else round((frame.time - start) * RATE)
                    if stated is None:
                        continue
                    if expected is None or abs(stated - expected) > JITTER_SAMPLES:
                        expected = stated
                    yield expected, frame.to_ndarray()
                    expected += frame.samples
