"""Finding the features of a manifest's clips in a store, by their content."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stores.clips import ROUNDING_SECONDS, STOP_OVERSHOOT_SECONDS, Clip
from stores.fingerprints import fingerprints, split_fingerprint
from stores.ledger import StoredClip
from stores.store import FeatureStore

CHANGED = "its video, span or region has changed since extraction"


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

    def features(self, clip_id: str) -> NDArray[np.float16]:
        features = self.store.features_of(self.stored[clip_id])
        return features[self._segments.get(clip_id, slice(None))]

    def times(self, clip_id: str) -> NDArray[np.float64]:
        return self.store.times_of(self.stored[clip_id])[self._segments.get(clip_id, slice(None))]

    def add(self, clip: Clip, stored: StoredClip, fingerprint: str | None = None) -> None:
        """Record the clip's features. A span of an imported video is cut out by its times."""
        if clip.is_point:
            self.missing[clip.id] = "it is a point in time, which only --head timeline can learn"
            return
        content, stored_extent = split_fingerprint(fingerprint or stored.fingerprint)
        if clip.span and not stored_extent:
            cut = self._segments[clip.id] = _segments_within(self.store.times_of(stored), clip)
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
    return selection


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
    return next((failures[name] for name in names if name in failures), "not extracted")


def _segments_within(times: NDArray[np.float64], clip: Clip) -> slice:
    """The segments that start in the clip's span. A span between two gets the earlier one."""
    end = 2 * times[-1] - times[-2] if len(times) > 1 else times[-1] + ROUNDING_SECONDS
    if clip.start_seconds >= end or (clip.stop_seconds or 0) > end + STOP_OVERSHOOT_SECONDS:
        return slice(0, 0)
    edges = [clip.start_seconds, clip.stop_seconds or math.inf]
    first, last = np.searchsorted(times + ROUNDING_SECONDS, edges).tolist()
    return slice(first, last) if first < last else slice(max(0, first - 1), max(1, first))
