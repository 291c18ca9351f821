"""Sharing videos out among decoder processes, for work that needs no network."""

from collections.abc import Callable, Container, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing

import joblib

from extract.decoding.faults import FaultWatch
from extract.decoding.process import DecoderProcess
from stores.clips import Clip, by_video
from stores.errors import VideoError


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
                    faults.see(video[0], error)

    with ThreadPoolExecutor(cores := joblib.cpu_count()) as pool:
        try:
            threads = [pool.submit(take_videos) for _ in range(min(cores, len(videos)))]
            for thread in as_completed(threads):
                thread.result()
        finally:
            videos.clear()  # so that an error or Ctrl-C need not wait for the rest
    return failures
