"""The decoder processes of one job. They can begin on their videos while the network loads."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from typing import Self

from extract.decoding.frames import DecodingPlan, Picture, decode_clips
from extract.decoding.process import STALL_SECONDS, DecoderProcess
from stores.clips import Clip
from stores.errors import VideoError
from stores.hash_cache import stamp_of
from stores.spec import FeatureSpec

# What each decoder may hold while nobody reads it: I3D's pictures of one long video.
READ_AHEAD_BYTES = 80_000_000


class Decoders:
    """Several threads may call `decode` at once. Each call has a process to itself."""

    def __init__(self, stall_seconds: float = STALL_SECONDS) -> None:
        self._stall_seconds = stall_seconds
        self._all: list[DecoderProcess] = []
        self._idle: list[DecoderProcess] = []
        self._ahead: dict[Hashable, DecoderProcess] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for decoder in self._all:
            decoder.close()

    def read_ahead(self, clips: Sequence[Clip], spec: FeatureSpec, threads: int) -> None:
        """Begin what `decode` is expected to be asked for. If it never is, only time is lost."""
        if key := _key(clips, spec, threads):
            decoder = self._ahead[key] = self._free_decoder()
            pictures = READ_AHEAD_BYTES // (3 * spec.size**2)
            with suppress(VideoError):  # `decode` will find that the decoder has died
                decoder.request(decode_clips, clips, spec, threads, ahead=pictures)

    def decode(
        self, clips: Sequence[Clip], spec: FeatureSpec, threads: int
    ) -> Iterator[DecodingPlan | Picture]:
        decoder = self._ahead.pop(_key(clips, spec, threads), None) if self._ahead else None
        if not decoder:
            decoder = self._free_decoder()
            decoder.request(decode_clips, clips, spec, threads)
        try:
            yield from decoder.answers()
        except VideoError:
            self._idle.append(decoder)
            raise
        self._idle.append(decoder)

    def kill(self) -> None:
        for decoder in self._all:
            decoder.kill()

    def _free_decoder(self) -> DecoderProcess:
        with suppress(IndexError):
            return self._idle.pop()
        self._all.append(decoder := DecoderProcess(self._stall_seconds))
        return decoder


def _key(clips: Sequence[Clip], spec: FeatureSpec, threads: int) -> Hashable | None:
    """It holds the file's stamp, so that pictures of a video that has since changed go unused."""
    with suppress(OSError):
        if clips[0].video.is_file() and (stamp := stamp_of([clips[0].video])):
            return frozenset(clips), spec, threads, stamp
    return None
