"""Tasks built from the Weizmann clips (Blank et al.), always tested on unseen actors."""

import numpy as np

from pipeline.demo.encoding import write_video
from stores.tables import write_table
from tests.support.videos import pictures_in

ACTORS = ("daria", "denis", "eli", "ido", "ira", "lena", "lyova", "moshe", "shahar")
TEST_ACTORS = ACTORS[-3:]
ROUTINES = (
    ("bend", "jack", "walk", "wave2"),
    ("wave2", "walk", "jack", "bend"),
    ("jack", "wave2", "bend", "walk"),
    ("walk", "bend", "wave2", "jack"),
)


def pictures_of(weizmann, actor, action):
    return pictures_in(min((weizmann / action).glob(f"{actor}_*.avi")))


def _split(actor):
    return "test" if actor in TEST_ACTORS else "train"


def make_routines(weizmann, folder, takes, pause_frames=0):
    """Each take cuts an actor's four actions anew, and joins those same cuts in all four orders."""
    rng, rows = np.random.default_rng(0), []
    for actor in ACTORS:
        whole = {action: pictures_of(weizmann, actor, action) for action in ROUTINES[0]}
        pause = [np.zeros_like(whole["bend"][0])] * pause_frames
        for take in range(takes):
            cuts = {}
            for action, pictures in whole.items():
                length = min(len(pictures), rng.integers(30, 60))
                start = rng.integers(len(pictures) - length + 1)
                cuts[action] = pictures[start : start + length] + pause
            for routine in ROUTINES:
                label = "-".join(routine)
                rows.append((f"{label}/{actor}{take}.mp4", label, _split(actor), actor))
                write_video(folder / rows[-1][0], pause + [p for a in routine for p in cuts[a]])
    write_table(folder / "manifest.csv", ["video", "label", "split", "group"], rows)
    return folder / "manifest.csv"


def make_bends(weizmann, folder, takes):
    """Bending down and rising again, cut at the lowest point, each half played both ways."""
    rng, rows = np.random.default_rng(0), []
    for actor in ACTORS:
        pictures = pictures_of(weizmann, actor, "bend")
        tops = [np.flatnonzero(picture.any(axis=(1, 2)))[0] for picture in pictures]
        lowest = int(np.median(np.flatnonzero(np.equal(tops, max(tops)))))
        for half, down in enumerate([pictures[: lowest + 1], pictures[: lowest - 1 : -1]]):
            for verb, played in (("bend", down), ("rise", down[::-1])):
                video = write_video(folder / f"{actor}-{verb}{half}.mp4", played).name
                for take in range(takes):
                    start, spare = rng.integers(0, 5, 2) / 25
                    span = start, round(len(played) / 25 - spare, 2)
                    rows.append(
                        (f"{video}#{take}", video, *span, verb, "body", _split(actor), actor)
                    )
    columns = ["id", "video", "start", "stop", "verb", "noun", "split", "group"]
    write_table(folder / "manifest.csv", columns, rows)
    rules = [("bend", "", "upright", "bent"), ("rise", "", "bent", "upright")]
    write_table(folder / "rules.csv", ["verb", "noun", "before", "after"], rules)
    return folder / "manifest.csv", folder / "rules.csv"
