"""Reading frames by their timestamps, decoding no more than they need."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any

import av
import numpy as np
from av import VideoFrame
from av.packet import Packet
from av.video.codeccontext import VideoCodecContext
from numpy.typing import NDArray

from extract.decoding.clock import steady_times
from extract.decoding.damage import decode_packet, decode_past_damage, depends_on_damage
from extract.decoding.index import PacketIndex
from extract.decoding.timeline import MISSING, Timeline, with_missing_frames
from extract.decoding.video import Video
from stores.errors import VideoError

# Decoders that honour `skip_frame` packet by packet.
CAN_SKIP = ("h264", "hevc", "mpeg1video", "mpeg2video", "mpeg4")
# Skipping this many packets without decoding them costs less than a seek.
READ_ON_PACKETS = 32
ORDER_CHECK_FRAMES = 32
# With this many keyframes, decoding one more GOP to check the file's end costs next to nothing.
MANY_KEYFRAMES = 64


class MisleadingTimestamps(Exception):
    """The packets' timestamps do not identify the frames that come out of the decoder."""


@dataclass
class _PacketRange:
    """Packets to decode in one go, from a keyframe, and the wanted frames' pts among them."""

    first_packet: int
    last_packet: int
    wanted_pts: deque[int]


class SeekingReader:
    """Decodes from the keyframe before each wanted frame, and only what that frame needs.

    Raises MisleadingTimestamps, at any point, if frames cannot be found by their timestamps.
    Packets are indexed in decoding order, and frames in display order.
    """

    def __init__(self, video: Video, index: PacketIndex, check_end: bool = False) -> None:
        """With `check_end`, the end of the file is checked for damage now, not when it is read."""
        if not index.allows_seeking:
            raise MisleadingTimestamps
        self._video, self._index = video, index
        self._keys, self._by_pts = np.flatnonzero(index.is_key), np.argsort(index.pts)
        self._is_damaged = index.is_damaged.copy()
        self.pixel_aspect = video.pixel_aspect
        self._build_timeline()
        self._packets: Iterator[Packet[Any]] = iter(())
        self._next_packet = len(index.pts)
        self._knows_damage = False
        self._can_skip = video.decoder.name in CAN_SKIP
        if video.decoder.has_b_frames and (np.diff(self._by_pts) > 0).all():
            # AVI, or raw H.264 put into a container: packets may be timed in decoding order.
            self._can_skip = False
            deque(self.read(np.flatnonzero(~self.timeline.lost)[:ORDER_CHECK_FRAMES]), maxlen=0)
        check_end |= index.is_cut_short or len(self._keys) >= MANY_KEYFRAMES
        if check_end and index.may_end_torn:
            last = len(index.pts) - 1
            self._scan(int(self._keys_before(np.array([last]))[0]), last)

    def read(self, frames: NDArray[np.int64]) -> Iterator[VideoFrame | VideoError]:
        for packet_range in self._packet_ranges(frames):
            trouble = yield from self._attempt(packet_range, self._can_skip)
            if isinstance(trouble, VideoError) and self._video.threads > 1:
                # Multithreaded decoding also stops at harmless flaws, so retry with one thread.
                self._reopen(threads=1)
                trouble = yield from self._attempt(packet_range, self._can_skip)
            if trouble and self._can_skip:
                # With temporal layers, HEVC's "non-reference" frames can be references.
                trouble = yield from self._attempt(packet_range, skip=False)
                self._can_skip = trouble is not None
            # If frames that decoded straight through do not decode now, seeking is at fault.
            if isinstance(trouble, MisleadingTimestamps) or (trouble and self._knows_damage):
                raise MisleadingTimestamps
            yield from (VideoError(f"is damaged ({trouble})") for _ in packet_range.wanted_pts)

    def find_damage(self, first: int, last: int) -> None:
        packets = self._frame_packets[first : last + 1]
        if len(packets := packets[packets != MISSING]):
            self._scan(int(self._keys_before(packets).min()), int(packets.max()))
        self._knows_damage = True

    def _build_timeline(self) -> None:
        """Make the timeline from the packets and from the damage found so far."""
        index, video = self._index, self._video
        # A recording that starts between keyframes has nothing to show before the first one.
        is_shown = index.is_shown & (index.pts >= index.pts[self._keys[0]])
        is_shown[-1] &= not (index.may_end_torn and self._is_damaged[-1])
        packets = self._by_pts[is_shown[self._by_pts]]
        if not len(packets):
            raise MisleadingTimestamps
        stamps = (index.pts[packets] - index.pts[packets[0]]).astype(float)
        times = steady_times(stamps, video.tick_seconds, video.clock_may_jump)
        lost = np.zeros(len(packets), bool)
        if self._is_damaged.any():
            keys = self._keys_before(packets)
            # Only damage seen by the demuxer adds frames, so that decoding cannot change a length.
            times, origins = with_missing_frames(
                times, depends_on_damage(packets, keys, index.is_damaged)
            )
            lost = depends_on_damage(packets, keys, self._is_damaged)[origins]
            lost |= origins == MISSING
            packets = np.where(origins == MISSING, MISSING, packets[origins])
        self._frame_packets = packets
        key_frames = np.flatnonzero(index.is_key[packets] & ~lost)
        self.timeline = Timeline(times, lost, key_frames, index.is_cut_short)

    def _scan(self, key: int, last: int) -> None:
        """Decode every packet from the keyframe `key` to `last`, and note the damaged ones."""
        video, pts = self._video, self._index.pts
        threads = video.threads
        if threads > 1:
            self._reopen(threads=1)
        self._go_to(key)
        video.decoder.flush_buffers()
        video.decoder.skip_frame = "DEFAULT"
        packets = itertools.islice(self._packets, last - key + 1)
        for packet_index, frame in decode_past_damage(video.decoder, packets, key):
            # Frames shown before the keyframe depend on earlier packets, which were not decoded.
            if frame is None and pts[packet_index] >= pts[key]:
                self._is_damaged[packet_index] = True
        self._next_packet = last + 1
        if threads > 1:
            self._reopen(threads)
        if (self._is_damaged != self._index.is_damaged).any():
            self._build_timeline()

    def _keys_before(self, packets: NDArray[np.intp]) -> NDArray[np.intp]:
        """For each packet, the one where decoding must start.

        Searching by pts assigns the leading frames of an open GOP to the previous keyframe.
        """
        pts = self._index.pts
        return self._keys[(np.searchsorted(pts[self._keys], pts[packets], "right") - 1).clip(0)]

    def _packet_ranges(self, frames: NDArray[np.int64]) -> list[_PacketRange]:
        ranges: list[_PacketRange] = []
        packets = self._frame_packets[frames]
        keys, stamps = self._keys_before(packets), self._index.pts[packets]
        for key, packet, pts in zip(keys.tolist(), packets.tolist(), stamps.tolist(), strict=True):
            if not ranges or key > ranges[-1].last_packet:
                ranges.append(_PacketRange(key, packet, deque()))
            ranges[-1].last_packet = max(ranges[-1].last_packet, packet)
            ranges[-1].wanted_pts.append(pts)
        return ranges

    def _attempt(
        self, packet_range: _PacketRange, skip: bool
    ) -> Generator[VideoFrame, None, Exception | None]:
        """Yield the wanted frames, removing each from `wanted_pts`. Returns any error it met."""
        try:
            for frame in self._decode(packet_range, skip):
                if frame.pts is None or frame.pts > packet_range.wanted_pts[0]:
                    break
                if frame.pts == packet_range.wanted_pts[0]:
                    packet_range.wanted_pts.popleft()
                    yield frame
                    if not packet_range.wanted_pts:
                        return None
        except VideoError as error:
            return error
        return MisleadingTimestamps()

    def _decode(self, packet_range: _PacketRange, skip: bool) -> Iterator[VideoFrame]:
        """Yield each frame only after all the frames decoded before it have come out undamaged.

        A B-frame comes out before the later frame that it is predicted from, and if that frame is
        damaged, the B-frame is not marked.
        """
        self._go_to(packet_range.first_packet)
        decoder = self._video.decoder
        decoder.flush_buffers()
        wanted = set(packet_range.wanted_pts)
        stamps = self._index.pts[packet_range.first_packet : packet_range.last_packet + 1]
        key_pts = int(stamps[0])
        waits_for = dict(zip(stamps.tolist(), np.maximum.accumulate(stamps).tolist(), strict=True))
        waiting: deque[VideoFrame] = deque()
        for packet in itertools.chain(itertools.islice(self._packets, len(stamps)), [None]):
            if packet is not None:
                self._next_packet += 1
                decoder.skip_frame = "NONREF" if skip and packet.pts not in wanted else "DEFAULT"
            for frame in _checked(decoder, packet, key_pts):
                if frame.pts is None or frame.pts not in waits_for:
                    raise MisleadingTimestamps
                waiting.append(frame)
                while waiting and waits_for[waiting[0].pts] <= frame.pts:
                    yield waiting.popleft()
        yield from waiting

    def _go_to(self, target: int) -> None:
        """Make `target` the next packet. Some formats seek too far, so try ever earlier times."""
        index, video = self._index, self._video
        key = int(np.searchsorted(self._keys, target))
        landings = [index.pts[target], index.dts[target]]
        landings += [index.dts[self._keys[max(0, key - back)]] for back in (1, 4)]
        if not 0 <= target - self._next_packet <= READ_ON_PACKETS and not any(
            self._seek(int(timestamp), target) for timestamp in landings
        ):
            self._reopen(video.threads)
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
        landed = None if first is None else self._packet_with(first.pts)
        if first is None or landed is None or landed > target:
            return False
        self._packets, self._next_packet = itertools.chain([first], packets), landed
        return True

    def _reopen(self, threads: int) -> None:
        self._video.threads = threads
        self._video.reopen()
        self._packets, self._next_packet = self._video.packets(), 0

    def _packet_with(self, pts: int | None) -> int | None:
        if pts is None:
            return None
        rank = np.searchsorted(self._index.pts, pts, sorter=self._by_pts)
        packet = int(self._by_pts[min(int(rank), len(self._by_pts) - 1)])
        return packet if self._index.pts[packet] == pts else None


def _checked(
    decoder: VideoCodecContext, packet: Packet[Any] | None, from_pts: int
) -> Iterator[VideoFrame]:
    """Decode a packet (None drains the decoder), raising VideoError for a corrupt frame.

    Frames before `from_pts` are dropped, as they depend on an earlier GOP that was not decoded.
    """
    frames, trouble = decode_packet(decoder, packet)
    if trouble:
        raise VideoError(trouble)
    for frame in frames:
        if frame.pts is None or frame.pts >= from_pts:
            if frame.is_corrupt:
                raise VideoError("the decoder had to guess part of the picture")
            yield frame
