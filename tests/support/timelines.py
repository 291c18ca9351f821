"""Made-up recordings and timelines, whose true and predicted events are known."""

from itertools import pairwise
from pathlib import Path

import numpy as np

from pipeline.demo.encoding import write_video
from stores.events import Event, Timeline

COLUMNS = ["video", "start", "stop", "label"]
QUICK = {"epochs": 3, "channels": 16, "layers": 3, "segments": 32, "learning_rate": 0.02}
QUICK_OPTIONS = ["--head=timeline", *(f"--set={name}={value}" for name, value in QUICK.items())]
COLOURS = {"": (90, 90, 90), "red": (200, 60, 60), "green": (60, 200, 60)}


def film(path, scenes, seed=0):
    """A video at 10 fps of (label or colour, seconds) scenes, and the rows of its spans."""
    rng, pictures, rows = np.random.default_rng(seed), [], []
    for scene, seconds in scenes:
        if scene in ("red", "green"):
            rows.append((str(path), len(pictures) / 10, len(pictures) / 10 + seconds, scene))
        colours = COLOURS.get(scene, scene) + rng.integers(-25, 25, (10 * seconds, 3))
        pictures += [np.full((32, 32, 3), colour.clip(0), np.uint8) for colour in colours]
    write_video(Path(path), pictures, 10)
    return rows


def timeline_of(video, classes, seconds, events, step=0.5):
    """`events` are (start, stop, label, score). Each step has the score of the event it lies in."""
    edges = np.arange(0, seconds + step / 2, step)
    scores = np.zeros((len(edges) - 1, len(classes)), np.float32)
    for start, stop, label, score in events:
        scores[round(start / step) : round(stop / step), classes.index(label)] = score
    return Timeline(Path(video), list(classes), edges, scores, [Event(*e) for e in events])


def noisy_timeline(video, classes, seconds, seed=0, step=0.5):
    """A timeline and its true events, some 6 s long. The prediction is right most of the time."""
    rng = np.random.default_rng(seed)
    steps = round(seconds / step)
    labels = rng.integers(-len(classes) // 2, len(classes), steps).clip(-1)
    labels = np.repeat(labels, rng.integers(4, 20, steps))[:steps]
    logits = rng.normal(0, 6, (steps + 8, len(classes) + 1))
    logits = np.lib.stride_tricks.sliding_window_view(logits, 9, axis=0).mean(axis=-1)
    logits[np.arange(steps), np.roll(labels, 1)] += 7
    scores = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    edges = np.arange(steps + 1) * step

    def events(path, score):
        changes = np.flatnonzero(np.diff(path, prepend=-2, append=-2)).tolist()
        return [
            Event(a * step, b * step, classes[path[a]], score(scores[a:b, path[a]]))
            for a, b in pairwise(changes)
            if 0 <= path[a] < len(classes)
        ]

    predicted = events(scores.argmax(axis=1), lambda own: round(float(own.mean()), 4))
    timeline = Timeline(Path(video), classes, edges, scores[:, :-1].astype(np.float32), predicted)
    return timeline, events(labels, lambda _: None)
