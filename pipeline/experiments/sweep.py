"""Training and evaluating every combination of heads, settings, seeds and folds."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from urllib.parse import quote

import torch

from heads.evaluation import Evaluation, evaluate, pooled
from heads.labelled_clips import match_features, warn_if_ungrouped
from heads.model import LINEAR_ALONE
from heads.recipe import Order
from heads.registry import HEADS
from heads.training import choose_recipe, train
from pipeline.cluster.compute import ComputeOptions, Share
from pipeline.experiments.folds import fold_manifests
from pipeline.experiments.results import Outcome, Result, require_free, save_results, summarise
from stores.errors import LongactError, SettingsError, listing, require_within
from stores.files import PathName
from stores.location import Location, Where
from stores.manifest import Manifest
from stores.progress import progress_bar
from stores.store import FeatureStore

MAX_SEEDS = 1000

log = logging.getLogger("longact")


@dataclass(frozen=True)
class _Variant:
    name: str
    head: str
    preset: str | None
    settings: dict[str, object]

    @property
    def is_varied(self) -> bool:
        return "=" in self.name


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
    source: PathName,
    store: Where,
    out: PathName,
    *,
    with_stores: Sequence[Where] = (),
    heads: Sequence[str] = ("videograph",),
    settings: Mapping[str, object] | None = None,
    vary: Mapping[str, Sequence[object]] | None = None,
    seeds: int = 3,
    folds: int | None = None,
    orders: Sequence[Order] = ("natural",),
    split: str = "test",
    paper: str | None = None,
    place: ComputeOptions | None = None,
    skip_missing: bool = False,
    replace: bool = False,
    progress: bool = True,
) -> list[Result]:
    """Train and score every combination of heads, settings, seeds and folds.

    Gives each metric's mean and spread over seeds.
    Runs that the same code has finished are reused.

    Args:
        source: A manifest, or a folder with a sub-folder of videos for each class.
        store: The store that holds the clips' features.
        out: The folder for the runs and their results.
        with_stores: Further stores of the same clips, whose channels are joined on.
        heads: Each as NAME or NAME:PRESET.
        settings: Settings for every head that has them.
        vary: For each setting to vary, the values to try.
        seeds: How many seeds to train with.
        folds: Cross-validate over all the labelled clips in this many folds, ignoring splits.
        orders: The orders of the segments to score in: "natural", "reversed" or "random".
        split: The split to score, "val" or "test".
        paper: The data set whose published figures go beside the results.
        place: Where the runs are trained.
        skip_missing: Leave out the clips that the store lacks, instead of refusing.
        replace: Discard the runs in `out` that have other settings or code.
        progress: Show a progress bar.
    """
    compute, folder = place or ComputeOptions(), Path(out).absolute()
    require_within("seeds", seeds, 1, MAX_SEEDS)
    if folds and split != "test":
        raise SettingsError("folds score each clip once, as a test clip; leave out --split")
    require_free(folder)
    variants = list(_variants(heads, settings or {}, vary or {}))
    kind, *other_kinds = {HEADS[variant.head].task_kind for variant in variants}
    if other_kinds:
        raise SettingsError("a timeline's scores and clips' scores differ; sweep the heads apart")
    manifest, features = match_features(source, [store, *with_stores], kind)
    warn_if_ungrouped(manifest)
    stores = [part.store.location for part in features.parts]
    manifests = dict(enumerate(fold_manifests(manifest, folds))) if folds else {None: manifest}
    trials = [
        _Trial(variant, seed, *fold)
        for variant, seed, fold in itertools.product(variants, range(seeds), manifests.items())
    ]
    run_trial = partial(_run_trial, stores, folder, split, orders, skip_missing, replace)
    outcomes, idle = [], set()
    waiting: dict[tuple[str, int, Order], dict[int | None, Evaluation]] = defaultdict(dict)
    with ExitStack() as stack:
        finished: Iterator[tuple[_Trial, dict[Order, Evaluation] | None]]
        if compute.is_cluster:
            from pipeline.cluster.pool import Pool

            # torch has one random generator for a process, which two runs must not share.
            pool = stack.enter_context(Pool(compute, exclusive=True))
            pool.admit(partial(_check_worker, stores), lambda _: None, "this sweep")
            finished = pool.map(run_trial, trials)
        else:
            share = Share(compute.device, torch.get_num_threads())
            finished = ((trial, run_trial(trial, share)) for trial in trials)
        for trial, by_order in progress_bar(len(trials), "run", progress, iterable=finished):
            if by_order is None:
                raise LongactError(f"{folder / trial.folder}: every worker that tried it died")
            for order, evaluation in by_order.items():
                if (
                    evaluation.metrics.get("answered_by") == LINEAR_ALONE
                    and trial.variant.is_varied
                ):
                    idle.add(trial.variant.name)
                key = trial.variant.name, trial.seed, order
                waiting[key][trial.fold] = evaluation
                if len(waiting[key]) == len(manifests):
                    by_fold = waiting.pop(key)
                    whole = pooled([by_fold[fold] for fold in manifests]) if folds else evaluation
                    outcomes.append(Outcome(*key, whole.metrics))
    names = [variant.name for variant in variants]
    outcomes.sort(key=lambda outcome: (names.index(outcome.variant), outcome.seed))
    _log_cautions(outcomes, sorted(idle))
    results = summarise(outcomes, " + ".join(spec.backbone for spec in features.specs), paper)
    save_results(folder, results, [trial.folder for trial in trials])
    return results


def _log_cautions(outcomes: Sequence[Outcome], idle: Sequence[str]) -> None:
    """`idle` are the variants of a head in which some run made no use of its network."""
    for outcome in outcomes:
        if outcome.seed == 0 and outcome.order == "natural":
            for caution in outcome.metrics.get("cautions", []):
                log.warning("%s: %s", outcome.variant, caution)
    if idle:
        heading = "To compare networks, use HEAD:plain. The linear path alone answered in runs of:"
        log.warning(listing(heading, idle))


def _variants(
    heads: Sequence[str], settings: Mapping[str, object], vary: Mapping[str, Sequence[object]]
) -> Iterator[_Variant]:
    """Each combination of a head and varied values. A head ignores settings that it lacks."""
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


def _check_worker(stores: Sequence[Location], share: Share) -> None:
    for store in stores:
        FeatureStore(store)


def _run_trial(
    stores: Sequence[Location],
    out: Path,
    split: str,
    orders: Sequence[Order],
    skip_missing: bool,
    replace: bool,
    trial: _Trial,
    share: Share,
) -> dict[Order, Evaluation]:
    variant, folder, device = trial.variant, out / trial.folder, share.device
    train(
        trial.manifest,
        stores[0],
        folder,
        with_stores=stores[1:],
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
    found = {o: evaluate(folder, split=split, order=o, device=device) for o in orders}
    if not found[orders[0]].metrics["clips"]:
        raise SettingsError(f"the {split} split has no labels to score; pass --split val")
    return found
