"""Recordings in which a shape rests, and now and then does something, with a table of the spans."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from pipeline.demo.activities import FPS, HEIGHT, ROUTINES, WIDTH, draw_event
from pipeline.demo.encoding import write_video
from stores.tables import write_table

EVENTS_IN_A_RECORDING = 5
REST = "rest"


def draw_recordings(folder: Path, videos: int, seed: int) -> None:
    rows = []
    for take in range(videos):
        rng, name = np.random.default_rng([seed, take]), f"take{take:02}.mp4"
        events = rng.choice(ROUTINES[0], EVENTS_IN_A_RECORDING).tolist()
        scenes = [REST, *(scene for event in events for scene in (event, REST))]
        frames = rng.integers(2 * FPS, 4 * FPS, len(scenes))
        write_video(folder / name, _perform(scenes, frames.tolist(), rng), FPS)
        edges = (np.append(0, frames.cumsum()) / FPS).round(3).tolist()
        spans = zip(edges[:-1], edges[1:], scenes, strict=True)
        rows += [(name, start, stop, scene) for start, stop, scene in spans if scene != REST]
    write_table(folder / "spans.csv", ["video", "start", "stop", "label"], rows)


def _perform(
    scenes: Sequence[str], frames: Sequence[int], rng: np.random.Generator
) -> Iterator[NDArray[np.uint8]]:
    background = tuple(rng.integers(150, 240, 3).tolist())
    for scene, count in zip(scenes, frames, strict=True):
        colour = tuple(rng.integers(0, 130, 3).tolist())
        x, y = rng.uniform(0.42, 0.58, 2) * (WIDTH, HEIGHT)
        radius = rng.uniform(22, 32)
        for progress in np.linspace(0, 1, count):
            image = Image.new("RGB", (WIDTH, HEIGHT), background)
            pen = ImageDraw.Draw(image)
            if scene == REST:
                pen.line((x - radius, y, x + radius, y), colour, width=6)
            else:
                draw_event(pen, scene, progress, x, y, radius, colour)
            yield np.asarray(image)
