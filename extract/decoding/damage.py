"""Finding the packets that do not decode as they were written, and the frames that rest on them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import av
import numpy as np
from av import VideoFrame
from av.packet import Packet
from av.video.codeccontext import VideoCodecContext
from numpy.typing import NDArray

_ZEROED = re.compile(bytes(32) + rb"[^\x00\x01]")


def is_zeroed_hevc(decoder: VideoCodecContext, packet: Packet[Any]) -> bool:
    """A failed copy leaves zeros, which HEVC forbids before all but a start code, yet decodes."""
    return decoder.name == "hevc" and bool(_ZEROED.search(bytes(packet)))


def decode_past_damage(
    decoder: VideoCodecContext, packets: Iterable[Packet[Any]], first: int
) -> Iterator[tuple[int, VideoFrame | None]]:
    """Each frame with the number of its packet, counted from `first`; None for a bad packet.

    A decoder with several threads reports a bad packet late, so the number is then too high.
    """
    number = first - 1
    for packet in chain(packets, [None]):
        if packet is not None:
            # The decoder hands a packet's timestamp on to its frame, however it reorders them.
            packet.pts = number = number + 1
            if is_zeroed_hevc(decoder, packet):
                yield number, None
        try:
            frames = decoder.decode(packet)
        except av.FFmpegError:
            yield number, None
            continue
        for frame in frames:
            own = number if frame.pts is None else frame.pts
            if frame.is_corrupt:
                yield own, None
            yield own, frame


def rests_on_damage(
    frame_packets: NDArray[np.intp], start_packets: NDArray[np.intp], is_damaged: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """For each frame: is a packet damaged from where its decoding must start up to its own?"""
    damaged_before = np.concatenate([[0], np.cumsum(is_damaged)])
    return damaged_before[frame_packets + 1] > damaged_before[start_packets]
