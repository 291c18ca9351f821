"""The features that several stores hold of the same clips, side by side along the channels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stores.clips import ROUNDING_SECONDS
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

    def features(self, clip_id: str) -> Features:
        if len(self.parts) == 1:
            return self.main.features(clip_id)
        own = [(part.features(clip_id), part.times(clip_id)) for part in self.parts]
        return join(self.specs, own)[0]

    def times(self, clip_id: str) -> Times:
        return self._lead.times(clip_id)

    @property
    def _lead(self) -> Selection:
        return self.parts[_lead_index(self.specs)]


def select_joined(
    stores: Sequence[FeatureStore], manifest: Manifest, entries: Sequence[Entry]
) -> JoinedSelection:
    clips = [entry.clip for entry in entries]
    return JoinedSelection([select(store, clips, manifest.source.parent) for store in stores])


def join(
    specs: Sequence[FeatureSpec], parts: Sequence[tuple[Features, Times]]
) -> tuple[Features, Times]:
    """Join one clip's features from each store. Maps of unequal sizes are averaged first."""
    if len(parts) == 1:
        return parts[0]
    lead_times = parts[_lead_index(specs)][1]
    keeps_grid = _share_a_grid([features.shape for features, _ in parts])
    aligned = []
    for spec, (features, times) in zip(specs, parts, strict=True):
        if not keeps_grid:
            features = features.mean(axis=(1, 2), keepdims=True, dtype=np.float32)
        if spec.varies_in_length:  # the last segment that has begun by then
            index = np.searchsorted(times, lead_times + ROUNDING_SECONDS).clip(1) - 1
        else:  # the segment at the same relative position
            index = (2 * np.arange(len(lead_times)) + 1) * len(times) // (2 * len(lead_times))
        aligned.append(features[index])
    joined = np.concatenate(aligned, axis=-1, dtype=np.float16)
    joined[np.isnan(joined[:, 0, 0]).any(axis=1)] = np.nan  # a gap in one store is a gap in all
    return joined, lead_times


def _lead_index(specs: Sequence[FeatureSpec]) -> int:
    """Whose segments the others are fitted to: the first at a fixed stride, or else the longest."""
    strided = [index for index, spec in enumerate(specs) if spec.varies_in_length]
    return strided[0] if strided else int(np.argmax([spec.segments for spec in specs]))


def _share_a_grid(shapes: Sequence[tuple[int, ...]]) -> bool:
    return len({shape[1:3] for shape in shapes}) == 1
