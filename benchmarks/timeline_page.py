"""How the timeline page's cost grows from a recording of 10 minutes to one of 100."""

import re
import shutil
import time
from pathlib import Path

import av
import numpy as np
import psutil
from playwright.sync_api import sync_playwright

from benchmarks.common import WORK, command_for
from benchmarks.scale import measured
from stores.event_files import timelines_as_json
from stores.tables import write_table
from tests.support.numbered import write_numbered
from tests.support.timelines import noisy_timeline

FOLDER = WORK / "timeline-page"
CLASSES = [f"class {number}" for number in range(17)]
FPS = 25
# The lanes are drawn and the player has its first frame.
IS_LOADED = "() => document.querySelector('.ready video')?.readyState >= 2"


def long_video(minutes):
    """One drawn minute, repeated without encoding it again."""
    if not (minute := FOLDER / "minute.mp4").exists():
        write_numbered(minute, range(60 * FPS), (180, 320), options={"bf": "0", "g": "50"})
    with av.open(str(minute)) as old, av.open(str(path := FOLDER / f"{minutes}.mp4"), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for repeat in range(minutes):
            old.seek(0)
            for packet in (packet for packet in old.demux(video=0) if packet.size):
                packet.pts = packet.dts = packet.pts + round(60 * repeat / packet.time_base)
                packet.stream = stream
                new.mux(packet)
    return path


def write_page(minutes):
    """The page of a made-up prediction with two steps a second, beside its true events."""
    timeline, truth = noisy_timeline(video := long_video(minutes), CLASSES, 60 * minutes)
    (predicted := video.with_suffix(".json")).write_text(timelines_as_json([timeline]))
    rows = [(video.name, event.start, event.stop, event.label) for event in truth]
    write_table(spans := video.with_suffix(".csv"), ["video", "start", "stop", "label"], rows)
    page = video.with_suffix(".html")
    _, cpu, peak = measured("report", predicted, "--truth", spans, "--out", page)
    print(
        f"{minutes} minutes, {len(timeline.events)} events: report takes {cpu:.1f} CPU seconds and "
        f"{1000 * peak:.0f} MB, and writes {page.stat().st_size / 1000:.0f} kB",
        flush=True,
    )
    return page


def load(playwright, path):
    """Seconds, CPU seconds and peak megabytes of the page's own process, in a fresh browser."""
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page, start = browser.new_page(), time.perf_counter()
    page.goto(path.absolute().as_uri())
    page.wait_for_function(IS_LOADED)
    seconds = time.perf_counter() - start
    listed = browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
    renderers = [psutil.Process(found["id"]) for found in listed if found["type"] == "renderer"]
    own = max(renderers, key=lambda process: sum(process.cpu_times()[:2]))
    peak = int(re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{own.pid}/status").read_text())[1])
    cpu = sum(own.cpu_times()[:2])
    browser.close()
    return seconds, cpu, peak * 1024 / 1e6


def loading(rounds):
    FOLDER.mkdir(parents=True, exist_ok=True)
    pages = {minutes: write_page(minutes) for minutes in (10, 100)}
    with sync_playwright() as playwright:
        taken = [[load(playwright, page) for page in pages.values()] for _ in range(rounds)]
    for minutes, (seconds, cpu, peak) in zip(pages, np.median(taken, axis=0), strict=True):
        print(f"{minutes} minutes: loads in {seconds:.2f} s, {cpu:.2f} CPU seconds, {peak:.0f} MB")


if __name__ == "__main__":
    command_for(loading)()
