"""X-CLIP, SigLIP 2 and V-JEPA 2 in plain torch, against transformers."""

import os
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as tf
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file

from extract.backbones import BACKBONES
from extract.backbones.hub.encoders import frames_of
from extract.backbones.hub.preprocessing import read_preprocessing
from extract.backbones.hub.published import PUBLISHED, Published, settings_hash
from extract.embedding import Embedder
from extract.kernels.integers import Int8Product
from extract.settings import FeatureSettings
from stores.errors import WeightsError
from tests.support.features import cosine
from tests.support.hub import PICTURES, save_tiny
from tests.support.videos import moving_pictures

KINDS = ["xclip", "siglip", "vjepa2"]
DEPTH = 4


@pytest.fixture(params=KINDS)
def tiny(request, tmp_path, monkeypatch):
    """The settings of a tiny model that counts as published, and how transformers loads it."""
    monkeypatch.setitem(PICTURES, "num_hidden_layers", DEPTH)
    monkeypatch.setitem(PICTURES, "hidden_size", 32)
    monkeypatch.setitem(PICTURES, "initializer_range", 0.1)
    weights = save_tiny(request.param, tmp_path) / "model.safetensors"
    # A new model's biases and norms are all alike, which would hide a mix-up among them.
    tensors = {
        k: t + 0.1 * torch.randn_like(t) * (t.ndim == 1) for k, t in load_file(weights).items()
    }
    save_file(tensors, weights)
    burst = 6 if request.param == "vjepa2" else None
    settings = FeatureSettings(backbone="hf/test/tiny", weights=tmp_path, burst=burst)
    backbone, spec = settings.load()
    published = Published(
        kind=request.param,
        depth=DEPTH,
        heads=2,
        frames=backbone.burst_frames,
        **{
            name: getattr(spec, name) for name in ("size", "short_side", "crop_mode", "mean", "std")
        },
    )
    monkeypatch.setitem(PUBLISHED, settings_hash(tmp_path), published)
    return settings, backbone, spec


def bursts_for(spec):
    pictures = np.stack(list(moving_pictures(2 * spec.burst_frames, height=32, width=32)))
    return pictures.reshape(2, spec.burst_frames, 32, 32, 3)


def test_features_equal_those_of_transformers(tiny, device, caplog):
    settings, by_transformers, spec = tiny
    backbone, own_spec = settings.load()
    assert type(backbone.plain_network()).__module__.endswith("hub.networks")
    assert replace(own_spec, interpolation=spec.interpolation) == spec
    wanted = Embedder(replace(by_transformers, tune=None), spec, "cpu")(bursts_for(spec))
    for tune in (None, backbone.tune):
        found = Embedder(replace(backbone, tune=tune), spec, device)(bursts_for(spec))
        np.testing.assert_allclose(found, wanted, atol=4e-3 if device == "cpu" else 4e-2)
    embedder = Embedder(backbone, spec, device)
    np.testing.assert_allclose(embedder.blank_map, embedder(0 * bursts_for(spec))[0], atol=1e-2)
    fast = Embedder(*replace(settings, fast=True).load(), device)(bursts_for(spec))
    assert cosine(fast, wanted) > 0.998 and "plain" not in caplog.text


@pytest.mark.parametrize("tiny", ["siglip"], indirect=True)
def test_what_differs_from_the_published_model_is_left_to_transformers(tiny):
    settings, by_transformers, _ = tiny
    for other in ({"layer": "grid"}, {"size": 48}):
        assert type(replace(settings, **other).load()[0].network) is type(by_transformers.network)
    tensors = load_file(weights := settings.weights / "model.safetensors")
    save_file({k: t for k, t in tensors.items() if not k.endswith("probe")}, weights)
    with pytest.raises(WeightsError, match=r"has no 'vision_model\.head\.probe'"):
        Embedder(*settings.load())
    with (settings.weights / "config.json").open("a") as config:
        config.write(" ")
    with pytest.raises(WeightsError, match="not weights for hf/test/tiny"):
        settings.load()


@pytest.mark.parametrize("name", ["xclip", "siglip2", "vjepa2"])
def test_the_table_says_what_the_published_settings_say(name):
    repository = BACKBONES[name].weights_source.removeprefix("huggingface.co/")
    folder = Path(snapshot_download(repository, allow_patterns=["*config.json"]))
    listed, whole = PUBLISHED[settings_hash(folder)], tf.AutoConfig.from_pretrained(folder)
    config = getattr(whole, "vision_config", whole)
    assert (
        asdict(listed).items()
        >= {
            "kind": whole.model_type,
            "depth": config.num_hidden_layers,
            "heads": config.num_attention_heads,
            "frames": frames_of(config),
        }.items()
    )
    assert vars(listed.backbone(folder, False)).items() >= read_preprocessing(folder, name).items()


def integer_error():
    """The worst error of a token, among which are a huge one and one that is mostly zero."""
    torch.manual_seed(0)
    x, weight, bias = torch.randn(20, 512).relu(), torch.randn(64, 512).sign(), torch.randn(64)
    x[0] *= 1000
    x[1, 2:], x[1, :2] = 0, torch.tensor([100, -0.17])
    wanted = x @ weight.T + bias
    return ((Int8Product(weight, bias)(x) - wanted).norm(dim=1) / wanted.norm(dim=1)).max().item()


def test_integers_neither_drown_small_tokens_nor_saturate_on_avx2():
    assert integer_error() < 0.02
    code = """
import torch
from extract.kernels.integers import Int8Product
x = torch.ones(4, 512).tril(300)
print(Int8Product(torch.ones(32, 512), torch.zeros(32))(x)[0, 0].item())
"""
    on_avx2 = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    total = subprocess.check_output([sys.executable, "-c", code], env=on_avx2)
    assert float(total) == pytest.approx(301, rel=0.01)
