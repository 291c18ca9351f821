"""Cutting a manifest's events out of their videos, as clips that any player shows."""

import hashlib
import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from extract.decoding.clip_files import Cut, stamp_of, write_cuts
from extract.decoding.pool import for_each_video
from extract.decoding.process import DecoderProcess
from stores.clips import Clip
from stores.errors import LongactError, SettingsError, VideoError, listing, require_within
from stores.files import PathName
from stores.fingerprints import fingerprints
from stores.manifest import Manifest, read_manifest
from stores.names import recording_stems, safe_stems
from stores.progress import progress_bar

# A point in time has no frames of its own, so it gets at least this much on each side.
POINT_PAD_SECONDS = 1.0


@dataclass(frozen=True)
class Cuts:
    """What `cut` did.

    Attributes:
        paths: The clips, in the manifest's order, including those that were there already.
        failures: A message for each event that could not be cut.
    """

    paths: list[Path]
    failures: list[str]


def cut(
    events: PathName,
    folder: PathName,
    *,
    labels: str | Iterable[str] = (),
    pad: float = 0.0,
    mute: bool = False,
    progress: bool = False,
) -> Cuts:
    """Write each event's own frames as an upright H.264 clip, in a sub-folder for its class.

    No file is replaced. A clip that an earlier call wrote in the same way is kept.

    Args:
        events: A manifest of events, such as `predict --csv` prints.
        folder: The folder to write into.
        labels: The classes to cut. By default all.
        pad: Seconds to add before and after each event.
        mute: Leave out the sound.
        progress: Show a progress bar.
    """
    require_within("pad", pad, 0, 1e6)
    if not (manifest := read_manifest(events, may_be_empty=True)).entries:
        return Cuts([], [])
    wanted = {labels} if isinstance(labels, str) else set(labels)
    clips = _plan(manifest, Path(folder), wanted)
    outcomes: dict[Path, VideoError | None] = {}
    todo, foreign = [], []
    for (path, clip), content in zip(clips.items(), fingerprints([*clips.values()]), strict=True):
        if isinstance(content, VideoError):
            outcomes[path] = content
            continue
        margin = max(pad, POINT_PAD_SECONDS * clip.is_point)
        stamp = hashlib.sha256(f"{content} {clip.fps} {margin:f} {mute}".encode()).hexdigest()
        if not os.path.lexists(path):
            todo.append(Cut.of(clip, path, margin, f"longact {stamp}"))
        elif stamp_of(path) == f"longact {stamp}":
            outcomes[path] = None
        else:
            foreign.append(str(path))
    if foreign:
        raise LongactError(listing(f"{folder}: these would be lost; choose a new folder:", foreign))

    def write(decoder: DecoderProcess, video: Sequence[Clip]) -> None:
        for path, error in decoder.stream(write_cuts, video, mute):
            bar.update(path not in outcomes)
            outcomes[path] = error

    with progress_bar(len(todo), "clip", show=progress) as bar:
        failed = for_each_video(todo, write)
    for planned in todo:
        outcomes.setdefault(planned.path, failed.get(planned))
    return Cuts(
        [path for path in clips if not outcomes[path]],
        [clip.failure_message(outcomes[path]) for path, clip in clips.items() if outcomes[path]],
    )


def _plan(manifest: Manifest, folder: Path, wanted: set[str]) -> dict[Path, Clip]:
    """The clip for each path, such as `fall/ward3_00062.500-00065.000.mp4`."""
    named = [
        (entry.clip, name)
        for entry in manifest.entries
        if not entry.is_unannotated and (entry.clip.span or entry.classes)
        for name in entry.labels or [" ".join(filter(None, [entry.verb, *entry.nouns[:1]]))]
    ]
    classes = sorted({name for _, name in named})
    if unknown := wanted - {*classes, *manifest.classes.names("label")}:
        raise SettingsError(
            f"{manifest.source} has no event '{min(unknown)}', only: {', '.join(classes)}"
        )
    if not named:
        return {}
    recordings = list(dict.fromkeys(clip.whole(folder) for clip, _ in named))
    stems = dict(zip(recordings, recording_stems(recordings), strict=True))
    folders = dict(zip(classes, safe_stems(classes), strict=True))
    return {
        folder / folders[name] / f"{stems[clip.whole(folder)]}_{_span(clip)}.mp4": clip
        for clip, name in named
        if not wanted or name in wanted
    }


def _span(clip: Clip) -> str:
    """Zeros in front make the names sort by time."""
    stop = "end" if math.isinf(clip.end_seconds) else f"{clip.end_seconds:09.3f}"
    return f"{clip.start_seconds:09.3f}-{stop}"
