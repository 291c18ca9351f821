"""From each step's probabilities to events, by a Viterbi search over whole events.

An event costs something, and more if it is short for its class or an unusual successor of the one
before it. Each cost grows with the usual length of events in steps, as the evidence does, so the
same weights serve steps of any length. Events of a step or two cost next to nothing.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray

from heads.timeline.spans import joined, widened
from stores.events import Event

# In nats, for each step of an event's usual length.
EVENT_COST = 0.1
SHORTNESS_COST = 0.1
ORDER_COST = 0.1
# Longer events count as this many steps long, which bounds the search's time for a step.
LONGEST_STEPS = 512
# Lengths vary by at least this much, as the standard deviation of their logarithm.
LEAST_SPREAD = 0.5
# A step that was lost to damage leans this little towards the background, so that an event
# carries on across a short gap but not a long one.
GAP_COST = 0.3
SMALLEST_PROBABILITY = 1e-4


@dataclass(frozen=True)
class EventPrior:
    """What is usual for the events of some classes. The last index stands for the background.

    Attributes:
        seconds: Each class's median length, and that of the pauses between events.
        spreads: The standard deviation of the logarithm of those lengths.
        successions: How often the column's class was the next one after the row's, in its track.
            The last row counts each recording's first events.
    """

    seconds: NDArray[np.float64]
    spreads: NDArray[np.float64]
    successions: NDArray[np.float64]

    @classmethod
    def uniform(cls, classes: int, seconds: float) -> Self:
        """For classes of which only a rough length is known."""
        size = classes + 1
        return cls(np.full(size, seconds), np.ones(size), np.zeros((size, classes)))

    @classmethod
    def fit(
        cls,
        recordings: Iterable[Sequence[Event]],
        classes: Sequence[str],
        tracks: Sequence[Sequence[int]],
    ) -> Self:
        lengths: list[list[float]] = [[] for _ in range(len(classes) + 1)]
        successions = np.zeros((len(classes) + 1, len(classes)))
        for events in recordings:
            for track in tracks:
                index = {classes[number]: number for number in track}
                own = [widened(e) for e in joined(e for e in events if e.label in index)]
                for event in own:
                    lengths[index[event.label]].append(event.seconds)
                lengths[-1] += [b.start - a.stop for a, b in pairwise(own) if b.start > a.stop]
                for pair in pairwise([-1, *(index[event.label] for event in own)]):
                    successions[pair] += 1
        overall = np.median([length for found in lengths[:-1] for length in found])
        logs = [np.log(found or [overall]) for found in lengths]
        # One made-up length with a spread of 1 keeps a class with few events from being strict.
        spreads = [np.sqrt((len(found) * found.var() + 1) / len(found)) for found in logs]
        seconds = np.exp([np.median(found) for found in logs])
        return cls(seconds, np.maximum(spreads, LEAST_SPREAD), successions)


def decode(
    scores: NDArray[np.float32],
    edges: NDArray[np.float64],
    classes: Sequence[str],
    tracks: Sequence[Sequence[int]],
    prior: EventPrior | None,
    brief_cost: float = 1.0,
) -> list[Event]:
    """The events in `scores`, steps x classes. Without a prior, each step takes its best class.

    Noise more easily passes for a brief event than for a long one. So beginning an event costs
    `brief_cost` times as much, but never more than for a class of typical length.
    """
    events, step_seconds = [], float(np.median(np.diff(edges)))
    for track in tracks:
        own = scores[:, track].astype(np.float64)
        background = 1 - own.sum(axis=1, keepdims=True)
        evidence = np.log(np.hstack([own, background]).clip(SMALLEST_PROBABILITY))
        evidence[np.isnan(background[:, 0])] = [-GAP_COST] * len(track) + [0]
        # Only the classes that somewhere come near the lead are worth searching.
        is_rival = (evidence[:, :-1] > evidence.max(axis=1, keepdims=True) - np.log(2)).any(axis=0)
        rivals, evidence = np.array(track)[is_rival], evidence[:, [*is_rival, True]]
        if prior is None or not len(rivals):
            path = evidence.argmax(axis=1)
        else:
            path = _best_path(evidence, prior, rivals, track, step_seconds, brief_cost)
        changes = np.flatnonzero(np.diff(path, prepend=-1, append=-1))
        for first, end in pairwise(changes):
            if path[first] < len(rivals):
                number = rivals[path[first]]
                if not np.isnan(during := scores[first:end, number]).all():
                    start, stop = edges[[first, end]].tolist()
                    score = round(float(np.nanmean(during)), 4)
                    events.append(Event(start, stop, classes[number], score))
    return sorted(events, key=lambda event: event.start)


def _best_path(
    evidence: NDArray[np.float64],
    prior: EventPrior,
    rivals: NDArray[np.int64],
    track: Sequence[int],
    step_seconds: float,
    brief_cost: float,
) -> NDArray[np.int64]:
    """Each step's column of `evidence`, whose last one is the background.

    The states are the classes, then the pause after each class, then the pause before any event.
    A pause thus remembers what came before it.
    """
    count = len(rivals)
    usual = (prior.seconds / step_seconds).clip(1, LONGEST_STEPS)
    typical = float(np.median(usual[track]))
    of_state = np.array([*rivals, *[-1] * (count + 1)])
    weights = np.minimum(usual[of_state], typical) - 1

    lengths = np.arange(1, np.ceil(usual[of_state].max()) + 1)[:, None]
    shortfall = np.log(usual[of_state] / lengths).clip(0) / prior.spreads[of_state]
    shortness = SHORTNESS_COST * weights * shortfall**2 / 2

    counts = prior.successions[np.ix_([*rivals, -1], track)] + 0.5
    surprise = np.log(counts.max(axis=1, keepdims=True) / counts)[:, np.isin(track, rivals)]
    entering = np.minimum(brief_cost * weights[:count], typical - 1) * (
        EVENT_COST + ORDER_COST * surprise
    )
    moves = np.full((len(of_state), len(of_state)), np.inf)
    moves[:count, :count], moves[count:, :count] = entering[:-1], entering
    np.fill_diagonal(moves, np.inf)
    moves[np.arange(count), count + np.arange(count)] = 0
    starting = np.array([*entering[-1], *[np.inf] * count, 0])

    columns = np.arange(len(of_state)).clip(max=count)
    return columns[segmental_viterbi(-evidence, columns, starting, moves, shortness)]


def segmental_viterbi(
    step_costs: NDArray[np.float64],
    columns: NDArray[np.int64],
    starting: NDArray[np.float64],
    moves: NDArray[np.float64],
    length_costs: NDArray[np.float64],
) -> NDArray[np.int64]:
    """Each step's state on the cheapest path.

    A step in state `s` costs `step_costs[step, columns[s]]`. The first state costs `starting[s]`,
    and a change `moves[s, next]`. Staying for `n` steps costs `length_costs[n - 1, s]`, or nothing
    if that is past the last row, or if the recording's beginning or end cuts the stay short.
    """
    steps, (longest, count) = len(step_costs), length_costs.shape
    states = np.arange(count)
    # The cost of the best path on which the current state is 1, 2, ... steps old. The last row
    # holds the stays that are past any cost of length, and `since` says when those began.
    by_age, since = np.full((longest + 1, count), np.inf), np.zeros(count, np.int32)
    by_age[-1] = starting
    leaving_costs = np.vstack([length_costs, np.zeros(count)])
    began, came_from = np.zeros((2, steps, count), np.int32)
    for step in range(steps):
        by_age += step_costs[step, columns]
        leaving = by_age + leaving_costs if step < steps - 1 else by_age
        ages = leaving.argmin(axis=0)
        began[step] = np.where(ages == longest, since, step - ages)
        totals = leaving[ages, states]
        entering = totals[:, None] + moves
        came_from[step] = entering.argmin(axis=0)
        matures = by_age[-2] < by_age[-1]
        since[matures], by_age[-1, matures] = step + 1 - longest, by_age[-2, matures]
        by_age[1:-1], by_age[0] = by_age[:-2], entering[came_from[step], states]
    path, end, state = np.empty(steps, np.int64), steps, int(totals.argmin())
    while end:
        first = int(began[end - 1, state])
        path[first:end] = state
        end, state = first, int(came_from[first - 1, state])
    return path
