"""The lock of a store at a URL, where no system releases it for a process that has died."""

import asyncio
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

from zarr.abc.store import Store
from zarr.core.buffer import Buffer
from zarr.storage import WrapperStore

from stores.errors import LongactError, StoreError

BEATS_MISSED = 5
BEAT_PREFIX = b"beat "


class Lease:
    """One writer's turn at a store. A pickled copy lets a worker check that the turn goes on.

    The lock object changes at each beat, and one that stops changing is abandoned. The owner is
    named in a second object, which is written only once, so that a late beat cannot take it back.
    """

    def __init__(self, store: str, filesystem: Any, lock: str, beat_seconds: float) -> None:
        self._store, self._filesystem, self._beat_seconds = store, filesystem, beat_seconds
        self._lock, self._owner = lock, f"{lock}.owner"
        self._token = uuid.uuid4().hex.encode()
        self._trusted_until = 0.0

    def __getstate__(self) -> dict[str, object]:
        """A time on this machine's clock means nothing on another."""
        return vars(self) | {"_trusted_until": 0.0}

    @contextmanager
    def held(self) -> Iterator[None]:
        self._acquire()
        stop = threading.Event()
        heartbeat = threading.Thread(target=self._beat_until, args=[stop], daemon=True)
        heartbeat.start()
        try:
            yield
        finally:
            stop.set()
            heartbeat.join()
            self._trusted_until = 0.0
            if self._is_held():
                self._filesystem.rm_file(self._owner)
                self._filesystem.rm_file(self._lock)

    def require(self) -> None:
        """Call this before each write."""
        if (now := _now()) < self._trusted_until:
            return
        if not self._is_held():
            raise StoreError(
                f"{self._store}: this process has lost its lock, and writes no more; "
                "repeat the command once no other is writing there"
            )
        # A successor waits at least twice as long before its first write.
        self._trusted_until = now + self._beat_seconds / 8

    def _acquire(self) -> None:
        busy = LongactError(f"{self._store}: another longact process is writing here")
        if first_seen := self._read(self._lock):
            for _ in range(BEATS_MISSED):
                time.sleep(self._beat_seconds)
                if self._read(self._lock) not in (first_seen, b""):
                    raise busy
        self._beat()
        self._filesystem.pipe_file(self._owner, self._token)
        # If two processes claim the lease at once, the later write wins. After a takeover, the
        # longer wait lets writes land that the last owner's workers have already begun.
        time.sleep(self._beat_seconds if first_seen else self._beat_seconds / 4)
        if not self._is_held():
            raise busy

    def _is_held(self) -> bool:
        # A writer of longact 0.4.0 names no owner, and shows itself by a lock without the prefix.
        is_owner = self._read(self._owner) == self._token
        return is_owner and self._read(self._lock).startswith(BEAT_PREFIX)

    def _beat(self) -> None:
        self._filesystem.pipe_file(self._lock, BEAT_PREFIX + uuid.uuid4().hex.encode())

    def _beat_until(self, stop: threading.Event) -> None:
        while not stop.wait(self._beat_seconds):
            with suppress(Exception):  # each service's library has its own errors for an outage
                if not self._is_held():
                    return
                self._beat()

    def _read(self, path: str) -> bytes:
        with suppress(FileNotFoundError):
            return self._filesystem.cat_file(path)
        return b""


def _now() -> float:
    """Unlike `time.monotonic`, this clock goes on while the machine is suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class LeasedStore(WrapperStore[Store]):
    """A Zarr store that refuses every change once its lease is lost."""

    def __init__(self, store: Store, lease: Lease) -> None:
        super().__init__(store)
        self._lease = lease

    def with_read_only(self, read_only: bool = False) -> Self:
        return type(self)(self._store.with_read_only(read_only), self._lease)

    async def set(self, key: str, value: Buffer) -> None:
        await asyncio.to_thread(self._lease.require)
        await self._store.set(key, value)

    async def delete(self, key: str) -> None:
        await asyncio.to_thread(self._lease.require)
        await self._store.delete(key)

    # The base class's own versions of these go through the two methods above.
    set_if_not_exists = Store.set_if_not_exists
    delete_dir = Store.delete_dir
    clear = Store.clear
    _set_many = Store._set_many
