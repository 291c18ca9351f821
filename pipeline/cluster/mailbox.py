"""News from running tasks to the process that started them, through dask's events."""

import pickle
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from distributed import Client, get_worker


@dataclass(frozen=True)
class Address:
    topic: str

    def poster(self) -> Callable[[object], None]:
        """Call this in a task. Any thread may then post with the function that it returns."""
        worker = get_worker()
        return lambda news: worker.log_event(self.topic, pickle.dumps(news))


class Mailbox:
    def __init__(self, client: Client) -> None:
        self.address = Address(f"longact-{uuid4()}")
        self._events: deque[tuple[float, bytes]] = deque()
        client.subscribe_topic(self.address.topic, self._events.append)

    def take(self) -> list[Any]:
        """The news that has come since the last call."""
        return [pickle.loads(self._events.popleft()[1]) for _ in range(len(self._events))]
