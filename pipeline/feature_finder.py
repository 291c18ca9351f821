"""The features of the clips to predict: from a store that has them, or else made afresh."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from heads.model import Model
from heads.run import Run
from heads.timeline.steps import StepSource
from longact_runtime.devices import choose_device
from pipeline.fresh_features import FreshFeatures
from stores.clips import Clip
from stores.errors import StoreError
from stores.joining import Features, JoinedSelection, lead_spec
from stores.location import Where
from stores.selection import select
from stores.store import FeatureStore


class FeatureFinder:
    """With `look_in_own`, the run's own stores are read if no other is named and they are there."""

    def __init__(
        self,
        run: Run,
        store: Where | None,
        with_stores: Sequence[Where],
        weights: Sequence[Path],
        device: str,
        look_in_own: bool,
    ) -> None:
        self._run, self._weights, self._device = run, weights, device
        specs = [known.spec for known in run.record.stores]
        self.spec, self._is_imported = lead_spec(specs), any(spec.is_imported for spec in specs)
        self._stores: list[FeatureStore] = []
        is_named = store is not None or bool(with_stores)
        # A store that the user did not name is trusted only with a video whose content it has.
        self.needs_videos = not (is_named or (look_in_own and self._is_imported))
        if not self.needs_videos:
            self._stores = run.open_stores(store, with_stores)
        elif look_in_own:
            with suppress(StoreError):  # a run needs no store, so that it can be moved alone
                self._stores = run.open_stores()

    def deliver(
        self,
        clips: Sequence[Clip],
        deliver: Callable[[Model, Clip, StepSource], None],
        progress: bool,
        shrink: Callable[[Features], Features] | None = None,
    ) -> list[str]:
        """Deliver the run's model with each clip's features, in any order. Gives the failures."""
        absent: dict[Clip, str] = dict.fromkeys(clips, "")
        model = self._run.load_model(choose_device(self._device))
        # A selection goes by id, and clips from different folders may have the same one.
        has_namesakes = len({clip.id for clip in absent}) < len(absent)
        batches = [[clip] for clip in absent] if has_namesakes else [list(absent)]
        for batch in batches if self._stores else []:
            found = JoinedSelection([select(store, batch) for store in self._stores])
            for clip in batch:
                if lacking := [part for part in found.parts if clip.id in part.missing]:
                    absent[clip] = f"{lacking[0].missing[clip.id]} in {lacking[0].store.location}"
                else:
                    deliver(model, clip, found)
                    del absent[clip]
        if self._stores and (self._is_imported or not absent):
            return [f"{clip.id}: {cause}" for clip, cause in absent.items()]
        stage_one = FreshFeatures(self._run, self._weights, self._device)
        return stage_one.embed(list(absent), lambda f: deliver(model, f.clip, f), progress, shrink)
