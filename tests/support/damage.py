"""Harming videos as networks, disks and power cuts do."""

import av
import numpy as np

from tests.support.numbered import write_numbered

TS_PACKET = 188
RECORDING_FPS = 5
KEYFRAME_EVERY = 10


def video_packets(path):
    with av.open(str(path)) as container:
        return [packet for packet in container.demux(video=0) if packet.size]


def overwrite_packets(path, numbers):
    """Zero the second half of each packet but its last byte, and leave the container whole."""
    data, packets = bytearray(path.read_bytes()), video_packets(path)
    for packet in (packets[number] for number in numbers):
        start = data.index(bytes(packet), packet.pos)
        first, end = start + packet.size // 2, start + packet.size - 1
        data[first:end] = bytes(end - first)
    path.write_bytes(data)
    return path


def remove_packets(path, numbers, count=1):
    """Cut `count` packets from each of `numbers` on out of a transport stream or a bare one."""
    data, packets = bytearray(path.read_bytes()), video_packets(path)
    for number in sorted(numbers, reverse=True):
        del data[packets[number].pos : packets[number + count].pos]
    path.write_bytes(data)
    return path


def cut_within_packet(path, number):
    packet = video_packets(path)[number]
    path.write_bytes(path.read_bytes()[: packet.pos + 32 + packet.size // 2])
    return path


def damaged_recording(path, seconds=3600, glitch_seconds=(600, 1800, 3000)):
    """Numbered 64x32 frames at RECORDING_FPS, with a glitch at each of the given even seconds.

    Each glitch spoils the two seconds up to the next keyframe. A `.ts` loses data, which shows in
    its packets; in any other format a keyframe is overwritten, which shows only in decoding.
    """
    options = {"preset": "ultrafast", "x264-params": f"keyint={KEYFRAME_EVERY}:scenecut=0"}
    ticks = np.arange(seconds * RECORDING_FPS)
    write_numbered(path, ticks, size=(32, 64), rate=RECORDING_FPS, options=options)
    keys = [second * RECORDING_FPS for second in glitch_seconds]
    if path.suffix == ".ts":
        return remove_packets(path, [key + 1 for key in keys], count=3)
    return overwrite_packets(path, keys)
