"""ActivityNet's JSON, which ActionFormer and OpenTAD use for every data set."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from heads.timeline.spans import widened
from pipeline.annotations.reading import Reading
from pipeline.annotations.recordings import Recording, checked_event, in_order
from stores.clips import STOP_OVERSHOOT_SECONDS, Clip
from stores.documents import expecting, read_json
from stores.errors import StoreError
from stores.exchange.index import FEATURES, ExportedClip, read_exported_clips
from stores.manifest.model import split_named
from stores.store import FeatureStore

ANNOTATIONS = "annotations.json"
_VERSION = "longact"
_SUBSETS = {"train": "training", "val": "validation", "test": "testing"}

log = logging.getLogger("longact")


def is_export(document: Any) -> bool:
    return isinstance(document, dict) and "database" in document


def read(path: Path, reading: Reading) -> list[Recording]:
    with expecting(path, "ActivityNet's annotations"):
        document = read_json(path)
        database = dict(document["database"])
    is_ours = document.get("version") == _VERSION
    exported = read_exported_clips(path.parent / FEATURES) if is_ours else {}
    recordings = []
    for name, listed in database.items():
        with expecting(f"{path}: '{name}'", "a video's annotations"):
            subset = listed.get("subset", "")
            if subset and not split_named(subset):
                raise ValueError(f"the subset '{subset}' is not training, validation or testing")
            events = []
            for annotation in listed.get("annotations", []):
                start, stop = map(float, annotation["segment"])
                if name in exported:
                    start, stop = _as_recorded(exported[name], start, stop)
                start = 0.0 if -STOP_OVERSHOOT_SECONDS < start < 0 else start
                events.append(checked_event(start, stop, annotation["label"]))
            names = [exported[name].id] if name in exported else [name, f"v_{name}"]
            clip = Clip("", reading.videos.named(names, path))
            recordings.append(Recording(clip, events, split_named(subset) or "", origin=name))
    return _with_train_and_test(path, recordings)


def _as_recorded(exported: ExportedClip, *seconds: float) -> list[float]:
    """Undo the evening out of a variable frame rate."""
    edges = exported.frame_edges()
    return np.interp(seconds, np.arange(len(edges)) / exported.fps, edges).round(3).tolist()


def _with_train_and_test(path: Path, recordings: list[Recording]) -> list[Recording]:
    """ActivityNet withholds its test labels, and THUMOS is trained on its validation videos."""
    labelled = {recording.split for recording in recordings if recording.events}
    if labelled == {"train", "val"} and any(recording.split == "test" for recording in recordings):
        log.info("%s: leaving out the test videos, which have no labels", path)
        recordings = [recording for recording in recordings if recording.split != "test"]
    for split, other in (("test", "train"), ("train", "test")):
        if {recording.split for recording in recordings} == {"val", other}:
            log.info("%s: the validation videos become the split '%s'", path, split)
            return [replace(r, split=split) if r.split == "val" else r for r in recordings]
    return recordings


def write(
    recordings: Mapping[str, tuple[Recording, ExportedClip]],
    classes: Sequence[str],
    store: FeatureStore,
    folder: Path,
) -> Iterator[tuple[str, bytes]]:
    """The names and contents of the files for recordings given by the names of their features.

    The second is the part of ActionFormer's configuration that describes the data.
    """
    # ActionFormer insists that every class has an event.
    used = {event.label for recording, _ in recordings.values() for event in recording.events}
    classes = [label for label in classes if label in used]
    database = _database(recordings, classes)
    yield ANNOTATIONS, json.dumps({"version": _VERSION, "database": database}, indent=1).encode()
    windows = {store.spec.burst_span(exported.fps) for _, exported in recordings.values()}
    if len(windows) > 1:
        raise StoreError(
            f"{store.location}: its bursts span more frames in some videos than in others, and "
            "ActionFormer takes one number; extract with --fps"
        )
    has_test = any(recording.split == "test" for recording, _ in recordings.values())
    config = {
        "dataset_name": "thumos",
        "train_split": [_SUBSETS["train"]],
        "val_split": [_SUBSETS["test" if has_test else "val"]],
        "dataset": {
            "json_file": str(folder.resolve() / ANNOTATIONS),
            "feat_folder": str(folder.resolve() / FEATURES),
            "file_prefix": None,
            "file_ext": ".npy",
            "num_classes": len(classes),
            "input_dim": store.row_shape[-1],
            "feat_stride": store.spec.stride,
            "num_frames": windows.pop(),
            "default_fps": None,
        },
    }
    yield "actionformer.yaml", yaml.safe_dump(config, sort_keys=False).encode()


def _database(
    recordings: Mapping[str, tuple[Recording, ExportedClip]], classes: Sequence[str]
) -> dict[str, Any]:
    database = {}
    ids = {label: index for index, label in enumerate(classes)}
    for name, (recording, exported) in recordings.items():
        edges, annotations = exported.frame_edges(), []
        for event in map(widened, in_order(recording.events)):
            # ActionFormer finds a frame as seconds times the rate, so an uneven rate is evened out.
            first, end = np.interp([event.start, event.stop], edges, np.arange(len(edges))).tolist()
            first = min(first, exported.frames - 1)
            segment = [round(frame / exported.fps, 3) for frame in (first, max(end, first + 1))]
            label = {"label": event.label, "label_id": ids[event.label]}
            annotations.append({"segment": segment, **label})
        database[name] = {
            "subset": _SUBSETS[recording.split],
            "duration": round(exported.frames / exported.fps, 3),
            "fps": exported.fps,
            "annotations": annotations,
        }
    return database
