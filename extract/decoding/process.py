"""Decoding in a child process, so that a video which crashes or hangs FFmpeg fails alone."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from enum import Enum, auto
from functools import partial
from typing import Any, BinaryIO

from extract.decoding.faults import DecoderFault
from stores.errors import VideoError

STALL_SECONDS = 120.0
HEARTBEAT_SECONDS = 0.25
CHILD_SETTINGS = {
    "OMP_NUM_THREADS": "1",
    # Or glibc would give a picture's memory back to the system, and fetch it again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}


class _Signal(Enum):
    ALIVE = auto()
    FINISHED = auto()


class DecoderProcess:
    """Decodes one video after another, and starts afresh after a crash or a stall."""

    def __init__(self, stall_seconds: float = STALL_SECONDS) -> None:
        self._stall_seconds = stall_seconds
        self._start()

    def stream[T](self, reading: Callable[..., Iterator[T]], *arguments: object) -> Iterator[T]:
        """Run a function from `frames.py` in the child. The caller must read all its messages."""
        self.request(reading, *arguments)
        return self.answers()

    def request(self, reading: Callable[..., object], *arguments: object, ahead: int = 0) -> None:
        """Start `reading`. The child goes on until `ahead` of its messages wait to be read."""
        if self._process.poll() is not None:
            self.close()
            self._start()
        with self._watching():
            # Pickled twice, so that the child has read it all even if it cannot import `reading`.
            _send(self._channel, (pickle.dumps((reading, arguments)), ahead))

    def answers(self) -> Iterator[Any]:
        with self._watching():
            while (message := pickle.load(self._channel)) is not _Signal.FINISHED:
                if isinstance(message, VideoError):
                    raise message
                if message is not _Signal.ALIVE:
                    yield message

    @contextmanager
    def _watching(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            self.kill()
            raise VideoError(f"the decoder hung for {self._stall_seconds:g} seconds") from None
        except (EOFError, ConnectionError, pickle.UnpicklingError):
            status = self._process.wait()
            how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise VideoError(f"the decoder crashed ({how})") from None

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        self.kill()
        with suppress(ConnectionError):
            self._channel.close()

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self._process = subprocess.Popen(
                # -P and our own path: a user's file named extract.py must not be imported.
                [sys.executable, "-P", "-c", f"import {__name__} as child; child.serve()"],
                stdin=theirs.fileno(),
                env=os.environ | CHILD_SETTINGS | {"PYTHONPATH": os.pathsep.join(sys.path)},
                process_group=0,  # Ctrl-C is for the parent to handle
            )
            ours.settimeout(self._stall_seconds)
            self._channel: BinaryIO = ours.makefile("rwb")  # type: ignore[assignment]


def serve() -> None:
    """The child process's main loop. It ends when the parent's end of the socket closes."""
    parent = socket.socket(fileno=sys.stdin.fileno())
    parent.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)
    channel: BinaryIO = parent.makefile("rwb")  # type: ignore[assignment]
    with suppress(EOFError, ConnectionError):
        while True:
            request, ahead = pickle.load(channel)
            with _sending(channel, ahead) as send:
                _answer(request, send)


def _answer(request: bytes, send: Callable[[object], None]) -> None:
    last_sign = time.monotonic()

    def heartbeat() -> None:
        nonlocal last_sign
        if time.monotonic() - last_sign > HEARTBEAT_SECONDS:
            send(_Signal.ALIVE)
            last_sign = time.monotonic()

    try:
        reading, arguments = pickle.loads(request)
        for message in reading(*arguments, on_packet=heartbeat):
            send(message)
    except VideoError as error:
        send(error)
    except Exception as error:
        send(DecoderFault.of(error))
    else:
        send(_Signal.FINISHED)


@contextmanager
def _sending(channel: BinaryIO, ahead: int) -> Iterator[Callable[[object], None]]:
    """Give a function that sends a message, and waits only if `ahead` others are still unsent."""
    unsent: deque[Future[None]] = deque()

    def send_later(message: object) -> None:
        unsent.append(sender.submit(_send, channel, message))
        while unsent and (len(unsent) > ahead or unsent[0].done()):
            unsent.popleft().result()

    with ThreadPoolExecutor(1) as sender:
        yield send_later if ahead else partial(_send, channel)


def _send(channel: BinaryIO, message: object) -> None:
    pickle.dump(message, channel, protocol=5)
    channel.flush()
