"""Decoding in a child process, so that a video which crashes or hangs FFmpeg fails alone."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import BinaryIO

from extract.decoding.frames import Picture, Samples, decode_clips
from stores.clips import Clip
from stores.errors import VideoError
from stores.spec import FeatureSpec

STALL_SECONDS = 120.0
HEARTBEAT_SECONDS = 0.25
_ALIVE, _FINISHED = "alive", "finished"


class DecoderProcess:
    """Decodes one video after another, and starts afresh after a crash or a stall."""

    def __init__(self, stall_seconds: float = STALL_SECONDS) -> None:
        self._stall_seconds = stall_seconds
        self._start()

    def decode_clips(
        self, clips: Sequence[Clip], spec: FeatureSpec, threads: int
    ) -> Iterator[Samples | Picture]:
        """As `frames.decode_clips`. The stream must be read to its end."""
        if self._process.poll() is not None:
            self.close()
            self._start()
        try:
            _send(self._channel, (clips, spec, threads))
            while (message := pickle.load(self._channel)) != _FINISHED:
                if isinstance(message, VideoError):
                    raise message
                if message != _ALIVE:
                    yield message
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
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
                process_group=0,  # Ctrl-C is for the parent to handle
            )
            ours.settimeout(self._stall_seconds)
            self._channel: BinaryIO = ours.makefile("rwb")  # type: ignore[assignment]


def serve() -> None:
    """The child's side. It ends when the parent's end of the socket closes."""
    last_sign = time.monotonic()

    def heartbeat() -> None:
        nonlocal last_sign
        if time.monotonic() - last_sign > HEARTBEAT_SECONDS:
            _send(channel, _ALIVE)
            last_sign = time.monotonic()

    parent = socket.socket(fileno=sys.stdin.fileno())
    parent.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)
    channel: BinaryIO = parent.makefile("rwb")  # type: ignore[assignment]
    with suppress(EOFError, ConnectionError):
        while True:
            clips, spec, threads = pickle.load(channel)
            try:
                for message in decode_clips(clips, spec, threads, heartbeat):
                    _send(channel, message)
            except VideoError as error:
                _send(channel, error)
            else:
                _send(channel, _FINISHED)


def _send(channel: BinaryIO, message: object) -> None:
    pickle.dump(message, channel, protocol=5)
    channel.flush()
