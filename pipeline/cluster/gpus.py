"""Sharing a machine's GPUs among its workers, however they were started."""

from collections import Counter
from collections.abc import Iterable, Sequence

import torch


def visible_gpus(device: str) -> list[str]:
    """On a worker: the UUIDs of the GPUs that `device` lets it choose from, in its own order.

    An index would not do, because a queue numbers each job's GPUs from 0.
    """
    count = torch.cuda.device_count() if device in ("auto", "cuda") else 0
    try:
        return [str(torch.cuda.get_device_properties(index).uuid) for index in range(count)]
    except (RuntimeError, torch.cuda.DeferredCudaCallError):
        return []  # `choose_device` will say why


def deal_gpus(
    workers: Sequence[tuple[Sequence[str], int]], taken: Iterable[str] = ()
) -> list[list[str]]:
    """Each new worker's GPUs, given those that it sees and the most that it can keep busy.

    They are dealt like cards. Each worker gets its least used GPU, and then free ones while
    there are any. `taken` lists the GPUs of the workers that are already there.
    """
    users = Counter(taken)
    hands: list[list[str]] = [[] for _ in workers]
    for turn in range(max((len(seen) for seen, _ in workers), default=0)):
        for hand, (seen, most) in zip(hands, workers, strict=True):
            if turn < min(most, len(seen)):
                gpu = min(seen, key=users.__getitem__)
                if not (hand and users[gpu]):
                    hand.append(gpu)
                    users[gpu] += 1
    return hands
