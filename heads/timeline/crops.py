"""Random crops of the training recordings, which are a timeline's examples."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from heads.tasks import Batch
from heads.timeline.head import TimelineHead
from heads.timeline.steps import Scratch, Steps
from stores.manifest import Entry

LARGEST_STRETCH = 4 / 3
MIN_BATCHES_IN_AN_EPOCH = 25


class Crops:
    """Half of the crops hold an event of a random class, so that rare events are seen often."""

    def __init__(
        self, head: TimelineHead, entries: Sequence[Entry], steps: Sequence[Steps]
    ) -> None:
        self._settings, self._steps, scratch = head.settings, steps, Scratch()
        self._targets = []
        # By class: each event's recording, and its first and last step.
        events: dict[str, list[tuple[int, int, int]]] = defaultdict(list)
        for number, (entry, own) in enumerate(zip(entries, steps, strict=True)):
            edges = own.pooled_edges
            self._targets.append(scratch.add([head.task.step_targets(entry.events, edges)]))
            for event in entry.events:
                first, last = np.searchsorted(edges[1:-1], [event.start, event.stop], "right")
                events[event.label].append((number, int(first), int(last)))
        self._events = [events[name] for name in head.task.names if name in events]
        self._lengths = np.array([own.vectors.count for own in steps])
        self._size: int = head.settings.batch_size or type(head.settings)().batch_size
        self.steps_in_a_batch = self._size * min(head.settings.segments, int(self._lengths.max()))
        crops = np.maximum(1, self._lengths / head.settings.segments).sum()
        self.batches_in_an_epoch = max(MIN_BATCHES_IN_AN_EPOCH, math.ceil(crops / self._size))

    def batch(self, rng: np.random.Generator, device: torch.device) -> Batch:
        """The features are crops x steps x channels. Padding is NaN, and has no target."""
        chosen = [
            self._in_an_event(rng)
            if self._settings.adapt and rng.random() < 0.5
            else self._anywhere(rng)
            for _ in range(self._size)
        ]
        length = min(self._settings.segments, max(self._lengths[n] for n, _ in chosen))
        crops = [self._crop(number, moment, length, rng) for number, moment in chosen]
        features, targets, positions = (torch.stack(t).to(device) for t in zip(*crops, strict=True))
        return Batch(features, positions, {"label": targets}, mask=targets.any(dim=2))

    def sample(self, count: int) -> tuple[Tensor, NDArray[np.intp]]:
        """Up to `count` intact steps, half of them from events, and each one's recording."""
        rng = np.random.default_rng(0)
        draws = (
            draw(rng) for _ in range(count // 2) for draw in (self._in_an_event, self._anywhere)
        )
        numbers, steps = np.array(sorted({(n, int(moment)) for n, moment in draws})).T
        vectors = torch.cat(
            [self._steps[n].vectors.read(s, s + 1) for n, s in zip(numbers, steps, strict=True)]
        )
        is_intact = ~vectors[:, 0].isnan()
        return vectors[is_intact], numbers[is_intact.numpy()]

    def _anywhere(self, rng: np.random.Generator) -> tuple[int, float]:
        number = rng.choice(len(self._lengths), p=self._lengths / self._lengths.sum())
        return number, rng.uniform(0, self._lengths[number])

    def _in_an_event(self, rng: np.random.Generator) -> tuple[int, float]:
        events = self._events[rng.integers(len(self._events))]
        number, first, last = events[rng.integers(len(events))]
        return number, rng.uniform(first, last + 1)

    def _crop(
        self, number: int, moment: float, length: int, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor, Tensor]:
        """`length` steps that hold `moment`, played at a random speed."""
        count = int(self._lengths[number])
        speed = LARGEST_STRETCH ** rng.uniform(-1, 1) if self._settings.augment else 1
        start = np.clip(moment - rng.uniform(0, speed * length), 0, max(0, count - speed * length))
        wanted = torch.from_numpy(start + speed * (np.arange(length) + 0.5)).long()
        first, rows = int(wanted[0]), wanted.clamp(max=count - 1)
        features, targets = (
            table.read(first, int(rows[-1]) + 1)[rows - first]
            for table in (self._steps[number].vectors, self._targets[number])
        )
        features[wanted >= count] = torch.nan
        targets[features[:, 0].isnan()] = 0
        return features, targets, rows / count
