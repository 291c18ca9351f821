"""Two ways to get given frames of a video, both bit-identical to reading it straight through."""

from __future__ import annotations

import itertools
import math
import re
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import av
import numpy as np
from av import VideoFrame
from av.packet import Packet
from av.video.codeccontext import VideoCodecContext
from numpy.typing import NDArray

from extract.decoding.index import MisleadingTimestamps, index_packets, is_one_clock
from extract.decoding.video import Video
from stores.errors import VideoError

# Decoders that honour `skip_frame` packet by packet.
CAN_SKIP = ("h264", "hevc", "mpeg1video", "mpeg2video", "mpeg4")
# Passing over this many packets undecoded costs less than a seek.
READ_ON_PACKETS = 32
ORDER_CHECK_FRAMES = 32
_ZEROED = re.compile(bytes(32) + rb"[^\x00\x01]")


class Reader(Protocol):
    times: NDArray[np.float64]
    """Of every frame, in seconds from the first."""
    key_frames: NDArray[np.int64]
    """The frames that are cheap to reach, where some are."""
    pixel_aspect: float

    def read(self, frames: NDArray[np.int64]) -> Iterator[VideoFrame | VideoError]:
        """For each of the ascending frame numbers, the frame or why it is lost."""


@dataclass
class _Run:
    """Packets to decode in one go, from a keyframe, and the wanted frames' pts among them."""

    first_packet: int
    last_packet: int
    wanted_pts: deque[int]


class SeekingReader:
    """Decodes from the keyframe before each wanted frame, and only what that frame needs.

    Raises MisleadingTimestamps, at any point, if frames cannot be found by their timestamps.
    """

    def __init__(self, video: Video) -> None:
        self._video = video
        self._index = index_packets(video)
        self._frame_pts = self._index.frame_pts
        self._tick_seconds = float(video.stream.time_base or 0)
        self.times = (self._frame_pts - self._frame_pts[0]) * self._tick_seconds
        self.key_frames = np.flatnonzero(
            np.isin(self._index.frame_packets, self._index.key_packets)
        )
        self.pixel_aspect = video.pixel_aspect
        self._packets: Iterator[Packet[Any]] = iter(())
        self._next_packet = len(self._index.packet_pts)
        self._can_skip = video.decoder.name in CAN_SKIP
        if video.decoder.has_b_frames and not self._index.reorders:
            # AVI, or raw H.264 put into a container: packets may be timed in decoding order.
            self._can_skip = False
            deque(self.read(np.arange(min(len(self.times), ORDER_CHECK_FRAMES))), maxlen=0)

    def read(self, frames: NDArray[np.int64]) -> Iterator[VideoFrame | VideoError]:
        for run in self._runs(frames):
            trouble = yield from self._attempt(run, self._can_skip)
            if trouble and self._can_skip:
                # With temporal layers, HEVC's "non-reference" frames can be references.
                trouble = yield from self._attempt(run, skip=False)
                self._can_skip = trouble is not None
            if isinstance(trouble, MisleadingTimestamps):
                raise trouble
            for pts in run.wanted_pts:
                seconds = (pts - self._frame_pts[0]) * self._tick_seconds
                yield VideoError(f"the frame at {seconds:.2f} s is damaged ({trouble})")

    def _runs(self, frames: NDArray[np.int64]) -> list[_Run]:
        runs: list[_Run] = []
        keys, packets = self._index.keys_before(frames), self._index.frame_packets[frames]
        wanted = zip(keys.tolist(), packets.tolist(), self._frame_pts[frames].tolist(), strict=True)
        for key, packet, pts in wanted:
            if not runs or key > runs[-1].last_packet:
                runs.append(_Run(key, packet, deque()))
            runs[-1].last_packet = max(runs[-1].last_packet, packet)
            runs[-1].wanted_pts.append(pts)
        return runs

    def _attempt(self, run: _Run, skip: bool) -> Generator[VideoFrame, None, Exception | None]:
        """Yield the run's frames, striking each off its list; return what stopped it early."""
        try:
            for frame in self._decode(run, skip):
                if frame.pts is None or frame.pts > run.wanted_pts[0]:
                    break
                if frame.pts == run.wanted_pts[0]:
                    run.wanted_pts.popleft()
                    yield frame
                    if not run.wanted_pts:
                        return None
        except av.FFmpegError as error:
            return VideoError(error.strerror)
        except VideoError as error:
            return error
        return MisleadingTimestamps()

    def _decode(self, run: _Run, skip: bool) -> Iterator[VideoFrame]:
        self._go_to(run.first_packet)
        decoder = self._video.decoder
        decoder.flush_buffers()
        wanted = set(run.wanted_pts)
        key_pts = int(self._index.packet_pts[run.first_packet])
        count = run.last_packet - run.first_packet + 1
        for packet in itertools.chain(itertools.islice(self._packets, count), [None]):
            if packet is not None:
                self._next_packet += 1
                decoder.skip_frame = "NONREF" if skip and packet.pts not in wanted else "DEFAULT"
            yield from _checked(decoder, packet, key_pts)

    def _go_to(self, target: int) -> None:
        """Make `target` the next packet. Some formats seek late, so back off until one is early."""
        index, video = self._index, self._video
        key = int(np.searchsorted(index.key_packets, target))
        landings = [index.packet_pts[target], index.packet_dts[target]]
        landings += [index.packet_dts[index.key_packets[max(0, key - back)]] for back in (1, 4)]
        if not 0 <= target - self._next_packet <= READ_ON_PACKETS and not any(
            self._seek(int(timestamp), target) for timestamp in landings
        ):
            video.reopen()
            self._packets, self._next_packet = video.packets(), 0
        deque(itertools.islice(self._packets, target - self._next_packet), maxlen=0)
        self._next_packet = target

    def _seek(self, timestamp: int, target: int) -> bool:
        """Seek, and say whether that landed on a known packet no later than `target`."""
        try:
            self._video.container.seek(timestamp, stream=self._video.stream)
        except av.FFmpegError:
            return False
        packets = self._video.packets()
        first = next(packets, None)
        landed = None if first is None else self._index.packet_with(first.pts)
        if first is None or landed is None or landed > target:
            return False
        self._packets, self._next_packet = itertools.chain([first], packets), landed
        return True


class CountingReader:
    """For files whose timestamps mislead: decodes all once to count the frames, then again."""

    def __init__(self, video: Video) -> None:
        self._video = video
        self.key_frames, self.pixel_aspect = np.empty(0, np.int64), video.pixel_aspect
        stamps = [frame.pts for frame in self._all_frames()]
        if not stamps:
            raise VideoError("has no frames that can be decoded")
        stream = video.stream
        if None not in stamps and is_one_clock(pts := np.array(stamps)):
            self.times = (np.sort(pts) - pts.min()) * float(stream.time_base or 0)
        elif rate := stream.guessed_rate or stream.average_rate:
            self.times = np.arange(len(stamps)) / float(rate)
        else:
            raise VideoError("has neither usable timestamps nor a frame rate")

    def read(self, frames: NDArray[np.int64]) -> Iterator[VideoFrame | VideoError]:
        wanted = set(frames.tolist())
        numbered = enumerate(itertools.islice(self._all_frames(), max(wanted, default=-1) + 1))
        return (frame for number, frame in numbered if number in wanted)

    def _all_frames(self) -> Iterator[VideoFrame]:
        self._video.reopen()
        packets = itertools.dropwhile(lambda p: not p.is_keyframe, self._video.packets())
        count = 0
        try:
            for packet in itertools.chain(packets, [None]):
                for frame in _checked(self._video.decoder, packet):
                    count += 1
                    yield frame
        except (av.FFmpegError, VideoError) as error:
            cause = getattr(error, "strerror", error)
            raise VideoError(f"is damaged after {count} frames ({cause})") from error


def _checked(
    decoder: VideoCodecContext, packet: Packet[Any] | None, from_pts: float = -math.inf
) -> Iterator[VideoFrame]:
    """Decode a packet (None drains), refusing the frames that a player would patch up.

    Frames before `from_pts` lean on an earlier GOP than was decoded, and are dropped.
    """
    if packet is not None and (packet.is_corrupt or _is_zeroed_hevc(decoder, packet)):
        raise VideoError("part of its data is missing")
    for frame in decoder.decode(packet):
        if frame.pts is None or frame.pts >= from_pts:
            if frame.is_corrupt:
                raise VideoError("the decoder had to guess part of the picture")
            yield frame


def _is_zeroed_hevc(decoder: VideoCodecContext, packet: Packet[Any]) -> bool:
    """A failed copy leaves zeros, which HEVC forbids before all but a start code, yet decodes."""
    return decoder.name == "hevc" and bool(_ZEROED.search(bytes(packet)))
