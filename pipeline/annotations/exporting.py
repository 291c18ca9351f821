"""Writing a manifest's events for the tools in which people correct them."""

import logging
import math
import os
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from extract.decoding.timeline import duration_of
from pipeline.annotations import elan, label_studio
from pipeline.annotations.recordings import Recording, classes_of, recordings_of
from pipeline.annotations.videos import read_frame_times
from stores.errors import SettingsError, TableError, VideoError, require_within
from stores.files import PathName, write_new_files
from stores.manifest import read_manifest
from stores.names import recording_stems

_UNFIT_FOR_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")

log = logging.getLogger("longact")


def export_annotations(
    events: PathName,
    folder: PathName,
    tool: str,
    *,
    fps: float | None = None,
    url: str | None = None,
) -> int:
    """Write events for ELAN or Label Studio, and return the number of recordings.

    No file is replaced, since it may hold corrections.

    Args:
        events: A manifest of events, such as `predict --csv` prints.
        folder: It gets an .eaf for each recording, or Label Studio's tasks.json and config.xml.
        tool: "elan" or "label-studio".
        fps: The rate at which Label Studio counts frames. By default each video's own.
        url: The address at which Label Studio finds the videos' folder. By default a local one.
    """
    if tool not in ("elan", "label-studio"):
        raise SettingsError(f"events are written for elan or label-studio, not for '{tool}'")
    if tool == "elan" and (fps or url):
        raise SettingsError("--fps and --url are for label-studio")
    require_within("fps", fps, 1, 10_000)
    manifest, folder = read_manifest(events, may_be_empty=True), Path(folder)
    if not manifest.entries:
        log.warning("%s: holds no event. To check a quiet video, add a row that names it", events)
        return 0
    recordings, classes = recordings_of(manifest), classes_of(manifest)
    in_xml = [*classes, *(str(r.clip.video) for r in recordings if tool == "elan")]
    if unfit := next(filter(_UNFIT_FOR_XML.search, in_xml), None):
        raise TableError(f"{events}: {unfit!r} has a character that XML cannot hold")
    needs_rate = tool == "label-studio" and not fps
    times = read_frame_times(r.clip for r in recordings if needs_rate or _is_open_ended(r))
    lengths = [_length(recording, times.get(recording.clip)) for recording in recordings]
    if tool == "elan":
        saved = datetime.fromtimestamp(manifest.source.stat().st_mtime, UTC)
        date = saved.isoformat(timespec="seconds")
        names = recording_stems([recording.clip for recording in recordings])
        files = {
            name + elan.SUFFIX: elan.write(recording, length, classes, folder, date)
            for name, recording, length in zip(names, recordings, lengths, strict=True)
        }
    else:
        tasks = [
            label_studio.write_task(recording, length, fps or _rate(times[recording.clip]), address)
            for recording, length, address in zip(
                recordings, lengths, _urls(recordings, url), strict=True
            )
        ]
        files = dict(label_studio.write_project(tasks, classes))
    write_new_files(folder, files)
    if absent := [r.clip.video for r in recordings if not r.clip.video.exists()]:
        log.warning(
            "%d of the videos are not there to be played, such as %s", len(absent), absent[0]
        )
    return len(recordings)


def _is_open_ended(recording: Recording) -> bool:
    return any(math.isinf(event.stop) for event in recording.events)


def _length(recording: Recording, times: NDArray[np.float64] | VideoError | None) -> float:
    if isinstance(times, np.ndarray):
        return duration_of(times)
    if _is_open_ended(recording):
        raise VideoError(f"{recording.clip.video}: {times}, so each of its events needs a stop")
    return math.inf


def _rate(times: NDArray[np.float64] | VideoError) -> float:
    """The mean frame rate. Any rate keeps the times right, but this one steps frame by frame."""
    if isinstance(times, VideoError) or len(times) < 2:
        return label_studio.DEFAULT_FPS
    return max(1.0, round((len(times) - 1) / float(times[-1]), 3))


def _urls(recordings: Sequence[Recording], prefix: str | None) -> list[str]:
    folder = Path(os.path.commonpath([recording.clip.video.parent for recording in recordings]))
    if prefix is None:
        # Label Studio serves only from a folder below its document root.
        log.info(
            "Start Label Studio with LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true and "
            "LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT=%s, and add %s as a local storage",
            folder.parent,
            folder,
        )
        prefix, folder = label_studio.LOCAL_FILES, folder.parent
    elif not prefix.endswith(("/", "=")):
        prefix += "/"
    return [label_studio.url_of(recording.clip.video, folder, prefix) for recording in recordings]
