"""Writing spans of a video as MP4 files. This runs in a decoder process."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import av
import numpy as np
from av import VideoFrame
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from extract.decoding.frames import reading
from extract.decoding.pictures import UprightPictureMaker
from extract.decoding.reader import Reader
from extract.decoding.sampling import clip_frames, frames_within
from extract.decoding.seeking import SeekingReader
from extract.decoding.sound import Sound, open_sound
from extract.decoding.timeline import Timeline, duration_of
from stores.clips import Clip
from stores.errors import VideoError
from stores.files import replacing
from stores.video_files import open_video

TICKS_PER_SECOND = 90_000
ENCODING = {"preset": "veryfast", "crf": "18"}
# Each holds an encoder's frames in memory. Clips that overlap more deeply take another pass.
MAX_OPEN_FILES = 4
BT709, LIMITED_RANGE = 1, 1  # as ITU-T H.273 and FFmpeg number them


@dataclass(frozen=True, slots=True, kw_only=True)
class Cut(Clip):
    """A clip to be written. Its `stamp` goes into the file, and says how it was made."""

    path: Path
    pad_seconds: float
    stamp: str

    @classmethod
    def of(cls, clip: Clip, path: Path, pad_seconds: float, stamp: str) -> Self:
        span = clip.start_seconds, clip.stop_seconds
        own = clip.id, clip.video, *span, clip.fps, clip.region
        return cls(*own, path=path, pad_seconds=pad_seconds, stamp=stamp)


def stamp_of(path: Path) -> str | None:
    with suppress(VideoError):
        container, _ = open_video(path)
        with container:
            return container.metadata.get("comment")
    return None


def write_cuts(
    cuts: Sequence[Cut], mute: bool, on_packet: Callable[[], None]
) -> Iterator[tuple[Path, VideoError | None]]:
    """Write cuts that share a video and region. Yields each one's path with its error, if any."""
    return reading(cuts, on_packet, lambda reader: _write(reader, cuts, mute, on_packet))


def _write(
    reader: Reader, cuts: Sequence[Cut], mute: bool, on_frame: Callable[[], None]
) -> Iterator[tuple[Path, VideoError | None]]:
    spans = {}
    for cut in cuts:
        try:
            spans[cut] = _frames(reader.timeline, cut)
        except VideoError as error:
            yield cut.path, error
    # Only where timestamps name the frames do they also say which sound goes with them.
    has_sound = isinstance(reader, SeekingReader) and not mute
    while spans:
        ends: list[int] = []
        together = {}
        for cut in sorted(spans, key=spans.__getitem__):
            ends = [end for end in ends if end > spans[cut][0]]
            if len(ends) < MAX_OPEN_FILES:
                ends.append(spans[cut][1])
                together[cut] = spans.pop(cut)
        yield from _write_in_one_pass(reader, together, has_sound, on_frame)


def _write_in_one_pass(
    reader: Reader, spans: dict[Cut, tuple[int, int]], has_sound: bool, on_frame: Callable[[], None]
) -> Iterator[tuple[Path, VideoError | None]]:
    times = reader.timeline.times
    edges = np.append(times, duration_of(times) if len(times) > 1 else 1.0)
    starting: dict[int, list[tuple[Cut, int]]] = {}
    is_wanted = np.zeros(len(times), bool)
    for cut, (first, end) in spans.items():
        starting.setdefault(first, []).append((cut, end))
        is_wanted[first:end] = True
    indices = np.flatnonzero(is_wanted)
    make_picture = UprightPictureMaker(next(iter(spans)).region)
    files: dict[Cut, tuple[_ClipFile, int]] = {}
    try:
        for index, frame in zip(indices.tolist(), reader.read(indices), strict=True):
            on_frame()
            for cut, end in starting.get(index, []):
                files[cut] = _ClipFile(cut, edges[index : end + 1], has_sound), end
            if isinstance(frame, VideoError):
                for cut in list(files):
                    files.pop(cut)[0].discard()
                    yield cut.path, VideoError(f"{frame} at {times[index]:.2f} s")
            elif files:
                picture = _with_even_sides(make_picture(frame, reader.pixel_aspect))
                for cut, (file, end) in list(files.items()):
                    file.add(picture, frame.time)
                    if index + 1 == end:
                        files.pop(cut)[0].finish()
                        yield cut.path, None
    finally:
        for file, _ in files.values():
            file.discard()


def _frames(timeline: Timeline, cut: Cut) -> tuple[int, int]:
    """The cut's first frame and the one after its last. Padding stops at the video's ends."""
    timeline.require_end_of(cut)
    own = clip_frames(timeline.times, cut, None)
    start, stop = cut.start_seconds - cut.pad_seconds, cut.end_seconds + cut.pad_seconds
    first, end = frames_within(timeline.times, replace(cut, start_seconds=start, stop_seconds=stop))
    first, end = min(first, int(own[0])), max(end, int(own[-1]) + 1)
    if (lost := timeline.lost[first:end]).any():
        raise VideoError(f"is damaged at {timeline.times[first + lost.argmax()]:.2f} s")
    return first, end


def _with_even_sides(picture: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Players need 4:2:0, which needs even sides. An odd one repeats its last line."""
    height, width, _ = picture.shape
    if height % 2 or width % 2:
        return np.pad(picture, [(0, height % 2), (0, width % 2), (0, 0)], "edge")
    return picture


class _ClipFile:
    """An MP4 that is being written. `edges` has the time of each frame, and then of the end."""

    def __init__(self, cut: Cut, edges: NDArray[np.float64], has_sound: bool) -> None:
        self._cut, self._has_sound = cut, has_sound
        # Frames less than a tick apart must still differ in time.
        steps = np.diff(np.rint((edges - edges[0]) * TICKS_PER_SECOND)).clip(1).astype(int)
        self._durations = dict(
            zip((np.cumsum(steps) - steps).tolist(), steps.tolist(), strict=True)
        )
        self._ticks = iter(self._durations)
        self._rate = Fraction(TICKS_PER_SECOND, int(np.median(steps)))
        self._stack, self._converter = ExitStack(), VideoReformatter()
        self._stream: av.VideoStream | None = None
        self._sound: Sound | None = None

    def add(self, picture: NDArray[np.uint8], source_seconds: float | None) -> None:
        """`source_seconds` is the frame's time on the clock of the file that it is from."""
        if self._stream is None:
            self._stream = self._open(picture, source_seconds)
        frame = self._converter.reformat(
            VideoFrame.from_ndarray(picture, format="rgb24"),
            self._stream.width,
            self._stream.height,
            "yuv420p",
            dst_colorspace="ITU709",
            dst_color_range="MPEG",
            threads=1,
        )
        frame.pts, frame.time_base = (tick := next(self._ticks)), Fraction(1, TICKS_PER_SECOND)
        self._mux(self._stream.encode(frame))
        if self._sound:
            self._container.mux(
                self._sound.until((tick + self._durations[tick]) / TICKS_PER_SECOND)
            )

    def finish(self) -> None:
        with self._stack:
            self._mux(self._stream.encode(None) if self._stream else [])
            self._container.mux(self._sound.rest() if self._sound else [])

    def discard(self) -> None:
        # Leaving `replacing` by an error removes the partial file.
        with suppress(VideoError), self._stack:
            raise VideoError("discarded")

    def _open(self, picture: NDArray[np.uint8], source_seconds: float | None) -> av.VideoStream:
        partial = self._stack.enter_context(replacing(self._cut.path))
        options = {"movflags": "+faststart"}
        self._container = self._stack.enter_context(
            av.open(str(partial.absolute()), "w", "mp4", container_options=options)
        )
        self._container.metadata["comment"] = self._cut.stamp
        stream = self._container.add_stream("libx264", self._rate, dict(ENCODING))
        encoder = stream.codec_context
        encoder.height, encoder.width = picture.shape[:2]
        encoder.pix_fmt, encoder.time_base = "yuv420p", Fraction(1, TICKS_PER_SECOND)
        encoder.colorspace = encoder.color_primaries = encoder.color_trc = BT709
        encoder.color_range = LIMITED_RANGE
        # With B-frames, an MP4 misstates its length at a variable frame rate.
        encoder.max_b_frames = 0
        if self._has_sound and source_seconds is not None:
            self._sound = open_sound(self._cut.video, source_seconds, self._container)
            if self._sound:
                self._stack.enter_context(closing(self._sound))
        return stream

    def _mux(self, packets: Sequence[av.Packet[Any]]) -> None:
        for packet in packets:
            packet.duration = self._durations[packet.pts or 0]
            self._container.mux(packet)
