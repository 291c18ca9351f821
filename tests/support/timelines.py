"""Made-up timelines for the page, whose true and predicted events are known."""

from itertools import pairwise
from pathlib import Path

import numpy as np

from stores.events import Event, Timeline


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
