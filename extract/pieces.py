"""Cutting long work by time, so that a single recording can keep many cores or workers busy."""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate

from extract.decoding.frames import allows_seeking
from extract.decoding.pool import for_each_video
from extract.decoding.process import DecoderProcess
from extract.decoding.sampling import ClipSlice
from stores.clips import Clip, by_video
from stores.spec import FeatureSpec

# Each piece indexes its video anew, which is not worth it for fewer frames than this.
LEAST_FRAMES = 1024


def cut_into_pieces(
    rows: Iterable[Clip], spec: FeatureSpec, wanted_size: Callable[[int], int]
) -> list[list[Clip]]:
    """Group clips or slices by video, and cut up the videos that have too many of them.

    `wanted_size` gives a piece's number of rows from how many rows are left. A video in which one
    cannot seek stays whole, as each piece would have to decode all that comes before it.
    """
    videos = by_video(rows)
    least = -(-LEAST_FRAMES // (spec.segments * spec.burst_frames))
    rows_left = list(accumulate(map(len, reversed(videos))))[::-1]

    def size(left: int) -> int:
        return max(least, wanted_size(left))

    too_long = [v[0] for v, left in zip(videos, rows_left, strict=True) if len(v) > size(left)]
    to_cut = _seekable(too_long)
    pieces = []
    for video, left in zip(videos, rows_left, strict=True):
        if video[0] not in to_cut:
            pieces.append(video)
            continue
        in_order, first = sorted(video, key=_start), 0
        while first < len(video):
            pieces.append(in_order[first : first + size(left - first)])
            first += len(pieces[-1])
    return pieces


def _start(row: Clip) -> tuple[float, str, int]:
    return row.start_seconds, row.id, row.bursts.start if isinstance(row, ClipSlice) else 0


def _seekable(clips: Sequence[Clip]) -> set[Clip]:
    """A video that fails here is left out, and is reported when it is decoded."""
    found: set[Clip] = set()

    def ask(decoder: DecoderProcess, video: Sequence[Clip]) -> None:
        if list(decoder.stream(allows_seeking, video)) == [True]:
            found.update(video)

    for_each_video(clips, ask)
    return found
