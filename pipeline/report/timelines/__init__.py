"""The page for timelines: a player above lanes of true and predicted events."""

import base64
import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import jinja2

from pipeline.report.reported_run import ReportedRun
from pipeline.report.timelines.packing import pack_source
from pipeline.report.timelines.playback import Playback, Videos, copies_in_use, prepare_videos
from pipeline.report.timelines.prediction_files import source_from_file
from pipeline.report.timelines.runs import source_from_run
from pipeline.report.timelines.sources import Recording, Source
from stores.errors import SettingsError, VideoError, listing
from stores.files import PathName, refuse_foreign_file, replacing

SIGNATURE = rb"<!doctype html>.*<title>longact report</title>"
FOLDER = Path(__file__).parent
# They are joined into one module, so each sees the names of the others.
SCRIPTS = ("elements", "recording", "player", "painting", "lanes", "lists", "plot", "main")

__all__ = ["SIGNATURE", "Videos", "report_timelines", "write_timeline_page"]

log = logging.getLogger("longact")


def report_timelines(
    runs: Sequence[ReportedRun],
    files: Sequence[Path],
    truth: PathName | None,
    videos: Videos,
    out: Path,
    beside: bool,
) -> None:
    """Write the page of the runs and files, if there are any. `beside` leaves `out` to clips."""
    if truth is not None and not files:
        raise SettingsError("--truth is for a file of predictions; a run has its own annotations")
    if not (runs or files):
        return
    if beside:
        out = out.with_stem(f"{out.stem}-timelines")
        refuse_foreign_file(out, "a report", SIGNATURE)
        log.warning("The timelines get a page of their own: %s", out)
    predictions = [source_from_file(file, None if truth is None else Path(truth)) for file in files]
    write_timeline_page([*map(source_from_run, runs), *filter(None, predictions)], out, videos)


def write_timeline_page(sources: Sequence[Source], out: Path, videos: Videos = "auto") -> None:
    """Write the page, and beside it a small copy of each video that needs one."""
    if videos not in get_args(Videos):
        raise SettingsError(f"videos is '{videos}'; choose from: {', '.join(get_args(Videos))}")
    wanted = [r.whole_video for s in sources for r in s.recordings if not r.no_video]
    clips = [] if videos == "none" else list(dict.fromkeys(wanted))
    prepared = prepare_videos(clips, out, always_copy=videos == "copy")
    failures = [c.failure_message(e) for c, e in prepared.items() if isinstance(e, VideoError)]
    if failures:
        log.warning(listing("These recordings are shown without their videos:", failures))

    def playback(recording: Recording) -> Playback:
        found = prepared.get(recording.whole_video, Playback(problem="The page has no videos."))
        if isinstance(found, VideoError):
            return Playback(problem=f"{recording.timeline.video.name}: {found}")
        return Playback(problem=recording.no_video) if recording.no_video else found

    packed: list[str] = []
    summaries = [pack_source(s, list(map(playback, s.recordings)), packed) for s in sources]
    script = "".join((FOLDER / f"scripts/{name}.js").read_text("utf-8") for name in SCRIPTS)
    template = jinja2.Template((FOLDER / "page.html").read_text("utf-8"), autoescape=True)
    page = template.stream(
        sources=summaries,
        recordings=packed,
        style=(FOLDER / "page.css").read_text("utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    earlier_copies = copies_in_use(out)
    with replacing(out) as partial:
        page.dump(str(partial), "utf-8")
    for path in earlier_copies - copies_in_use(out):
        path.unlink(missing_ok=True)
