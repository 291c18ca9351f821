"""Reading frames by counting them, for files whose timestamps do not identify their frames."""

from __future__ import annotations

import itertools
from array import array
from collections.abc import Iterator
from typing import Any

import numpy as np
from av import VideoFrame
from av.packet import Packet
from av.video.frame import PictureType
from numpy.typing import NDArray

from extract.decoding.clock import is_one_clock, steady_times
from extract.decoding.damage import decode_past_damage, depends_on_damage
from extract.decoding.index import NO_PTS, PacketIndex
from extract.decoding.timeline import MISSING, Timeline, with_missing_frames
from extract.decoding.video import Video
from stores.errors import VideoError


class CountingReader:
    """Decodes the whole video once to count frames and find damage, and again to read frames."""

    def __init__(self, video: Video, index: PacketIndex) -> None:
        self._video, self._index = video, index
        self.pixel_aspect = video.pixel_aspect
        self._first_key = int(index.is_key.argmax())
        self._durations = np.zeros(len(index.pts), np.int64)
        packets, is_damaged, is_intra = self._scan()
        if video.threads > 1 and is_damaged.any():
            video.threads = 1
            packets, is_damaged, is_intra = self._scan()
        # Each frame's index in the decoder's output.
        outputs = np.arange(len(packets))
        if index.may_end_torn and is_damaged[-1]:
            is_damaged[-1] = False
            is_torn = packets == len(is_damaged) - 1
            packets, outputs = packets[~is_torn], outputs[~is_torn]
        if not len(packets):
            raise VideoError("has no frames that can be decoded")
        if len(undecoded := self._undecoded(packets, is_damaged)):
            indices = np.searchsorted(np.sort(packets), undecoded)
            if video.decoder.has_b_frames:
                # Such a frame's display order is unknown, so its neighbours' times are unreliable.
                is_damaged[self._last_key()[undecoded]] = True
            packets = np.insert(packets, indices, undecoded)
            outputs = np.insert(outputs, indices, MISSING)
        lost = depends_on_damage(packets, self._start_packets(packets, is_intra), is_damaged)
        lost |= outputs == MISSING
        times, origins = with_missing_frames(self._times(packets), lost)
        self._outputs = outputs[origins]
        lost = lost[origins] | (origins == MISSING)
        self.timeline = Timeline(times, lost, is_cut_short=index.is_cut_short)

    def read(self, frames: NDArray[np.int64]) -> Iterator[VideoFrame | VideoError]:
        wanted = set(self._outputs[frames].tolist())
        decoded = (frame for _, frame in self._decode_all() if frame is not None)
        numbered = enumerate(itertools.islice(decoded, max(wanted, default=-1) + 1))
        return (frame for output, frame in numbered if output in wanted)

    def find_damage(self, first: int, last: int) -> None:
        """Do nothing, because counting the frames has already found all the damage."""

    def _decode_all(self) -> Iterator[tuple[int, VideoFrame | None]]:
        def packets() -> Iterator[Packet[Any]]:
            numbered = zip(range(len(self._durations)), self._video.packets(), strict=False)
            for packet_index, packet in itertools.islice(numbered, self._first_key, None):
                self._durations[packet_index] = packet.duration or 0
                yield packet

        self._video.reopen()
        return decode_past_damage(self._video.decoder, packets(), self._first_key)

    def _scan(self) -> tuple[NDArray[np.intp], NDArray[np.bool_], NDArray[np.bool_]]:
        """Return each decoded frame's packet index, and masks of the damaged and intra packets."""
        packets, is_damaged = array("q"), self._index.is_damaged.copy()
        is_intra = np.ones(len(is_damaged), bool)
        for packet_index, frame in self._decode_all():
            if frame is None:
                is_damaged[packet_index] = True
            else:
                packets.append(packet_index)
                is_intra[packet_index] = frame.pict_type != PictureType.P
        return np.asarray(packets, np.intp), is_damaged, is_intra

    def _last_key(self) -> NDArray[np.intp]:
        """For each packet, the latest keyframe in decoding order."""
        is_key = self._index.is_key
        return np.maximum.accumulate(np.where(is_key, np.arange(len(is_key)), self._first_key))

    def _undecoded(
        self, packets: NDArray[np.intp], is_damaged: NDArray[np.bool_]
    ) -> NDArray[np.intp]:
        """The indices of the packets that produced no frame because of damage."""
        index, keys = self._index, self._last_key()
        is_silent = index.is_shown.copy()
        is_silent[packets] = is_silent[: self._first_key] = False
        is_silent[-1] &= not index.may_end_torn
        silent = np.flatnonzero(is_silent)
        if index.holds_fields:  # a second field never gives a frame of its own
            silent = silent[~np.isin(silent - 1, packets)][::2]
        starts = keys[silent]
        if self._video.decoder.has_b_frames:  # a GOP's first frames may refer to the GOP before
            starts = keys[(starts - 1).clip(0)]
        return silent[depends_on_damage(silent, starts, is_damaged)]

    def _start_packets(
        self, packets: NDArray[np.intp], is_intra: NDArray[np.bool_]
    ) -> NDArray[np.intp]:
        """For each frame, the earliest packet that it can depend on."""
        is_key = self._index.is_key[packets]
        keys = np.maximum.accumulate(np.where(is_key, packets, self._first_key))
        # With intra refresh, the picture is only complete by the following keyframe.
        return np.where(is_intra[keys], keys, self._last_key()[(keys - 1).clip(0)])

    def _times(self, packets: NDArray[np.intp]) -> NDArray[np.float64]:
        video, pts = self._video, self._index.pts[packets]
        is_timed = pts != NO_PTS
        if is_timed.all() and is_one_clock(pts):
            stamps = (np.sort(pts) - pts.min()).astype(float)
            return steady_times(stamps, video.tick_seconds, video.clock_may_jump)
        if is_timed.all() and (np.diff(pts[np.argsort(packets)]) >= 0).all():
            pts = np.sort(pts)  # the packets are timed in decoding order
        rate = self._frame_rate(packets)
        stamps = np.where(is_timed, pts, np.nan)
        step = 1 / rate / video.tick_seconds
        times = steady_times(stamps, video.tick_seconds, video.clock_may_jump, step)
        # Timestamps are rounded to ticks, so a constant rate is the more exact where it fits.
        constant = np.arange(len(times)) / rate
        return constant if np.abs(times - constant).max() < 0.5 / rate else times

    def _frame_rate(self, packets: NDArray[np.intp]) -> float:
        """Use FFmpeg's guess if the packets' durations confirm it. Sparse timestamps mislead it."""
        stream = self._video.stream
        guesses = [float(rate) for rate in (stream.guessed_rate, stream.average_rate) if rate]
        # A frame lasts as long as its packets together, of which a field-coded one has two.
        ticks = float(np.median(np.add.reduceat(self._durations, np.unique(packets))))
        if ticks:
            tick_rate = 1 / self._video.tick_seconds
            guesses = [rate for rate in guesses if abs(tick_rate / rate - ticks) < 1]
            guesses.append(tick_rate / ticks)
        if not guesses:
            raise VideoError("has neither usable timestamps nor a frame rate")
        return guesses[0]
