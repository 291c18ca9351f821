"""50Salads (Stein and McKenna), with the ED-TCN predictions that Lea et al. published."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from heads.timeline.metrics import Comparison
from stores.events import Event, Timeline
from stores.manifest import read_manifest
from stores.manifest.recordings import by_recording
from stores.tables import read_table


def edtcn_comparisons(salads):
    """For each fold, a comparison for each of its test recordings."""
    predicted = defaultdict(list)
    for row in read_table(salads / "edtcn_predictions.csv", ["video"]).rows:
        predicted[row["video"]].append(Event(float(row["start"]), float(row["stop"]), row["label"]))
    classes = sorted({event.label for events in predicted.values() for event in events})

    def compare(fold, entry):
        name = entry.clip.id
        steps = len(np.load(salads / f"fold{fold}/{name}.npy"))
        scores = np.zeros((steps, len(classes)), np.float32)
        timeline = Timeline(Path(name), classes, np.arange(steps + 1.0), scores, predicted[name])
        return Comparison(timeline, entry.events)

    return [
        [
            compare(fold, entry)
            for entry in by_recording(read_manifest(salads / f"fold{fold}.csv")).split("test")
        ]
        for fold in range(1, 6)
    ]
