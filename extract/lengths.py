"""Finding the lengths of clips, so that a store's rows can be planned before decoding."""

import math
from collections.abc import Callable, Container, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from extract.decoding.frames import frame_times, frame_times_if_in_doubt, rough_lengths
from extract.decoding.pool import for_each_video
from extract.decoding.process import DecoderProcess
from extract.decoding.sampling import sample_bursts
from extract.decoding.timeline import Timeline
from stores.clips import Clip, Footage
from stores.errors import VideoError
from stores.spec import FeatureSpec


def from_frame_times[T](
    clips: Sequence[Clip],
    derive: Callable[[Clip, NDArray[np.float64]], T],
    reading: Callable[..., Iterator[Timeline]] = frame_times,
    failed_before: Container[str] = (),
) -> dict[Clip, T | VideoError]:
    """Map each clip to `derive(clip, frame times)`, or to its error.

    A clip is left out if `reading` yields no timeline for its video.
    """
    found: dict[Clip, T | VideoError] = {}

    def outcome(clip: Clip, timeline: Timeline) -> T | VideoError:
        try:
            timeline.require_end_of(clip)
            return derive(clip, timeline.times)
        except VideoError as error:
            return error

    def read(decoder: DecoderProcess, video: Sequence[Clip]) -> None:
        for timeline in decoder.stream(reading, video):
            found.update({clip: outcome(clip, timeline) for clip in video})

    found.update(for_each_video(clips, read, failed_before))
    return {clip: found[clip] for clip in clips if clip in found}


def rough_footage(clips: Sequence[Clip]) -> list[Footage]:
    """The approximate lengths of those clips that can be read, in any order."""
    found: list[Footage] = []
    for_each_video(clips, lambda decoder, video: found.extend(decoder.stream(rough_lengths, video)))
    return [footage for footage in found if footage.frames > 0]


def count_rows(
    spec: FeatureSpec, clips: Sequence[Clip], failed_before: Container[str] = ()
) -> Sequence[int | VideoError]:
    """Return how many rows each clip needs, or an error, as for a span outside its video."""

    def count(clip: Clip, times: NDArray[np.float64]) -> int:
        return math.ceil(len(sample_bursts(times, clip, spec)) / spec.segments)

    if spec.varies_in_length:
        counts = from_frame_times(clips, count, frame_times, failed_before)
    else:
        counts = from_frame_times(
            [clip for clip in clips if clip.span], count, frame_times_if_in_doubt, failed_before
        )
    return [counts.get(clip, 1) for clip in clips]
