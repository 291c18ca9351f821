"""A source from a timeline run: its held-out recordings, scored as `evaluate` scores them."""

from dataclasses import replace

from pipeline.report.reported_run import ReportedRun
from pipeline.report.timelines.sources import Recording, Source
from stores.selection import select
from stores.tables import printable

SPLIT_NAMES = {"test": "test", "val": "validation", "train": "training"}
IMPORTED = "There is no video, because the features were imported."
CHANGED = "The video has changed since its features were extracted, so it is not shown."
SEEN_IN_TRAINING = "The run has learned from these recordings, which inflates its scores."


def source_from_run(reported: ReportedRun) -> Source:
    run, evaluation = reported.run, reported.evaluation()
    located = [replace(e.clip, video=run.locate(e.clip.video)) for e in evaluation.entries]
    used = reported.selection.main
    now = select(used.store, [clip for clip in located if clip.video.exists()], run.folder)
    recordings = []
    for clip, entry, timeline in zip(
        located, evaluation.entries, evaluation.timelines, strict=True
    ):
        if run.spec.is_imported:
            recordings.append(Recording(timeline, entry.events, IMPORTED))
        else:
            has_changed = clip.video.exists() and now.stored.get(clip.id) != used.stored[clip.id]
            timeline = replace(timeline, video=clip.video)
            recordings.append(Recording(timeline, entry.events, CHANGED if has_changed else ""))
    about = f"{SPLIT_NAMES[reported.split]} recordings"
    if len(reported.folds) > 1:
        about += f" of {len(reported.folds)} folds"
    about += f", {run.spec.backbone} features, seed {run.record.seed}"
    notes = [SEEN_IN_TRAINING] if reported.split == "train" else []
    return Source(printable(reported.name), about, recordings, notes)
