"""Real footage through real weights, with small versions of benchmarks/accuracy.py."""

import json
from fractions import Fraction

import av
import numpy as np
from PIL import Image

from stores.store import FeatureStore
from tests.support.videos import as_hdr, pictures_in
from tests.support.weizmann import make_bends, make_routines


def test_videograph_learns_the_order_of_real_actions(shared, kinetics_weights, tmp_path, longact):
    manifest = make_routines(shared / "data/weizmann", tmp_path, takes=2)
    store, run = tmp_path / "features.zarr", tmp_path / "run"
    longact(
        "extract", manifest, store, "--weights", kinetics_weights, "--segments=16", "--size=112"
    )
    longact("train", manifest, store, run, "--set=nodes=32", "--set=channels=128")
    assert json.loads(longact("evaluate", run, "--json").stdout)["accuracy"] >= 0.9
    assert (
        json.loads(longact("evaluate", run, "--order=random", "--json").stdout)["accuracy"] <= 0.5
    )


def test_the_state_head_tells_bending_from_rising(shared, tmp_path, longact):
    manifest, rules = make_bends(shared / "data/weizmann", tmp_path, takes=1)
    store, run = tmp_path / "features.zarr", tmp_path / "run"
    longact("extract", manifest, store, "--backbone=timm/vgg16.tv_in1k", "--size=112")
    longact("train", manifest, store, run, "--head=states", "--rules", rules)
    assert json.loads(longact("evaluate", run, "--json").stdout)["verb"]["top1"] >= 0.9


def encode(path, pictures, rotation=0, aspect=1, times=None, audio_seconds=0, bt709=False):
    with av.open(str(path), "w") as container:
        height, width, _ = pictures[0].shape
        stream = container.add_stream(
            "libx264", 30, {"crf": "14"}, width=int(width / aspect), height=height
        )
        stream.codec_context.sample_aspect_ratio = Fraction(aspect)
        stream.set_display_rotation(rotation)
        colour = {"dst_colorspace": "ITU709", "dst_color_range": "JPEG"} if bt709 else {}
        if bt709:
            stream.codec_context.colorspace, stream.codec_context.color_range = 1, 2
        if audio_seconds:
            sound = container.add_stream("aac", 8000, layout="mono")
            silence = av.AudioFrame.from_ndarray(
                np.zeros((1, 8000 * audio_seconds), "f"), "fltp", "mono"
            )
            silence.rate, silence.pts = 8000, 0
            container.mux([*sound.encode(silence), *sound.encode(None)])
        for picture, tick in zip(pictures, times or range(len(pictures)), strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture))
            frame = frame.reformat(stream.codec_context.width, height, "yuv420p", **colour)
            frame.pts, frame.time_base = tick, Fraction(1, 30)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def test_one_clip_gives_the_same_features_in_every_wrapping(
    shared, kinetics_weights, tmp_path, longact
):
    pictures = pictures_in(shared / "data/kinetics/v_ZNVhz7ctTq0.mp4")[:24]
    (videos := tmp_path / "videos").mkdir()
    for suffix in ("mp4", "mkv", "ts", "avi"):
        encode(videos / f"plain.{suffix}", pictures)
    encode(videos / "rotated.mov", [np.rot90(picture, -1) for picture in pictures], rotation=90)
    encode(videos / "anamorphic.mp4", pictures, aspect=Fraction(4, 3))
    encode(videos / "bt709-full-range.mp4", pictures, bt709=True)
    encode(
        videos / "late-and-variable.mkv", pictures, times=[*range(300, 312), *range(320, 344, 2)]
    )
    encode(videos / "longer-audio.mp4", pictures, audio_seconds=5)
    encode(
        tmp_path / "larger.ts",
        [p.repeat(2, 0).repeat(2, 1) for p in pictures[12:]],
        times=range(12, 24),
    )
    encode(tmp_path / "smaller.ts", pictures[:12])
    (videos / "resized.ts").write_bytes(
        b"".join((tmp_path / f"{n}.ts").read_bytes() for n in ("smaller", "larger"))
    )
    as_hdr(videos / "hlg.mkv", pictures, 18), as_hdr(videos / "pq.mkv", pictures, 16)
    (videos / "frames").mkdir()
    for number, picture in enumerate(pictures):
        Image.fromarray(picture).save(videos / f"frames/{number:04}.jpg", quality=95)

    longact("extract", videos, tmp_path / "s.zarr", "--weights", kinetics_weights, "--segments=2")
    store = FeatureStore(tmp_path / "s.zarr")
    unit = {
        id_: (x := store.features(id_).astype(float).ravel()) / np.linalg.norm(x)
        for id_ in store.ids
    }
    cosines = {id_: round(features @ unit["plain.mp4"], 4) for id_, features in unit.items()}
    print(cosines)
    assert len(cosines) == 13 and min(cosines.values()) >= 0.98, cosines
