"""Finding the features of a manifest's clips in a store, by their content."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stores.clips import ROUNDING_SECONDS, STOP_OVERSHOOT_SECONDS, Clip
from stores.fingerprints import fingerprints, split_fingerprint
from stores.ledger import StoredClip
from stores.spec import FeatureSpec
from stores.store import FeatureStore

CHANGED = "its video, span or region has changed since extraction"
NOT_EXTRACTED = "not extracted"


@dataclass
class Selection:
    """The features of some clips under the clips' own ids, whatever the store calls them."""

    store: FeatureStore
    stored: dict[str, StoredClip] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)
    """The clips without features, and why."""
    contents: dict[str, str] = field(default_factory=dict)
    """The hash of each stored clip's video."""
    _segments: dict[str, slice] = field(default_factory=dict)
    _long_times: dict[StoredClip, NDArray[np.float64]] = field(default_factory=dict)

    def features(self, clip_id: str, within: slice = slice(None)) -> NDArray[np.float16]:
        """The clip's features, or those of some of its segments, which are all that is read."""
        stored = self.stored[clip_id]
        if len(stored.rows) == 1:
            return self.store.features_of(stored)[self._cut(clip_id)][within]
        segments = range(len(self._times_of(stored)))[self._cut(clip_id)][within]
        return self.store.features_of(stored, segments)

    def times(self, clip_id: str) -> NDArray[np.float64]:
        return self._times_of(self.stored[clip_id])[self._cut(clip_id)]

    def _cut(self, clip_id: str) -> slice:
        return self._segments.get(clip_id, slice(None))

    def _times_of(self, stored: StoredClip) -> NDArray[np.float64]:
        """Those of a clip with many rows are read once, however many spans are cut from it."""
        if len(stored.rows) == 1:
            return self.store.times_of(stored)
        if stored not in self._long_times:
            self._long_times[stored] = self.store.times_of(stored)
        return self._long_times[stored]

    def add(self, clip: Clip, stored: StoredClip, fingerprint: str | None = None) -> None:
        """Record the clip's features. A span of a whole video is cut out by its times."""
        if clip.is_point:
            self.missing[clip.id] = "it is a point in time, which only --head timeline can learn"
            return
        content, stored_extent = split_fingerprint(fingerprint or stored.fingerprint)
        if clip.span and not stored_extent.startswith("@"):
            cut = _segments_within(self._times_of(stored), self.store.spec, clip)
            self._segments[clip.id] = cut
            if not set(range(cut.start, cut.stop)) - set(stored.gaps):
                where = "in a gap of" if cut.stop else "outside"
                self.missing[clip.id] = f"the span {clip.span[1:]} s lies {where} '{stored.id}'"
                return
        self.stored[clip.id], self.contents[clip.id] = stored, content


def select(store: FeatureStore, clips: Sequence[Clip], folder: Path = Path()) -> Selection:
    """Find each clip's features by its video's content or, if that is unreadable, by its id.

    `folder` is the manifest's folder. Paths relative to it may be the ids of imported clips.
    """
    selection, ledger = Selection(store), store.ledger
    if store.spec.is_imported:
        _select_imported(selection, clips, folder.resolve())
        return selection
    found = dict(zip(clips, fingerprints(clips), strict=True))
    matches = ledger.matches(clips, found.values())
    for clip, fingerprint in found.items():
        named = ledger.by_id(clip.id)
        if isinstance(fingerprint, str) and (alike := matches[clip]):
            selection.add(clip, alike[0], fingerprint)
        elif named is None:
            selection.missing[clip.id] = _absence(ledger.failures, [clip.id])
        elif clip in matches or split_fingerprint(named.fingerprint)[1] != clip.extent:
            selection.missing[clip.id] = CHANGED
        else:
            selection.add(clip, named)
    if store.spec.varies_in_length:
        _cut_from_whole_videos(selection, [c for c in clips if c.id in selection.missing], folder)
    return selection


def _cut_from_whole_videos(selection: Selection, clips: Sequence[Clip], folder: Path) -> None:
    """Find spans that were not extracted on their own in the features of their whole videos."""
    if wholes := {clip: clip.whole(folder) for clip in clips if clip.span}:
        found = select(selection.store, list(dict.fromkeys(wholes.values())), folder)
        for clip, whole in wholes.items():
            if stored := found.stored.get(whole.id):
                del selection.missing[clip.id]
                selection.add(clip, stored, found.contents[whole.id] + whole.extent)


def _select_imported(selection: Selection, clips: Iterable[Clip], folder: Path) -> None:
    ledger = selection.store.ledger
    for clip in clips:
        video = os.path.relpath(clip.video, folder)
        names = [clip.id, *([clip.id.removesuffix(clip.extent), video] if clip.extent else [])]
        stored = next(filter(None, map(ledger.by_id, names)), None)
        if stored is None:
            selection.missing[clip.id] = _absence(ledger.failures, names)
            continue
        extent = split_fingerprint(stored.fingerprint)[1]
        is_recording = Path(stored.id).stem == clip.video.stem or stored.id != clip.id
        if extent == clip.extent:
            selection.add(clip, stored)
        elif extent:
            selection.missing[clip.id] = CHANGED
        elif clip.region:
            selection.missing[clip.id] = "no region can be cut out of imported features"
        elif not is_recording:
            selection.missing[clip.id] = (
                f"it is unclear whether the features of '{stored.id}' are of this span or of all "
                f"{video}. For the span, empty start and stop; for all, put '{stored.id}' in video"
            )
        else:
            selection.add(clip, stored)


def _absence(failures: Mapping[str, str], names: Iterable[str]) -> str:
    return next((failures[name] for name in names if name in failures), NOT_EXTRACTED)


def _segments_within(times: NDArray[np.float64], spec: FeatureSpec, clip: Clip) -> slice:
    """The segments whose middle frame is in the span. A span between two gets the earlier one."""
    fps = spec.frame_rate(times)
    to_middle = (spec.burst_span(fps) - 1) / fps / 2
    end = 2 * times[-1] - times[-2] if len(times) > 1 else times[-1] + ROUNDING_SECONDS
    times, end = times + to_middle, end + 2 * to_middle
    if clip.start_seconds >= end or (clip.stop_seconds or 0) > end + STOP_OVERSHOOT_SECONDS:
        return slice(0, 0)
    edges = [clip.start_seconds, clip.end_seconds]
    first, last = np.searchsorted(times + ROUNDING_SECONDS, edges).tolist()
    return slice(first, last) if first < last else slice(max(0, first - 1), max(1, first))
