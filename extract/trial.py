"""Making sure that an extraction can work, before a store is emptied for it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from extract.bursts import ClipFailure, Result
from extract.decoding.sampling import ClipSlice
from extract.engine import embed_clips
from extract.lengths import count_rows
from extract.work import Dispatcher, Work
from stores.clips import Clip, by_video
from stores.errors import StoreError, VideoError, listing
from stores.fingerprints import video_files

if TYPE_CHECKING:
    from extract.embedding import Embedder


class _Worked(Exception):
    """Raised to stop the engine as soon as one row has been embedded."""


def require_a_row(
    work: Work, clips: Sequence[Clip], embedder: "Embedder", cluster: Dispatcher | None
) -> None:
    """Embed clips until one succeeds, and discard its features. Raises StoreError if none does."""
    failures: dict[str, str] = {}

    def deliver(result: Result) -> None:
        if not isinstance(result, ClipFailure):
            raise _Worked
        failures[result.clip.id] = result.clip.failure_message(result.cause)

    def attempt(some: Sequence[Clip]) -> None:
        first_rows = []
        for clip, parts in zip(some, count_rows(work.spec, some), strict=True):
            if isinstance(parts, VideoError):
                deliver(ClipFailure(clip, parts))
            else:
                first_rows.append(ClipSlice.of(clip, 0, parts, work.spec.segments))
        embed_clips(first_rows, embedder, deliver, stall_seconds=work.stall_seconds)

    reachable = []
    for video in by_video(clips):
        if isinstance(error := video_files(video[0].video), VideoError):
            failures |= {clip.id: clip.failure_message(error) for clip in video}
        else:
            reachable += video
    try:
        # A clip of the smallest video is nearly always enough.
        attempt(reachable[-1:])
        attempt(reachable[:-1])
    except _Worked:
        if cluster:
            cluster.check_workers(work, reachable, lambda made_with: None)
        return
    heading = f"{work.store} is left as it was, because no clip can be extracted:"
    raise StoreError(listing(heading, sorted(failures.values())))
