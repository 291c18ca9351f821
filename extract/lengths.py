"""How long videos are, for work that must be laid out before it is decoded."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

import joblib
import numpy as np
from numpy.typing import NDArray

from extract.decoding.frames import frame_times
from extract.decoding.process import DecoderProcess
from extract.decoding.sampling import sample_bursts
from stores.clips import Clip, by_video
from stores.errors import VideoError
from stores.spec import FeatureSpec

T = TypeVar("T")


def from_frame_times(
    clips: Sequence[Clip], derive: Callable[[Clip, NDArray[np.float64]], T]
) -> list[T | VideoError]:
    """For each clip, `derive(clip, the times of its video's frames)`, or why that failed."""
    videos = by_video(clips)
    waiting, found = iter(videos), dict[Clip, T | VideoError]()

    def work(_: int) -> None:
        with closing(DecoderProcess()) as decoder:
            for video in waiting:
                try:
                    (times,) = decoder.stream(frame_times, video)
                except VideoError as error:
                    found.update(dict.fromkeys(video, error))
                    continue
                for clip in video:
                    try:
                        found[clip] = derive(clip, times)
                    except VideoError as error:
                        found[clip] = error

    with ThreadPoolExecutor(cores := joblib.cpu_count()) as pool:
        try:
            list(pool.map(work, range(min(cores, len(videos)))))
        finally:
            videos.clear()  # so that Ctrl-C need not wait for the rest
    return [found[clip] for clip in clips]


def count_rows(spec: FeatureSpec, clips: Sequence[Clip]) -> Sequence[int | VideoError]:
    if not spec.varies_in_length:
        return [1] * len(clips)
    return from_frame_times(
        clips, lambda clip, times: math.ceil(len(sample_bursts(times, clip, spec)) / spec.segments)
    )
