"""Stage one as a run's stores did it, for videos that no store holds."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from extract.bursts import ClipFailure, ClipFeatures, Result
from extract.decoding.faults import FaultWatch
from extract.embedding import Embedder
from extract.lengths import count_rows
from extract.settings import FeatureSettings
from extract.slices import embed_and_join_slices
from extract.weights.cache import holds_weights
from heads.run import Run
from stores.clips import Clip
from stores.errors import RunError, VideoError, listing
from stores.joining import Features, Times, join
from stores.progress import progress_bar
from stores.records import require_same
from stores.spec import FeatureSpec

# With joined stores, this many clips' features wait in memory for the last backbone.
CLIPS_AT_ONCE = 64

log = logging.getLogger("longact")


@dataclass(frozen=True)
class FreshClip:
    """A `FeatureSource` of one clip that has just been embedded."""

    clip: Clip
    _features: Features
    _times: Times

    def features(self, clip_id: str, within: slice = slice(None)) -> Features:
        return self._features[within]

    def times(self, clip_id: str) -> Times:
        return self._times


class FreshFeatures:
    """Loads each of a run's backbones. `weights` are files or folders to look for them in."""

    def __init__(self, run: Run, weights: Sequence[Path], device: str) -> None:
        self._specs = [known.spec for known in run.record.stores]
        self._embedders = [_rebuild(run, spec, weights, device) for spec in self._specs]

    def embed(
        self,
        clips: Sequence[Clip],
        deliver: Callable[[FreshClip], None],
        progress: bool,
        shrink: Callable[[Features], Features] | None = None,
    ) -> list[str]:
        """Deliver each clip's features, in any order. Gives the failures of the other clips."""
        failures: list[str] = []
        damaged: dict[Clip, str] = {}
        made: dict[Clip, list[ClipFeatures]] = {}

        def fail(clip: Clip, cause: VideoError | str) -> None:
            failures.append(clip.failure_message(cause))
            del made[clip]
            bar.update()

        def collect(faults: FaultWatch, result: Result) -> None:
            clip = result.clip
            if isinstance(result, ClipFailure):
                fail(clip, result.cause)
                faults.record(clip, result.cause)
                return
            if seconds := result.footage.lost_seconds:
                damaged[clip] = clip.failure_message(f"{seconds:g} s lost")
            made[clip].append(result)
            if len(made[clip]) == len(self._specs):
                parts = [(part.features, part.times) for part in made.pop(clip)]
                deliver(FreshClip(clip, *join(self._specs, parts)))
                bar.update()

        step = CLIPS_AT_ONCE if len(self._specs) > 1 else max(1, len(clips))
        with progress_bar(len(clips), "clip", progress and len(clips) > 1) as bar:
            for first in range(0, len(clips), step):
                made.update({clip: [] for clip in clips[first : first + step]})
                for spec, embedder in zip(self._specs, self._embedders, strict=True):
                    rows = {}
                    for clip, count in zip(list(made), count_rows(spec, list(made)), strict=True):
                        if isinstance(count, VideoError):
                            fail(clip, count)
                        else:
                            rows[clip] = count
                    embed_and_join_slices(
                        rows, embedder, partial(collect, FaultWatch(rows)), shrink
                    )
        if damaged:
            heading = "These clips are damaged in part, and labelled from the rest:"
            log.warning(listing(heading, list(damaged.values())))
        return failures


def _rebuild(run: Run, wanted: FeatureSpec, weights: Sequence[Path], device: str) -> Embedder:
    if wanted.is_imported:
        raise RunError(f"{run.folder}: was trained on imported features, which longact cannot make")
    given = [path for path in weights if holds_weights(path, wanted.weights_sha256)]
    if not run.record.joined:  # then weights that do not match are a mistake, and are refused
        given += weights
    backbone, spec = FeatureSettings.like(wanted, given[0] if given else None).load()
    heading = f"{run.folder} was trained on other features; name its weights with --weights:"
    require_same(wanted.value_fields(), spec.value_fields(), heading, RunError)
    return Embedder(backbone, spec, device)
