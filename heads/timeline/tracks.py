"""Sorting classes into tracks. In a track, one class holds at a time, or none.

Each track has a softmax over its classes and its own background. So steps of a procedure compete
with each other, while a class that overlaps them, such as talking, is found apart from them.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from heads.timeline.spans import joined, widened
from stores.events import Event

# Annotators' spans often overlap a little where they meet. This share of a class's time may.
SLIGHT_OVERLAP = 0.1


def find_tracks(recordings: Iterable[Sequence[Event]], classes: Sequence[str]) -> list[list[int]]:
    """Put each class, by its index, in the first track that it fits."""
    index = {name: number for number, name in enumerate(classes)}
    totals, overlaps = np.zeros(len(classes)), np.zeros((len(classes), len(classes)))
    for events in recordings:
        running: list[Event] = []
        for event in joined(widened(event) for event in events if event.label in index):
            running = [other for other in running if other.stop > event.start]
            for other in running:
                shared = min(other.stop, event.stop) - event.start
                overlaps[index[event.label], index[other.label]] += shared
            totals[index[event.label]] += event.seconds
            running.append(event)
    overlaps += overlaps.T

    def fit_together(members: list[int]) -> bool:
        shared = overlaps[np.ix_(members, members)].sum(axis=1)
        return bool((shared <= SLIGHT_OVERLAP * totals[members]).all())

    tracks: list[list[int]] = []
    for number in range(len(classes)):
        if track := next((track for track in tracks if fit_together([*track, number])), None):
            track.append(number)
        else:
            tracks.append([number])
    return tracks
