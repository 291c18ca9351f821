"""What the page's player plays: a video where it lies, or a small copy beside the page."""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import quote

import joblib

from extract.decoding.browser_copy import timeline_if_playable, write_small_copy
from extract.decoding.clock import usual_step
from extract.decoding.pool import for_each_video
from extract.decoding.process import DecoderProcess
from extract.decoding.timeline import duration_of
from stores.clips import Clip
from stores.errors import VideoError
from stores.files import replacing
from stores.fingerprints import fingerprints
from stores.progress import progress_bar

Videos = Literal["auto", "copy", "none"]
# A copy is named after its video's content, so that a later report can use it again.
COPY_NAME = re.compile(r"[0-9a-f]{20}\.mp4")
QUIET_SECONDS = 2


@dataclass(frozen=True)
class Playback:
    """A video's address from the page or, without one, the problem to show in the player."""

    url: str = ""
    problem: str = ""
    seconds: float = 0.0
    frame_seconds: float = 0.04


def prepare_videos(
    clips: Sequence[Clip], page: Path, always_copy: bool
) -> dict[Clip, Playback | VideoError]:
    """Make each whole video playable from the page, at longact's times."""
    found: dict[Clip, Playback | VideoError] = {}
    threads = max(1, joblib.cpu_count() // max(1, len(clips)))
    copies: dict[Path, Clip] = {}

    def link(decoder: DecoderProcess, clip: Clip, video: Path) -> None:
        url = quote(os.fsencode(os.path.relpath(video, page.parent)))
        for timeline in decoder.stream(timeline_if_playable, Clip(clip.id, video)):
            times = timeline.times
            found[clip] = Playback(url, "", duration_of(times), usual_step(times))

    def link_originals(decoder: DecoderProcess, video: Sequence[Clip]) -> None:
        for clip in video:
            link(decoder, clip, clip.video)

    def copy(decoder: DecoderProcess, video: Sequence[Clip]) -> None:
        for clip in video:
            if not (path := paths[clip]).exists():
                with replacing(path) as partial:
                    list(decoder.stream(write_small_copy, clip, partial, threads))
            link(decoder, clip, path)
            if clip not in found:
                raise VideoError(f"its copy is damaged; delete {path} to have it made again")
            bar.update()

    if not always_copy:
        found.update(for_each_video(clips, link_originals))
    waiting = [clip for clip in clips if clip not in found]
    paths: dict[Clip, Path] = {}
    for clip, content in zip(waiting, fingerprints(waiting), strict=True):
        if isinstance(content, VideoError):
            found[clip] = content
        else:
            name = hashlib.sha256(content.encode()).hexdigest()[:20]
            paths[clip] = _copies_folder(page) / f"{name}.mp4"
            copies.setdefault(paths[clip], clip)
    with progress_bar(len(copies), "video", desc="Copying", delay=QUIET_SECONDS) as bar:
        found.update(for_each_video(list(copies.values()), copy))
    # Videos with the same content share one copy.
    return found | {clip: found[copies[path]] for clip, path in paths.items()}


def copies_in_use(page: Path) -> set[Path]:
    """The copies that a page plays."""
    text = page.read_text(encoding="utf-8", errors="replace") if page.exists() else ""
    return {_copies_folder(page) / name for name in COPY_NAME.findall(text)}


def _copies_folder(page: Path) -> Path:
    return page.with_name(f"{page.stem}-videos")
