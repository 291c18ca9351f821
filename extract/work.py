"""The part of an extraction that embeds and writes rows, in this process or in a worker."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import TYPE_CHECKING, Protocol

import av

from extract.bursts import ClipFeatures, Result
from extract.decoding.decoders import Decoders
from extract.decoding.sampling import ClipSlice
from extract.engine import embed_clips
from extract.settings import FeatureSettings
from stores.clips import Clip, Footage
from stores.errors import VideoError
from stores.location import Location
from stores.planning import Slot
from stores.spec import FeatureSpec
from stores.store import FeatureStore
from stores.writer import fill_row

if TYPE_CHECKING:
    from extract.embedding import Embedder

# For one row: what decoding found out about its clip, or else why it failed.
Outcome = Footage | VideoError
Report = Callable[[Mapping[Slot, Outcome]], None]


@dataclass(frozen=True, kw_only=True)
class Work:
    settings: FeatureSettings
    spec: FeatureSpec
    store: Location
    device: str
    batch_size: int | None
    stall_seconds: float

    def do(
        self,
        slots: Sequence[Slot],
        embedder: "Embedder",
        cores: int | None,
        report: Report,
        decoders: Decoders | None = None,
    ) -> None:
        """Write each clip's features straight into its row."""
        store = FeatureStore(self.store, "r+")
        store.require_spec(self.spec, "another extraction has replaced it")
        by_slice = self.by_slice(slots)

        def deliver(result: Result) -> None:
            slot = by_slice[result.clip]
            if isinstance(result, ClipFeatures):
                fill_row(store, slot, result.features, result.times)
                report({slot: result.footage})
            else:
                report({slot: result.cause})

        embed_clips(list(by_slice), embedder, deliver, cores, self.stall_seconds, decoders)

    def by_slice(self, slots: Iterable[Slot]) -> dict[Clip, Slot]:
        return {ClipSlice.of(s.clip, s.part, s.parts, self.spec.segments): s for s in slots}


class Dispatcher(Protocol):
    """Runs the work in other processes."""

    def check_workers(
        self, work: Work, clips: Iterable[Clip], record: Callable[[dict[str, str]], None]
    ) -> None:
        """Check each worker, now or when it joins, and `record` its `provenance`."""

    def dispatch(self, work: Work, slots: Sequence[Slot], report: Report) -> None: ...


def provenance(embedder: "Embedder") -> dict[str, str]:
    return {
        **{package: version(package) for package in ("longact", "torch", "av", "zarr")},
        "ffmpeg": av.ffmpeg_version_info,
        "device": embedder.device_name,
        "precision": str(embedder.dtype).removeprefix("torch."),
    }
