"""Uncompressed videos, whose bytes do not depend on any encoder's version."""

import numpy as np

WIDTH, HEIGHT, FRAMES = 96, 64, 240


def write_raw_video(path, seed, event_frame=None):
    """Drifting stripes, 2.2 MB of them. `event_frame` is one frame that is white."""
    rows, columns = np.mgrid[:HEIGHT, :WIDTH]
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(f"YUV4MPEG2 W{WIDTH} H{HEIGHT} F25:1 Ip A1:1 C420jpeg\n".encode())
        for frame in range(FRAMES):
            stripes = (rows, columns)[seed % 2] * (3 + seed) + 5 * frame
            luma = np.full_like(rows, 235) if frame == event_frame else 16 + stripes % 220
            file.write(b"FRAME\n" + luma.astype("uint8").tobytes() + b"\x80" * (luma.size // 2))
    return path


def write_raw_classes(folder):
    """Six videos with level stripes and six with upright ones, in a sub-folder for each."""
    for seed in range(12):
        write_raw_video(folder / ("level", "upright")[seed % 2] / f"{seed // 2}.y4m", seed)
    return folder
