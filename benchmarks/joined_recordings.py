"""Recordings joined from labelled clips, with other movements and still pauses as background."""

from collections import defaultdict

import numpy as np

from benchmarks.common import SHARED
from pipeline.demo.encoding import write_video
from stores.manifest import read_manifest
from stores.tables import write_table
from tests.support.videos import pictures_in
from tests.support.weizmann import ACTORS, ROUTINES

COLUMNS = ["video", "start", "stop", "label", "split", "group"]
JHMDB_CLIPS_IN_A_RECORDING = 15


def join(path, clips, fps, pause_share, rng):
    """Write (video, label) clips in a random order. Gives each labelled one's span and label."""
    pictures, spans = [], []
    for index in rng.permutation(len(clips)):
        video, label = clips[index]
        start = len(pictures)
        pictures += pictures_in(video)
        if label:
            spans.append((round(start / fps, 3), round(len(pictures) / fps, 3), label))
        if rng.random() < pause_share:
            pictures += pictures[-1:] * rng.integers(fps // 2, 2 * fps)
    write_video(path, pictures, fps)
    return spans


def weizmann(folder):
    """A recording of each actor's ten movements, of which four are events."""
    rng, rows = np.random.default_rng(0), []
    for actor in ACTORS:
        videos = sorted((SHARED / "data/weizmann").glob(f"*/{actor}_*.avi"))
        clips = [(v, v.parent.name * (v.parent.name in ROUTINES[0])) for v in videos]
        spans = join(folder / f"{actor}.mp4", clips, 25, 0.5, rng)
        rows += [(f"{actor}.mp4", *span, "", actor) for span in spans]
    write_table(folder / "spans.csv", COLUMNS, rows)


def jhmdb(folder):
    """A sample of JHMDB's first split. Every third class is an event, and the rest background."""
    rng, rows, videos = np.random.default_rng(0), [], defaultdict(list)
    for entry in read_manifest(SHARED / "data/jhmdb/split1.csv").entries:
        videos[entry.split, entry.labels[0]].append(entry.clip.video)
    classes = sorted({label for _, label in videos})
    for split, of_an_event, of_another in (("train", 12, 2), ("test", 6, 1)):
        clips = [
            (video, "" if number % 3 else label)
            for number, label in enumerate(classes)
            for video in rng.choice(
                videos[split, label], of_another if number % 3 else of_an_event, replace=False
            )
        ]
        order = rng.permutation(len(clips))
        for take, part in enumerate(
            np.array_split(order, len(clips) // JHMDB_CLIPS_IN_A_RECORDING)
        ):
            name = f"{split}{take}.mp4"
            spans = join(folder / name, [clips[index] for index in part], 30, 0.15, rng)
            rows += [(name, *span, split, "") for span in spans]
    write_table(folder / "spans.csv", COLUMNS, rows)
