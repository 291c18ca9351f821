"""The features that several stores hold of the same clips, side by side along the channels."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from stores.clips import ROUNDING_SECONDS
from stores.errors import StoreError, listing
from stores.manifest import Entry, Manifest
from stores.selection import Selection, select
from stores.spec import FeatureSpec
from stores.store import FeatureStore

Features = NDArray[np.float16]
Times = NDArray[np.float64]


@dataclass(frozen=True)
class JoinedSelection:
    """A selection from each store, the main one first. It is often the only one."""

    parts: Sequence[Selection]

    @property
    def main(self) -> Selection:
        return self.parts[0]

    @property
    def specs(self) -> list[FeatureSpec]:
        return [part.store.spec for part in self.parts]

    @property
    def varies_in_length(self) -> bool:
        return self._lead.store.spec.varies_in_length

    @property
    def row_shape(self) -> tuple[int, ...]:
        shapes = [part.store.row_shape for part in self.parts]
        grid = shapes[0][1:3] if _share_a_grid(shapes) else (1, 1)
        return self._lead.store.row_shape[0], *grid, sum(shape[-1] for shape in shapes)

    @property
    def lead_spec(self) -> FeatureSpec:
        return lead_spec(self.specs)

    @property
    def blank(self) -> list[float] | None:
        """A black picture's mean feature. Imported and earlier stores do not know theirs."""
        known = [part.store.attributes.get("blank") for part in self.parts]
        return None if None in known else list(chain(*filter(None, known)))

    def holds(self, clip_id: str) -> bool:
        return all(clip_id in part.stored for part in self.parts)

    def features(self, clip_id: str, within: slice = slice(None)) -> Features:
        """The clip's features, or those of some of its segments, which are all that is read."""
        if len(self.parts) == 1:
            return self.main.features(clip_id, within)
        lead_times, aligned = self.times(clip_id), []
        for part in self.parts:
            index = _alignment(part.store.spec, part.times(clip_id), lead_times)[within]
            features = part.features(clip_id, slice(index[0], index[-1] + 1))
            aligned.append(features[index - index[0]])
        return _side_by_side(aligned)

    def times(self, clip_id: str) -> Times:
        return self._lead.times(clip_id)

    @property
    def _lead(self) -> Selection:
        return self.parts[_lead_index(self.specs)]


def select_joined(
    stores: Sequence[FeatureStore], manifest: Manifest, entries: Sequence[Entry]
) -> JoinedSelection:
    clips = [entry.clip for entry in entries]
    found = JoinedSelection([select(store, clips, manifest.source.parent) for store in stores])
    strided = [part for part in found.parts if part.store.spec.varies_in_length]
    # Extracted features are known to be of one video. Imported ones only share a name.
    if len(strided) > 1 and any(part.store.spec.is_imported for part in strided):
        for clip in filter(lambda clip: found.holds(clip.id), clips):
            _require_equal_lengths(clip.id, strided)
    return found


def _require_equal_lengths(clip_id: str, parts: Sequence[Selection]) -> None:
    times = [part.times(clip_id) for part in parts]
    ends, step = [own[-1] for own in times], max(np.diff(own).max(initial=0) for own in times)
    if np.ptp(ends) > max(3 * step, 0.1 * max(ends)):
        lengths = [f"{p.store.location}: {end:g} s" for p, end in zip(parts, ends, strict=True)]
        heading = f"{clip_id} differs in length between the stores; check --step-seconds:"
        raise StoreError(listing(heading, lengths))


def join(
    specs: Sequence[FeatureSpec], parts: Sequence[tuple[Features, Times]]
) -> tuple[Features, Times]:
    """Join one clip's features from each store. Maps of unequal sizes are averaged first."""
    if len(parts) == 1:
        return parts[0]
    lead_times = parts[_lead_index(specs)][1]
    aligned = [
        features[_alignment(spec, times, lead_times)]
        for spec, (features, times) in zip(specs, parts, strict=True)
    ]
    return _side_by_side(aligned), lead_times


def lead_spec(specs: Sequence[FeatureSpec]) -> FeatureSpec:
    """That of the store whose times the joined features have."""
    return specs[_lead_index(specs)]


def _alignment(spec: FeatureSpec, times: Times, lead_times: Times) -> NDArray[np.intp]:
    """For each of the leading store's segments, the one of another store that goes with it."""
    if spec.varies_in_length:  # the last segment that has begun by then
        return np.searchsorted(times, lead_times + ROUNDING_SECONDS).clip(1) - 1
    # The segment at the same relative position.
    return (2 * np.arange(len(lead_times)) + 1) * len(times) // (2 * len(lead_times))


def _side_by_side(aligned: Sequence[NDArray[np.floating]]) -> Features:
    if not _share_a_grid([features.shape for features in aligned]):
        aligned = [own.mean(axis=(1, 2), keepdims=True, dtype=np.float32) for own in aligned]
    joined = np.concatenate(aligned, axis=-1, dtype=np.float16)
    joined[np.isnan(joined[:, 0, 0]).any(axis=1)] = np.nan  # a gap in one store is a gap in all
    return joined


def _lead_index(specs: Sequence[FeatureSpec]) -> int:
    """Whose segments the others are fitted to: the first at a fixed stride, or else the longest."""
    strided = [index for index, spec in enumerate(specs) if spec.varies_in_length]
    return strided[0] if strided else int(np.argmax([spec.segments for spec in specs]))


def _share_a_grid(shapes: Sequence[tuple[int, ...]]) -> bool:
    return len({shape[1:3] for shape in shapes}) == 1
