"""What an extraction needs before its first row. The slow parts wait until they are needed."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from extract.backbones import Backbone
from extract.decoding.decoders import Decoders
from extract.decoding.sampling import ClipSlice
from extract.engine import read_ahead
from extract.settings import FeatureSettings
from extract.short_clips import suit_clips
from stores.clips import Clip
from stores.creation import OTHER_SETTINGS_ADVICE
from stores.location import Location
from stores.planning import Plan
from stores.spec import FeatureSpec
from stores.store import FeatureStore, stored_spec

if TYPE_CHECKING:
    from extract.embedding import Embedder

# A larger job is too long to gain by a head start.
MOST_CLIPS_FOR_A_HEAD_START = 1000


class Preparation:
    """`decoders` is None if a cluster does the work."""

    def __init__(
        self,
        given: FeatureSettings,
        clips: Sequence[Clip],
        store: Location,
        *,
        replace: bool,
        device: str,
        batch_size: int | None,
        cores: int | None,
        decoders: Decoders | None,
    ) -> None:
        self._store, self._device, self._batch_size = store, device, batch_size
        self._cores, self._decoders = cores, decoders
        self._embedder: Embedder | None = None
        self.stored = stored_spec(store)
        self._settings = given if replace else given.completed_by(self.stored)
        # Then the backbone need not be loaded, unless there is something to do.
        self._is_taken_on_trust = not replace and self._settings.repeats(self.stored)
        if self.stored and self._is_taken_on_trust:
            self.spec = self.stored
        elif self._settings.says_how_to_sample:
            self.spec = self._loaded[1]
        else:
            self.spec = suit_clips(self._loaded[1], self.backbone, clips, self.stored)

    @property
    def backbone(self) -> Backbone:
        return self._loaded[0]

    def map_shape(self, clips: Sequence[Clip]) -> tuple[int, ...]:
        """Only a store that is to be created needs the network to tell it."""
        if self.stored == self.spec:
            return FeatureStore(self._store).row_shape[1:]
        return self.embedder(clips).map_shape

    def load_for(self, plan: Plan) -> None:
        """Load the network before a plan empties any row, so that a failure loses nothing."""
        if waiting := [slot.clip for slot in plan.todo if slot.clip not in plan.copies]:
            self.embedder(waiting)

    def embedder(self, waiting: Sequence[Clip] = ()) -> "Embedder":
        """Load the network, once. Meanwhile, decoding begins on the `waiting` clips."""
        if self._embedder is None:
            self._give_a_head_start(waiting)
            from extract.embedding import Embedder

            if self._is_taken_on_trust:
                FeatureStore(self._store).require_spec(self._loaded[1], OTHER_SETTINGS_ADVICE)
            device = self._device if self._decoders else "cpu"
            self._embedder = Embedder(self.backbone, self.spec, device, self._batch_size)
        return self._embedder

    @cached_property
    def _loaded(self) -> tuple[Backbone, FeatureSpec]:
        return self._settings.load()

    def _give_a_head_start(self, waiting: Sequence[Clip]) -> None:
        """At a fixed stride the rows are not known yet, and the network is the slow part anyway."""
        spec = self.spec
        if (
            self._decoders
            and not spec.varies_in_length
            and len(waiting) <= MOST_CLIPS_FOR_A_HEAD_START
        ):
            rows = [ClipSlice.of(clip, 0, 1, spec.segments) for clip in waiting]
            read_ahead(rows, spec, self._cores, self._decoders)
