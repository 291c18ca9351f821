"""Regions of interest, from the command line to the prediction, and the contact sheet."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from heads.evaluation import evaluate
from pipeline.demo.encoding import write_video
from stores.store import FeatureStore
from stores.tables import write_table
from tests.support.videos import moving_pictures, pictures_in

LOSSLESS = {"codec": "ffv1", "pixel_format": "bgr0"}
LEFT, RIGHT = "0,0,64,64", "128,0,64,64"


def draw_cages(path, seed):
    """A red cage on the left and a blue one on the right, both outside the centre crop."""
    pictures = np.stack(list(moving_pictures(12, seed, width=192))) // 2
    pictures[:, :, :64, 0] += 120
    pictures[:, :, 128:, 2] += 120
    return write_video(Path(path), pictures, **LOSSLESS)


@pytest.mark.parametrize("region", [RIGHT, "0.666667 0 0.333333 1"])
def test_a_region_is_the_video_cut_to_it_and_predict_does_the_same(here, longact, region):
    for n in range(6):
        video = draw_cages(f"videos/{'ab'[n % 2]}/{n}.mkv", n)
    write_video(Path("cut/a.mkv"), [picture[:, 128:] for picture in pictures_in(video)], **LOSSLESS)
    longact("extract", "videos", "s.zarr", "--region", region)
    longact("extract", "cut", "cut.zarr")
    wanted = FeatureStore("cut.zarr").features("a.mkv")
    np.testing.assert_array_equal(FeatureStore("s.zarr").features("b/5.mkv"), wanted)
    assert "6 up to date" in longact("extract", "videos", "s.zarr").stderr
    longact("train", "videos", "s.zarr", "run", "--head=pooling", "--set=epochs=2")
    (predicted,) = json.loads(longact("predict", "run", video, "--json").stdout)
    scores = evaluate("run", split="all").scores["label"][-1]
    np.testing.assert_allclose(list(predicted["scores"].values()), scores, atol=1e-5)


def test_each_clip_may_have_its_own_region(here, longact):
    videos = [draw_cages(f"{n}.mkv", n) for n in range(6)]
    rows = [(video, *cage) for video in videos for cage in ((LEFT, "red"), (RIGHT, "blue"))]
    write_table(Path("m.csv"), ["video", "region", "label"], rows)
    longact("extract", "m.csv", "s.zarr")
    longact("train", "m.csv", "s.zarr", "run", "--head=pooling")
    assert evaluate("run").metrics["accuracy"] == 1
    assert "--region" in longact("predict", "run", "0.mkv", status=2).stderr
    assert "blue" in longact("predict", "run", "0.mkv", "--region", RIGHT).stdout
    assert longact("predict", "run", "m.csv", "--csv").stdout.splitlines()[1].count(f',"{LEFT}",')

    write_table(
        Path("m.csv"), ["id", "video", "region"], [(f"0.mkv[{LEFT}]", "0.mkv", "1,1,60,60")]
    )
    assert "1 extracted" in longact("extract", "m.csv", "s.zarr").stderr
    Path("m.csv").write_text(f'video,region,split\n0.mkv,"{LEFT}",train\n0.mkv,32 0 64 64,test')
    assert "is in train, and in test" in longact("manifest", "m.csv", "out.csv", status=1).stderr
    Path("m.csv").write_text("video,region\n0.mkv,north")
    longact("manifest", "m.csv", "out.csv")
    assert Path("out.csv").read_text() == "id,video\n0.mkv,0.mkv\n"


@pytest.mark.parametrize(
    ("region", "status", "message"),
    [
        ("1,2,3", 2, "LEFT,TOP,WIDTH,HEIGHT"),
        ("0,0,nan,1", 2, "empty"),
        ("0.5,0,0.6,1", 2, "extends beyond"),
        ("10,10,0.5,0.5", 2, "whole pixels"),
        ("150,0,64,64", 1, "a.mkv: the region 150,0,64,64 extends beyond the picture of 192x64"),
    ],
)
def test_a_region_that_cannot_be_is_named(here, longact, region, status, message):
    draw_cages("videos/a.mkv", 0)
    assert message in longact("extract", "videos", "s", "--region", region, status=status).stderr


def test_the_contact_sheet_shows_the_backbones_pixels(here, longact):
    pictures = pictures_in(draw_cages("videos/a.mkv", 0))
    longact("extract", "videos", "s.zarr", "--region=140,8,32,32")
    longact("preview", "videos", "sheet.png", "--store=s.zarr", "--clip=a.mkv")
    sheet = np.array(Image.open("sheet.png"))
    for number, seconds in enumerate(FeatureStore("s.zarr").times("a.mkv")):
        tile = sheet[number // 2 * 48 :, number % 2 * 36 :][:32, :32]
        np.testing.assert_array_equal(tile, pictures[round(seconds * 25)][8:40, 140:172])
    longact("preview", "videos/a.mkv", "sheet.png", "--region=140,8,32,32")
    np.testing.assert_array_equal(Image.open("sheet.png"), sheet)
    Image.new("RGB", (8, 8)).save("photo.png")
    assert "photo.png: exists" in longact("preview", "videos", "photo.png", status=1).stderr
