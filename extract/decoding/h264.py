"""Reading just enough of H.264's headers to see the damage that FFmpeg's decoder does not mark."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from av.packet import Packet

SLICE, IDR_SLICE, SEQUENCE_PARAMETERS = 1, 5, 7  # types of NAL unit
HIGH_PROFILES = (44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244)
# With B-frames, the hole in the timestamps may come a few packets after the loss.
RECENT_PACKETS = 20
_START_CODE = re.compile(b"\0\0\1")


def is_within_slices(packet: Packet[Any], extradata: bytes, offset: int) -> bool:
    """Whether the byte at `offset` is in the picture's slices, not in the metadata before them."""
    units = _units(packet, _length_bytes(extradata))
    slices = (unit for unit in units if len(unit) and unit[0] & 0x1F in (SLICE, IDR_SLICE))
    return offset > packet.size - len(next(slices, b""))


class DroppedFrames:
    """Notices that whole frames are missing, as after a lapse in a camera's network.

    FFmpeg silently predicts from a substitute for such a frame. But H.264 numbers its reference
    frames (`frame_num`, section 7.4.3), so the loss shows in the headers. Add every packet to
    `recent` with its index, and call `check` wherever a frame may be missing.
    """

    def __init__(self, extradata: bytes) -> None:
        self.recent: deque[tuple[int, Packet[Any]]] = deque(maxlen=RECENT_PACKETS)
        self.keyframe: Packet[Any] | None = None
        """The latest keyframe, which may carry a new sequence parameter set."""
        self._frame_num_width = 0  # the width of frame_num, or 0 if it cannot reveal a loss
        self._previous = (-2, 0, False)  # packet index, frame_num, whether it is a reference
        self._length_bytes = _length_bytes(extradata)
        # In MP4's form of the extradata, the first parameter set starts at the ninth byte.
        parameters = [memoryview(extradata)[8:]] if self._length_bytes else _units(extradata, 0)
        self._first_slice(parameters)

    def check(self) -> Iterator[int]:
        """Yield the indices of the recent packets that follow a missing reference frame."""
        if self.keyframe is not None:
            self._first_slice(_units(self.keyframe, self._length_bytes))
            self.keyframe = None
        while self.recent:
            packet_index, packet = self.recent.popleft()
            if not (header := self._first_slice(_units(packet, self._length_bytes))):
                continue
            frame_num, is_reference = header
            earlier, earlier_num, was_reference = self._previous
            self._previous = packet_index, frame_num, is_reference
            advance = (frame_num - earlier_num) % (1 << self._frame_num_width)
            if earlier == packet_index - 1 and not packet.is_keyframe and advance > was_reference:
                yield packet_index

    def _first_slice(self, units: Iterable[memoryview]) -> tuple[int, bool] | None:
        """Return the first slice's (frame_num, is_reference), reading any parameters before it."""
        with suppress(ValueError, IndexError):  # a header that is itself damaged
            for unit in units:
                kind = unit[0] & 0x1F
                if kind == SEQUENCE_PARAMETERS:
                    self._frame_num_width = _frame_num_bits(_Bits(unit[1:64]))
                elif kind in (SLICE, IDR_SLICE) and self._frame_num_width:
                    bits = _Bits(unit[1:12])
                    bits.skip_golombs(3)  # its first macroblock, its type and its parameter set
                    return bits.read(self._frame_num_width), bool(unit[0] & 0x60)
        return None


def _length_bytes(extradata: bytes) -> int:
    """The size of the length prefix of each NAL unit, as in MP4, or 0 if start codes are used."""
    return (extradata[4] & 3) + 1 if extradata.startswith(b"\1") and len(extradata) > 8 else 0


def _units(data: Packet[Any] | bytes, length_bytes: int) -> Iterator[memoryview]:
    """For each NAL unit, yield a view from its start to the end of the data."""
    view = memoryview(data)
    if not length_bytes:
        yield from (view[code.end() :] for code in _START_CODE.finditer(view))
        return
    while len(view) > length_bytes:
        length, view = int.from_bytes(view[:length_bytes]), view[length_bytes:]
        yield view
        view = view[length:]


class _Bits:
    """Reads the bits of a NAL unit in order. Reading past the end raises ValueError."""

    def __init__(self, escaped: memoryview) -> None:
        data = bytes(escaped).replace(b"\0\0\3", b"\0\0")
        self._value, self._left = int.from_bytes(data), 8 * len(data)

    def read(self, count: int) -> int:
        self._left -= count
        bits, self._value = divmod(self._value, 1 << self._left)
        return bits

    def golomb(self) -> int:
        """An unsigned Exp-Golomb code: n zeros, then a number of n + 1 bits."""
        return self.read(2 * (self._left - self._value.bit_length()) + 1) - 1

    def skip_golombs(self, count: int) -> None:
        for _ in range(count):
            self.golomb()


def _frame_num_bits(bits: _Bits) -> int:
    """Read frame_num's width from a sequence parameter set (7.3.2.1.1).

    Returns 0 if the stream allows gaps in frame_num, or uses a rare feature that is not parsed.
    """
    profile = bits.read(24) >> 16
    bits.golomb()  # its id
    if profile in HIGH_PROFILES:
        has_separate_planes = bits.golomb() == 3 and bits.read(1)
        bits.skip_golombs(2)  # bit depths
        has_scaling_lists = bits.read(2) & 1
        if has_separate_planes or has_scaling_lists:
            return 0
    width, order_type = bits.golomb() + 4, bits.golomb()
    if order_type == 1 or width > 16:
        return 0
    bits.skip_golombs(2 if order_type == 0 else 1)  # the order's bits; the reference frames
    allows_gaps = bits.read(1)
    return 0 if allows_gaps else width
