"""Folders of pictures and TIFF stacks as videos, and which files of a folder are videos."""

import os
import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image

from stores.clips import Clip
from stores.errors import VideoError
from stores.frame_folders import frame_indices, numbered_frames
from stores.manifest import read_manifest
from stores.manifest.folder import find_videos
from tests.support.numbered import (
    as_stored,
    numbered_picture,
    sampled_numbers,
    whole_pictures,
    write_numbered,
)
from tests.support.videos import decode

# What each of EXIF's orientations asks of a viewer: degrees anticlockwise, and then a mirror.
EXIF = {
    **{1: (0, False), 2: (0, True), 3: (180, False), 4: (180, True)},
    **{5: (270, True), 6: (270, False), 7: (90, True), 8: (90, False)},
}
SERIES = [
    ["frame_9.png", "frame_10.png", "frame_11.jpg"],
    ["frame_0009_rgb.png", "frame_0010_rgb.png", "frame_0011_rgb.png"],
    ["img (9).png", "img (10).png", "img (11).png"],
    ["cam2_t9_ch1.tif", "cam2_t10_ch1.tif", "cam2_t11_ch1.tif"],
    ["1700000000050.png", "1700000000094.png", "1700000000134.png"],
    ["1700000000.25.png", "1700000000.5.png", "1700000001.0.png"],
    ["2024-01-31 23-59-58.jpg", "2024-01-31 23-59-59.jpg", "2024-02-01 00-00-00.jpg"],
    ["c_20240131_120058.jpg", "c_20240131_120059.jpg", "c_20240131_120100.jpg"],
    ["120057.jpg", "120058.jpg", "120059.jpg", "120100.jpg"],
    ["115957.jpg", "115958.jpg", "120000.jpg", "120001.jpg", "120002.jpg"],
    ["235958.jpg", "235959.jpg", "000000.jpg", "000001.jpg"],
    ["23-59-58.jpg", "23-59-59.jpg", "00-00-00.jpg"],
    ["0.000.png", "0.900.png", "1.000.png", "1.100.png"],
    ["9_1700000000.pgm", "10_1700000033.pgm", "11_1700000067.pgm"],
]
NO_SERIES = [
    ["photo1.jpg"],
    ["a1.png", "a2.png", "b1.png", "b2.png"],
    ["1_rgb.png", "2_rgb.png", "1_depth.png", "2_depth.png"],
    ["clip1_1.png", "clip1_2.png", "clip2_1.png", "clip2_2.png"],
    ["c1_20240131_120058.jpg", "c1_20240131_120059.jpg", "c2_20240131_120058.jpg"],
]


def save_frames(folder, count, name="frame_{}.png"):
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        Image.fromarray(numbered_picture(number)).save(folder / name.format(number + 1))
    return folder


def save_pages(path, count):
    first, *rest = (Image.fromarray(numbered_picture(number)) for number in range(count))
    first.save(path, save_all=True, append_images=rest)
    return path


@pytest.mark.parametrize("names", SERIES + NO_SERIES, ids=lambda names: names[0])
def test_which_names_form_a_series(tmp_path, names):
    for name in [*names, "cover.jpg", ".9.png", "notes1.txt"]:
        (tmp_path / name).touch()
    frames = numbered_frames(tmp_path)
    assert [name for _, name in frames] == (names if names in SERIES else [])
    assert not frames or frame_indices(frames) == list(range(len(names)))


def test_other_pictures_beside_a_usual_series_are_no_part_of_it(tmp_path):
    for name in ("1.png", "2.png", "3.tif", "1_mask.png"):
        (tmp_path / name).touch()
    assert numbered_frames(tmp_path) == [(1, "1.png"), (2, "2.png")]


def test_animations_beside_numbered_thumbnails_are_the_videos(tmp_path):
    save_frames(tmp_path / "tea", 2)
    wanted = [save_pages(tmp_path / f"tea/{number}.gif", 3) for number in (1, 2)]
    assert find_videos(tmp_path)[0] == wanted


def test_a_folder_of_numbered_frames_is_a_video(tmp_path):
    folder = save_frames(tmp_path / "tea/P01_01", 12)
    (entry,) = read_manifest(tmp_path).entries
    assert (entry.clip.id, entry.labels) == ("tea/P01_01", ("tea",))
    _, pictures = decode([entry.clip], whole_pictures(segments=12, short_side=64))
    np.testing.assert_array_equal(pictures[11], numbered_picture(11)[:, 32:96])
    _, numbers = sampled_numbers(Clip("", folder, 0.5, 1, fps=10), stride=1)
    assert numbers.ravel().tolist() == [5, 6, 7, 8, 9]
    with pytest.raises(VideoError, match="'fps' column"):
        sampled_numbers(Clip("", folder, 0.5, 1))


def test_a_broken_or_missing_picture_costs_one_frame(tmp_path):
    clip = Clip("", save_frames(tmp_path, 30), fps=10)
    (tmp_path / "frame_3.png").write_bytes((tmp_path / "frame_3.png").read_bytes()[:100])
    (tmp_path / "frame_21.png").unlink()
    sample, numbers = sampled_numbers(clip, stride=1)
    assert np.flatnonzero(sample.gaps).tolist() == [2, 20] and sample.footage.lost_seconds == 0.2
    np.testing.assert_allclose(numbers[~sample.gaps, 0], sample.times[~sample.gaps] * 10)
    with pytest.raises(VideoError, match=r"missing after frame_20\.png"):
        sampled_numbers(clip, stride=1, burst_frames=4)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_pictures_are_turned_as_their_exif_says(tmp_path, suffix):
    for number, (tag, orientation) in enumerate(EXIF.items()):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = tag
        stored = Image.fromarray(as_stored(numbered_picture(number + 1), orientation))
        stored.save(tmp_path / f"{number}.{suffix}", exif=exif)
    assert sampled_numbers(Clip("", tmp_path), stride=1)[1].ravel().tolist() == list(range(1, 9))


def test_broken_exif_data_spoils_no_picture(tmp_path):
    for number in range(2):
        Image.fromarray(numbered_picture(number)).save(tmp_path / f"{number}.png", exif=b"nonsense")
    assert sampled_numbers(Clip("", tmp_path), stride=1)[1].ravel().tolist() == [0, 1]


@pytest.mark.parametrize(
    ("suffix", "dtype", "white"),
    [("png", "<u2", 65535), ("tif", ">u2", 65535), ("pgm", "<i4", 65535), ("tif", "<f4", 1)],
)
def test_deep_greys_are_scaled(tmp_path, suffix, dtype, white):
    grey = numbered_picture(5, width=64)[..., 1]
    for number in range(2):
        Image.fromarray((grey / 255 * white).astype(dtype)).save(tmp_path / f"{number}.{suffix}")
    _, pictures = decode([Clip("", tmp_path)], whole_pictures())
    np.testing.assert_array_equal(pictures[0], grey[..., None].repeat(3, 2))


@pytest.mark.filterwarnings("ignore::UserWarning")  # Pillow's, about the broken file
def test_a_tiff_stack_is_a_video_and_knows_when_it_is_cut_short(tmp_path):
    path = save_pages(tmp_path / "stack.tif", 20)
    assert sampled_numbers(Clip("", path), stride=1)[1].ravel().tolist() == list(range(20))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 31 // 40])
    with pytest.raises(VideoError, match="cut short"):
        sampled_numbers(Clip("", path))
    assert sampled_numbers(Clip("", path, 0, 1, fps=10), stride=1)[1].max() == 9


def test_a_folder_passes_over_only_what_is_not_a_video(tmp_path):
    video = write_numbered(tmp_path / "a.ts", range(30))
    videos = [video, *(shutil.copy(video, tmp_path / name) for name in ("ch01.dat", "recording"))]
    videos += [save_pages(tmp_path / name, 3) for name in ("anim.gif", "anim.webp", "s.tiff")]
    (tmp_path / "stacks").mkdir()
    videos += [save_pages(tmp_path / f"stacks/{number}.tif", 3) for number in range(2)]
    videos += [save_frames(tmp_path / "frames", 3, "{}.tif")]
    save_pages(tmp_path / "frames/preview.gif", 3)
    thumbnails = save_frames(tmp_path / "thumbnails", 2)
    videos += [shutil.copy(video, thumbnails / "export.bin")]

    others = [save_pages(tmp_path / name, 1) for name in ("photo.gif", "photo.tif")]
    others += [shutil.copy(thumbnails / "frame_1.png", tmp_path / "thumbnail.dat")]
    others += thumbnails.glob("*.png")
    for name, text in {
        "list": "ffconcat version 1.0\nfile a.ts\n",
        "a.nfo": "notes\n" * 999,
    }.items():
        (tmp_path / name).write_text(text)
        others.append(tmp_path / name)
    os.mkfifo(tmp_path / "pipe")
    others.append(tmp_path / "pipe")

    assert tuple(map(set, find_videos(tmp_path))) == (set(videos), set(others))
    assert all(sampled_numbers(Clip("", video), stride=1)[1][2, 0] == 2 for video in videos)
    with pytest.raises(VideoError, match="not a file"):
        sampled_numbers(Clip("", tmp_path / "pipe"))
