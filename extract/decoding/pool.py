"""Distributing videos among decoder processes, for work that needs no backbone."""

from collections.abc import Callable, Container, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing

import joblib
import numpy as np
from numpy.typing import NDArray

from extract.decoding.faults import FaultWatch
from extract.decoding.frames import DecodingPlan, decode_clips
from extract.decoding.process import DecoderProcess
from extract.decoding.sampling import SampledBursts
from stores.clips import Clip, by_video
from stores.errors import VideoError
from stores.spec import FeatureSpec

PicturesByTime = dict[float, NDArray[np.uint8]]


def for_each_video(
    clips: Sequence[Clip],
    work: Callable[[DecoderProcess, Sequence[Clip]], None],
    failed_before: Container[str] = (),
) -> dict[Clip, VideoError]:
    """Call `work` with a decoder and the clips of one video, in a thread for each core.

    Returns the clips of the videos that failed. `failed_before` is for the `FaultWatch`.
    """
    videos = by_video(clips)
    waiting = iter(videos)
    failures: dict[Clip, VideoError] = {}
    faults = FaultWatch(clips, failed_before)

    def take_videos() -> None:
        with closing(DecoderProcess()) as decoder:
            for video in waiting:
                try:
                    work(decoder, video)
                except VideoError as error:
                    failures.update(dict.fromkeys(video, error))
                    faults.record(video[0], error)

    with ThreadPoolExecutor(cores := joblib.cpu_count()) as pool:
        try:
            threads = [pool.submit(take_videos) for _ in range(min(cores, len(videos)))]
            for thread in as_completed(threads):
                thread.result()
        finally:
            videos.clear()  # so that an error or Ctrl-C need not wait for the rest
    return failures


def first_pictures(
    clips: Sequence[Clip], spec: FeatureSpec
) -> dict[Clip, PicturesByTime | VideoError]:
    """For each clip, the first picture of each of its evenly spread bursts."""
    found: dict[Clip, PicturesByTime | VideoError] = {}

    def read(decoder: DecoderProcess, video: Sequence[Clip]) -> None:
        for message in decoder.stream(decode_clips, video, spec):
            if isinstance(message, DecodingPlan):
                samples, pictures = message.by_clip, {}
                firsts = {
                    f
                    for s in samples.values()
                    if isinstance(s, SampledBursts)
                    for f in s.frames[:, 0]
                }
            elif message.frame in firsts:
                pictures[message.frame] = message.pixels
        for clip, sample in samples.items():
            if isinstance(sample, SampledBursts):
                shown = (pictures[frame] for frame in sample.frames[:, 0])
                found[clip] = dict(zip(sample.times.tolist(), shown, strict=True))
            else:
                found[clip] = sample

    failures = for_each_video(clips, read)
    return found | failures
