"""Training and evaluating every combination of heads, settings, seeds and folds."""

import itertools
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, fields
from functools import partial
from os import PathLike
from pathlib import Path
from urllib.parse import quote

import torch
from tqdm import tqdm

from heads.evaluation import evaluate
from heads.metrics import Metrics
from heads.recipe import Order
from heads.training import choose_recipe, match_features, train
from pipeline.cluster.place import Place
from pipeline.experiments.folds import grouped_folds
from pipeline.experiments.results import Outcome, Result, require_free, save_results, summarise
from stores.errors import LongactError, SettingsError, require_within
from stores.location import Location, Where
from stores.manifest import Manifest

MOST_SEEDS = 1000
# torch has one random generator for a process, which a worker's threads must not share.
_SEEDED = threading.Lock()


@dataclass(frozen=True)
class _Variant:
    name: str
    head: str
    preset: str | None
    settings: dict[str, object]


@dataclass(frozen=True)
class _Trial:
    variant: _Variant
    seed: int
    fold: int | None
    manifest: Manifest

    @property
    def folder(self) -> Path:
        fold = "" if self.fold is None else f"-fold{self.fold}"
        return Path(quote(self.variant.name.replace(" ", "+"), safe="+="), f"seed{self.seed}{fold}")


def sweep(
    source: str | PathLike[str],
    store: Where,
    out: str | PathLike[str],
    *,
    heads: Sequence[str] = ("videograph",),
    settings: Mapping[str, object] | None = None,
    vary: Mapping[str, Sequence[object]] | None = None,
    seeds: int = 3,
    folds: int | None = None,
    orders: Sequence[Order] = ("natural",),
    split: str = "test",
    paper: str | None = None,
    place: Place | None = None,
    skip_missing: bool = False,
    replace: bool = False,
    progress: bool = True,
) -> list[Result]:
    """Runs that `out` already holds from the same code are reused. A head is NAME or NAME:PRESET.

    `folds` cross-validates over all labelled clips, whatever their splits. `paper` names the data
    set whose published figures go beside the results.
    """
    place, folder = place or Place(), Path(out).absolute()
    require_within("seeds", seeds, 1, MOST_SEEDS)
    require_free(folder)
    variants = list(_variants(heads, settings or {}, vary or {}))
    manifest, selection = match_features(source, store)
    features = selection.store
    manifests = dict(enumerate(grouped_folds(manifest, folds))) if folds else {None: manifest}
    trials = [
        _Trial(variant, seed, *fold)
        for variant, seed, fold in itertools.product(variants, range(seeds), manifests.items())
    ]
    attempt = partial(
        _attempt, features.location, folder, split, orders, place, skip_missing, replace
    )
    outcomes = []
    with ExitStack() as stack:
        finished: Iterator[tuple[_Trial, object]] = ((trial, attempt(trial)) for trial in trials)
        if place.is_cluster:
            from pipeline.cluster.pool import Pool

            finished = stack.enter_context(Pool(place)).map(attempt, trials)
        for trial, by_order in tqdm(finished, total=len(trials), unit="run", disable=not progress):
            if not isinstance(by_order, dict):
                raise LongactError(f"{folder / trial.folder}: every worker that tried it died")
            outcomes += [Outcome(trial.variant.name, trial.seed, *o) for o in by_order.items()]
    names = [variant.name for variant in variants]
    outcomes.sort(key=lambda outcome: names.index(outcome.variant))
    results = summarise(outcomes, features.spec.backbone, paper)
    save_results(folder, results, [trial.folder for trial in trials])
    return results


def _variants(
    heads: Sequence[str], settings: Mapping[str, object], vary: Mapping[str, Sequence[object]]
) -> Iterator[_Variant]:
    """Each head takes those of the settings that it has."""
    unused = {*settings, *vary}
    for name in dict.fromkeys(heads):
        head, _, preset = name.partition(":")
        known = {field.name for field in fields(choose_recipe(head, preset, {})[1])}
        unused -= known
        varied = {key: dict.fromkeys(values) for key, values in vary.items() if key in known}
        for values in itertools.product(*varied.values()):
            chosen = dict(zip(varied, values, strict=True))
            own = {key: value for key, value in settings.items() if key in known} | chosen
            choose_recipe(head, preset, own)  # a wrong value is refused before any training
            yield _Variant(
                " ".join([name, *(f"{k}={v}" for k, v in chosen.items())]), head, preset, own
            )
    if unused:
        raise SettingsError(f"none of these heads has a setting named '{min(unused)}'")


def _attempt(
    store: Location,
    out: Path,
    split: str,
    orders: Sequence[Order],
    place: Place,
    skip_missing: bool,
    replace: bool,
    trial: _Trial,
) -> dict[Order, Metrics]:
    device = place.device
    if place.is_cluster:
        from pipeline.cluster.pool import task_share

        device, cores = task_share(place, alone=True)
        torch.set_num_threads(cores)
    variant, folder = trial.variant, out / trial.folder
    with _SEEDED:
        train(
            trial.manifest,
            store,
            folder,
            head=variant.head,
            preset=variant.preset,
            settings=variant.settings,
            seed=trial.seed,
            device=device,
            skip_missing=skip_missing,
            replace=replace,
            reuse=True,
            progress=False,
        )
        found = {o: evaluate(folder, split=split, order=o, device=device).metrics for o in orders}
    if not found[orders[0]]["clips"]:
        raise SettingsError(f"the {split} split has no labels to score; pass --split val")
    return found
