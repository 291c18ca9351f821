"""Backbones from huggingface.co, against transformers' own processors and models."""

import json
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as tf
from safetensors.torch import load_file, save_file
from torch import nn

from extract.embedding import Embedder
from extract.precision import safe_precision, trial_pixels
from extract.settings import FeatureSettings
from stores.clips import Clip
from stores.errors import SettingsError, WeightsError
from stores.files import sha256_of
from stores.store import FeatureStore
from tests.support.features import cosine
from tests.support.hub import TINY, own_features, save_tiny
from tests.support.videos import decode, draw_video, pictures_in


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return cache(lambda family: save_tiny(family, tmp_path_factory.mktemp(family)))


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return draw_video(tmp_path_factory.mktemp("video") / "clip.mp4", 70)


def load(folder, **settings):
    return FeatureSettings(backbone="hf/test/tiny", weights=folder, **settings).load()


def middle_burst(video, backbone, spec, device="cpu"):
    """Our features of a video's one burst, and the whole pictures that it is made of."""
    samples, pictures = decode([clip := Clip("", video)], spec)
    (frames,), whole = samples[clip].frames, pictures_in(video)
    features = Embedder(backbone, spec, device)([[pictures[n] for n in frames]])[0]
    return features, [whole[n] for n in frames]


@pytest.mark.parametrize("family", TINY)
def test_features_equal_those_of_transformers(tiny, video, family, device, caplog):
    backbone, spec = load(tiny(family), segments=1)
    found, pictures = middle_burst(video, backbone, spec, device)
    assert found.shape == (1, 1, 24)
    assert cosine(found, own_features(tiny(family), pictures)) > 0.9995
    assert "plain" not in caplog.text


@pytest.mark.parametrize("family", TINY)
def test_each_cell_of_the_grid_is_its_own_patch(tiny, family):
    backbone, spec = load(tiny(family), layer="grid")
    bursts = np.full((2, spec.burst_frames, 32, 32, 3), 128, np.uint8)
    bursts[1, :, 8:16, 16:24] = (255, 0, 255)
    grey, marked = Embedder(backbone, spec, "cpu")(bursts).astype(float)
    assert grey.shape == (4, 4, 24)
    assert np.linalg.norm(marked - grey, axis=-1).argmax() == 1 * 4 + 2


def test_a_real_model_is_downloaded_pinned_and_equal_to_transformers(shared):
    backbone, spec = FeatureSettings(backbone="hf/facebook/dinov2-small", segments=1).load()
    assert len(spec.revision) == 40
    assert spec.weights_sha256 == sha256_of(backbone.weights / "model.safetensors")
    found, pictures = middle_burst(shared / "data/jhmdb/golf/01.mp4", backbone, spec)
    assert cosine(found, own_features(backbone.weights, pictures)) > 0.999


def test_a_folder_serves_extraction_workers_and_prediction(tiny, tmp_path, monkeypatch, longact):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny("xclip"), revision := "0123456789" * 4)
    for seed in range(6):
        draw_video(Path("videos", "ab"[seed % 2], f"{seed}.mp4"), 100, seed)
    command = ["extract", "videos", "s.zarr", "--backbone=xclip"]
    assert "3 bursts of 4 frames" in longact(*command, "--weights", revision, "--workers=1").stderr
    store = FeatureStore("s.zarr")
    assert store.spec.revision == revision
    np.testing.assert_allclose(store.times("a/0.mp4"), [0, 1, 2])
    longact("extract", "videos", "other.zarr", "--backbone=siglip2", "--weights", tiny("siglip"))
    longact("train", "videos", "s.zarr", "run", "--with=other.zarr", "--head=pooling")
    scores = longact("predict", "run", "videos/a/0.mp4", "--csv").stdout
    # The same weights are the same features, wherever they lie.
    Path(revision).rename("moved")
    assert longact("predict", "run", "videos/a/0.mp4", "--csv", "--weights=moved").stdout == scores
    assert "6 up to date" in longact(*command, "--weights=moved", "--replace").stderr


def test_stride_fast_grid_and_size(tiny, video, tmp_path, longact):
    def features(name, *options):
        options = "--backbone=xclip", "--weights", tiny("xclip"), "--stride=5", *options
        longact("extract", video.parent, tmp_path / name, *options)
        return FeatureStore(tmp_path / name).features(video.name)

    assert (exact := features("exact")).shape == (5, 1, 1, 24)
    assert cosine(exact, features("fast", "--fast")) > 0.999
    assert features("grid", "--grid=3", "--size=48").shape == (5, 3, 3, 24)


def test_only_vjepa2_takes_other_bursts_and_short_clips_get_fewer(tiny, video, tmp_path, longact):
    with pytest.raises(SettingsError, match="bursts of 4 frames, not 8"):
        load(tiny("xclip"), burst=8)
    assert (spec := load(tiny("vjepa2"))[1]).burst_frames == 64 and spec.burst_seconds == 8
    options = "--backbone=vjepa2", "--weights", tiny("vjepa2")
    longact("extract", video.parent, tmp_path / "s.zarr", *options)
    spec = FeatureStore(tmp_path / "s.zarr").spec
    assert (spec.segments, spec.burst_frames, spec.burst_seconds) == (1, 16, 2)


def edited(folder, tmp_path, file="config.json", **fields):
    copy = shutil.copytree(folder, tmp_path / "edited")
    (copy / file).write_text(json.dumps(json.loads((copy / file).read_text()) | fields))
    return copy


def test_a_models_own_code_is_never_run(tiny, tmp_path):
    classes = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    folder = edited(tiny("vit"), tmp_path, model_type="own", auto_map=classes)
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(WeightsError, match="without running its code"):
        load(folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("key", ["attn_implementation", "_attn_implementation"])
def test_no_kernel_is_fetched(tiny, tmp_path, monkeypatch, key):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    vision = json.loads((tiny("siglip") / "config.json").read_text())["vision_config"]
    kernel = {key: "test/kernel"}
    folder = edited(tiny("siglip"), tmp_path, vision_config=vision | kernel, **kernel)
    model = load(folder)[0].network.model
    assert (model.config._attn_implementation, model.use_kernels) == ("sdpa", False)


def test_unusable_models_are_refused(tiny, tmp_path):
    folder = shutil.copytree(tiny("vit"), tmp_path / "model")
    tensors = load_file(weights := folder / "model.safetensors")
    del tensors["vit.layernorm.weight"]
    save_file(tensors, weights)
    with pytest.raises(WeightsError, match=r"has no 'layernorm\.weight'"):
        load(folder)
    weights.write_bytes(weights.read_bytes()[:1000])
    with pytest.raises(WeightsError, match="damaged"):
        load(folder)
    with pytest.raises(WeightsError, match=r"not a folder with config\.json"):
        load(weights)
    oblong = edited(
        tiny("vit"), tmp_path, "preprocessor_config.json", size={"height": 32, "width": 64}
    )
    with pytest.raises(SettingsError, match="RGB squares"):
        load(oblong)
    words = tf.BertConfig(vocab_size=8, hidden_size=12, num_hidden_layers=1, intermediate_size=8)
    tf.BertModel(words).save_pretrained(tmp_path / "bert")
    with pytest.raises(SettingsError, match="not a video or image model"):
        load(tmp_path / "bert")
    with pytest.raises(SettingsError, match="hf/ORG/NAME"):
        FeatureSettings(backbone="hf/dinov2-small").load()


class Shifted(nn.Module):
    """Scales its input and shifts it, and then undoes both."""

    def __init__(self, scale, shift):
        super().__init__()
        self.scale, self.shift = scale, shift

    def forward(self, x):
        return ((x * self.scale + self.shift) - self.shift) / self.scale


@pytest.mark.parametrize(
    ("scale", "shift", "wanted"),
    [(1, 0, torch.float16), (1e6, 0, torch.bfloat16), (1, 1000, torch.float32)],
)
def test_half_precision_is_used_only_where_it_is_safe(scale, shift, wanted, device):
    assert safe_precision(Shifted(scale, shift), trial_pixels(2, 32).to(device) - 0.5) == wanted


def test_the_trial_of_precision_leaves_the_network_as_it_was(tiny, device):
    network = load(tiny("xclip"))[0].network
    assert safe_precision(network, trial_pixels(4, 32).to(device)) == torch.float16
    assert {(p.dtype, p.is_cpu) for p in network.parameters()} == {(torch.float32, True)}


def test_other_backbones_do_not_wait_for_transformers():
    code = (
        "import sys, extract.job; from extract.backbones import BACKBONES as B; "
        "B['i3d'], B['xclip']; sys.exit('transformers' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1], check=True)
