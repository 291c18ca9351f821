"""Videos whose classes show the same four events, and differ only in their order."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from pipeline.demo.encoding import write_video

WIDTH, HEIGHT, FPS = 192, 144, 15
ROUTINES = (
    ("bounce", "spin", "slide", "grow"),
    ("grow", "slide", "spin", "bounce"),
    ("spin", "grow", "bounce", "slide"),
    ("slide", "bounce", "grow", "spin"),
)


def draw_activities(folder: Path, videos_per_class: int, seed: int) -> None:
    for class_index, routine in enumerate(ROUTINES):
        for take in range(videos_per_class):
            rng = np.random.default_rng([seed, class_index, take])
            path = folder / "-".join(routine) / f"take{take:02}.mp4"
            write_video(path, _perform(routine, rng), FPS)


def _perform(routine: tuple[str, ...], rng: np.random.Generator) -> Iterator[NDArray[np.uint8]]:
    background = tuple(rng.integers(150, 240, 3).tolist())
    for event in routine:
        colour = tuple(rng.integers(0, 130, 3).tolist())
        x, y = rng.uniform(0.42, 0.58, 2) * (WIDTH, HEIGHT)
        radius = rng.uniform(22, 32)
        for progress in np.linspace(0, 1, round(FPS * rng.uniform(2, 4))):
            image = Image.new("RGB", (WIDTH, HEIGHT), background)
            draw_event(ImageDraw.Draw(image), event, progress, x, y, radius, colour)
            yield np.asarray(image)


def draw_event(
    pen: ImageDraw.ImageDraw,
    event: str,
    progress: float,
    x: float,
    y: float,
    radius: float,
    colour: tuple[int, ...],
) -> None:
    if event == "bounce":
        pen.circle((x, y + 25 - 50 * abs(math.sin(3 * math.pi * progress))), radius, colour)
    elif event == "spin":
        pen.regular_polygon((x, y, 1.5 * radius), 3, 360 * progress, colour)
    elif event == "slide":
        pen.regular_polygon((x - 30 + 60 * progress, y, 1.3 * radius), 4, 0, colour)
    else:
        for ring in (0.4, 0.7, 1.0):
            pen.circle((x, y), ring * radius * (1 + progress), outline=colour, width=3)
