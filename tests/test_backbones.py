from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import timm
import torch
from av import VideoFrame
from PIL import Image
from safetensors.torch import save_file
from torch.nn import functional as F

from extract.backbones import BACKBONES
from extract.backbones.inception import Pool, plain_i3d
from extract.backbones.inception_tuned import _pool_frames, tune
from extract.backbones.video_resnets import hub
from extract.decoding.pictures import PictureMaker
from extract.embedding import Embedder
from extract.settings import FeatureSettings
from stores.clips import Clip
from stores.errors import SettingsError, WeightsError
from tests.support.features import cosine
from tests.support.videos import decode, spec_for


def relative_error(found, wanted):
    found, wanted = np.asarray(found, np.float64), np.asarray(wanted, np.float64)
    return np.abs(found - wanted).max() / np.abs(wanted).max()


def embedder(device="cpu", **settings):
    backbone, spec = FeatureSettings(**settings).load()
    return Embedder(backbone, spec, device)


def tuned(backbone):
    plain = backbone.plain_network()
    return backbone.tune(plain) if backbone.tune else plain


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def test_i3d_equals_the_golden_features(shared, kinetics_weights):
    golden = np.load(shared / "weights/i3d_golden.npz")
    burst = torch.from_numpy(golden["frames"] / np.float32(127.5) - 1)[None].movedim(-1, 1)
    plain = plain_i3d(kinetics_weights)
    assert sum(p.numel() for p in plain.parameters()) == 12_287_264
    for network in (plain, tune(plain)):
        assert relative_error(network(burst)[0, :, 0].movedim(0, -1), golden["mixed_5c"]) < 1e-4
    stored = embedder(weights=kinetics_weights)([golden["frames"]])[0]
    np.testing.assert_allclose(stored, golden["mixed_5c"], rtol=1e-3, atol=1e-3)


@pytest.mark.gpu
def test_half_precision_keeps_the_golden_features(shared, kinetics_weights):
    golden = np.load(shared / "weights/i3d_golden.npz")
    found = embedder("cuda", weights=kinetics_weights)([golden["frames"]])
    assert cosine(found, golden["mixed_5c"]) > 0.9999


@pytest.mark.parametrize("backbone", ["i3d", "timm/vgg16.tv_in1k"])
def test_fast_precision_keeps_the_features_in_any_light(shared, kinetics_weights, backbone):
    weights = kinetics_weights if backbone == "i3d" else None
    exact, fast = (embedder(backbone=backbone, weights=weights, fast=f) for f in (False, True))
    frames = np.load(shared / "weights/i3d_golden.npz")["frames"][: exact.spec.burst_frames]
    for gain, brightest in [(1, 255), (0.3, 255), (2, 244), (2, 252)]:
        bursts = [np.minimum(frames * float(gain), brightest).astype(np.uint8)]
        assert cosine(*(e(bursts).astype(float).mean(axis=(1, 2)) for e in (exact, fast))) > 0.999


@pytest.mark.parametrize(
    ("video", "name"),
    [("v_GGSY1Qvo990.mp4", "clean and jerk"), ("v_ZNVhz7ctTq0.mp4", "walking the dog")],
)
def test_i3d_names_the_kinetics_clips(shared, kinetics_weights, video, name):
    spec = spec_for(segments=2, burst_frames=32, size=224, short_side=224)
    _, pictures = decode([Clip("", shared / "data/kinetics" / video)], spec)
    backbone, _ = FeatureSettings(weights=kinetics_weights).load()
    maps = Embedder(backbone, spec, "cpu")([[pictures[frame] for frame in range(32)]])
    pooled = torch.from_numpy(maps).float().mean(dim=(1, 2))
    classifier = torch.load(kinetics_weights)["logits.conv3d.weight"].flatten(1)
    logits = F.linear(pooled, classifier, torch.load(kinetics_weights)["logits.conv3d.bias"])
    assert (shared / "data/kinetics/labels.txt").read_text().splitlines()[logits.argmax()] == name


@pytest.mark.parametrize(
    ("device", "tolerance"), [("cpu", 1e-4), pytest.param("cuda", 3e-3, marks=pytest.mark.gpu)]
)
@pytest.mark.parametrize(
    "shape", [(8, 64, 64), (8, 90, 90), (8, 118, 230), (1, 33, 33), (9, 75, 50), (16, 100, 100)]
)
def test_the_tuned_i3d_equals_the_plain_one_at_any_size(seeded_weights, shape, device, tolerance):
    plain, bursts = plain_i3d(seeded_weights), torch.randn(2, 3, *shape)
    assert (
        relative_error(tune(plain).to(device)(bursts.to(device)).cpu(), plain(bursts)) < tolerance
    )


@pytest.mark.parametrize(("frames", "side"), [(8, 32), (8, 34), (4, 32), (12, 38), (24, 56)])
def test_the_flat_stem_and_the_gpus_pools_are_right(seeded_weights, frames, side):
    plain, bursts = plain_i3d(seeded_weights), torch.randn(2, 3, frames, side, side)
    stem = tune(plain)[0]
    flat = (stem.whole if frames == 8 else stem.sliding)(bursts)
    assert relative_error(flat, plain[:2](bursts)) < 1e-5
    for kernel, stride in [(3, 2), (3, 1), (2, 2)]:
        wanted = Pool((1, kernel, kernel), (1, stride, stride))(flat)
        assert torch.equal(_pool_frames(flat, kernel, stride), wanted)


def test_the_inflated_resnet_sees_a_still_video_as_timm_sees_the_image():
    backbone, _ = FeatureSettings(backbone="i3d-r50-imagenet").load()
    image = torch.randn(1, 3, 64, 64)
    # Long enough that the middle is out of reach of the zeros padded at both ends.
    middle = tuned(backbone).stages(image[:, :, None].expand(-1, -1, 48, -1, -1))[:, :, 12]
    reference = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    assert relative_error(middle, reference.forward_features(image)) < 1e-4


def test_vgg_gives_timms_features_with_timms_preprocessing():
    ours = embedder(backbone="timm/vgg16.tv_in1k")
    reference = timm.create_model("vgg16.tv_in1k", pretrained=True).eval()
    config = timm.data.resolve_model_data_config(reference)
    assert (ours.spec.short_side, ours.spec.size) == (224 / config["crop_pct"], 224)
    assert (ours.spec.segments, ours.map_shape) == (15, (7, 7, 512))
    pixels = np.random.default_rng(0).integers(0, 256, (1, 224, 224, 3), dtype=np.uint8)
    x = torch.from_numpy((pixels / 255 - config["mean"]) / config["std"]).float().movedim(-1, 1)
    assert relative_error(ours([pixels]), reference.forward_features(x).movedim(1, -1)) < 1e-3


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
@pytest.mark.parametrize("shape", [(90, 160), (160, 90)])
def test_pictures_are_framed_as_timm_frames_them(tmp_path, monkeypatch, crop_mode, shape):
    save_seeded("test_resnet", tmp_path)
    config = replace(
        timm.models.get_pretrained_cfg("test_resnet"), crop_mode=crop_mode, crop_pct=0.8
    )
    monkeypatch.setattr(timm.models, "get_pretrained_cfg", lambda name: config)
    _, spec = FeatureSettings(backbone="timm/test_resnet", weights=tmp_path).load()
    coarse = np.random.default_rng(0).integers(0, 256, (4, 4, 3), dtype=np.uint8)
    image = Image.fromarray(coarse).resize(shape, Image.BILINEAR)
    transform = timm.data.create_transform(
        spec.size, crop_pct=0.8, crop_mode=crop_mode, mean=spec.mean, normalize=False
    )
    found = PictureMaker(spec)(VideoFrame.from_image(image), 1)
    assert np.abs(found - transform(image).movedim(0, -1).numpy().astype(float)).mean() < 2
    made_before = replace(spec, crop_mode="center")
    assert FeatureSettings(weights=tmp_path).completed_by(made_before).load()[1] == made_before


@pytest.mark.parametrize("name", ["qwen3_vit_88m_enc", "gemma4_vit_167m_enc"])
def test_the_encoders_of_language_models_give_a_grid(tmp_path, monkeypatch, name):
    if not timm.is_model(name):
        pytest.skip(f"timm {timm.__version__} has no {name}")
    monkeypatch.setattr(timm, "create_model", partial(timm.create_model, depth=1))
    reference = save_seeded(name, tmp_path)
    ours = embedder(backbone=f"timm/{name}", weights=tmp_path, size=96)
    pixels = np.random.default_rng(0).integers(0, 256, (1, 96, 96, 3), dtype=np.uint8)
    x = torch.from_numpy((pixels / 255 - ours.spec.mean) / ours.spec.std).float().movedim(-1, 1)
    wanted = reference.forward_features(x)
    assert relative_error(ours([pixels]).reshape(wanted.shape), wanted) < 1e-3


def save_seeded(name, folder):
    torch.manual_seed(0)
    model = timm.create_model(name)
    model(torch.randn(2, *model.pretrained_cfg["input_size"]))  # gives the norms statistics
    save_file(
        {k: v.contiguous() for k, v in model.state_dict().items()}, folder / "model.safetensors"
    )
    return model.eval()


def test_the_papers_vgg_and_the_authors_larger_maps(tmp_path):
    reference = save_seeded("vgg16_bn", tmp_path)
    backbone, _ = FeatureSettings(backbone="vgg16_bn", weights=tmp_path).load()
    x = torch.randn(1, 3, 64, 64)
    assert relative_error(tuned(backbone)(x[:, :, None]), reference.forward_features(x)) < 1e-4
    larger = embedder(backbone="vgg16_bn", weights=tmp_path, size=448, layer="relu5_2", squash=True)
    assert (larger.map_shape, larger.spec.short_side) == ((28, 28, 512), None)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("resnet18", (7, 7, 512)),
        ("tf_efficientnet_b0", (7, 7, 1280)),
        ("convnext_atto", (7, 7, 320)),
        ("deit_tiny_distilled_patch16_224", (14, 14, 192)),
        ("swin_tiny_patch4_window7_224", (7, 7, 768)),
        ("levit_128s", (4, 4, 384)),
    ],
)
def test_other_timm_families_give_a_grid(tmp_path, name, shape):
    reference = save_seeded(name, tmp_path)
    backbone, _ = FeatureSettings(backbone=f"timm/{name}", weights=tmp_path).load()
    x = torch.randn(1, 3, 224, 224)
    found = tuned(backbone)(x[:, :, None])[0].movedim(0, -1)
    wanted = reference.forward_intermediates(x, norm=True, indices=1)[1][0][0].movedim(0, -1)
    assert found.shape == shape
    if name != "tf_efficientnet_b0":  # whose last stage is followed by one more convolution
        assert relative_error(found, wanted) < 1e-4


@pytest.mark.parametrize(
    ("name", "lacking"),
    [
        ("dla46_c", "base_layer.0.weight"),
        ("dla46_c", "level0.1.running_var"),
        ("convnextv2_atto.fcmae", "stem.1.bias"),
    ],
)
def test_a_family_that_timm_loads_leniently_still_needs_every_tensor(tmp_path, name, lacking):
    state = timm.create_model(name).state_dict()
    state = {key: tensor for key, tensor in state.items() if not key.startswith("head.norm")}
    settings = FeatureSettings(backbone=f"timm/{name}", weights=tmp_path)
    save_file(state, tmp_path / "model.safetensors")
    settings.load()
    del state[lacking]
    save_file(state, tmp_path / "model.safetensors")
    with pytest.raises(WeightsError, match=f"not weights for {name}: it has no '{lacking}'"):
        settings.load()


@pytest.mark.parametrize("name", ["test_vit", "test_resnet"])
def test_the_pooled_layer_is_what_timm_gives_a_classifier(tmp_path, name):
    reference = save_seeded(name, tmp_path)
    reference.reset_classifier(0)
    ours = embedder(backbone=f"timm/{name}", weights=tmp_path, layer="pooled")
    pixels = np.random.default_rng(0).integers(0, 256, (1, 160, 160, 3), dtype=np.uint8)
    x = torch.from_numpy((pixels / 255 - ours.spec.mean) / ours.spec.std).float().movedim(-1, 1)
    assert ours.map_shape[:2] == (1, 1)
    assert relative_error(ours([pixels])[:, 0, 0], reference(x)) < 1e-3


def test_a_family_without_one_last_map_is_a_wrong_call(tmp_path):
    save_seeded("crossvit_tiny_240", tmp_path)
    with pytest.raises(SettingsError, match="several maps"):
        embedder(backbone="timm/crossvit_tiny_240", weights=tmp_path)


@pytest.mark.parametrize("name", ["i3d_r50", "slow_r50", "x3d_s", "x3d_m"])
def test_pytorchvideos_checkpoints_load_and_give_its_features(tmp_path, name):
    reference = getattr(hub, name)()
    frames = {"x3d_s": 13, "x3d_m": 16}.get(name, 8)
    stages, x = torch.nn.Sequential(*reference.blocks[:-1]), torch.randn(2, 3, frames, 64, 64)
    for norm in (m for m in stages.modules() if isinstance(m, torch.nn.BatchNorm3d)):
        norm.weight.fill_(0.5)  # some start at zero, which would hide their branch
    stages(x)
    torch.save({"model_state": reference.state_dict()}, tmp_path / "model.pyth")
    backbone, spec = FeatureSettings(backbone=name, weights=tmp_path / "model.pyth").load()
    assert relative_error(tuned(backbone)(x), stages.eval()(x).mean(dim=2)) < 1e-4
    shape = (spec.segments, *Embedder(backbone, spec, "cpu").map_shape)
    assert (spec.burst_frames, "x".join(map(str, shape))) == (frames, BACKBONES[name].shape)


def test_resnet152_sees_64_frames(tmp_path):
    save_seeded("resnet152", tmp_path)
    found = embedder(backbone="resnet152", weights=tmp_path)
    assert (found.spec.segments, found.spec.burst_frames, found.map_shape) == (64, 1, (7, 7, 2048))


def test_dinov2s_tokens_are_a_grid_at_any_size():
    assert embedder(backbone="timm/vit_small_patch14_dinov2.lvd142m", size=112).map_shape == (
        8,
        8,
        384,
    )


def test_a_burst_too_short_for_the_network_is_a_wrong_call(caplog):
    with pytest.raises(SettingsError, match="cannot run on 1x64x64"):
        embedder(backbone="i3d-r50-imagenet", burst=1, size=64)
    assert "plain" not in caplog.text


class Payload:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return open, (str(self.marker), "w")


@pytest.mark.parametrize("backbone", ["i3d", "i3d-r50-imagenet", "timm/resnet18"])
def test_unusable_weights_are_named_and_never_run(tmp_path, backbone):
    torch.save({"other": torch.zeros(3)}, tmp_path / "other.pt")
    torch.save(Payload(tmp_path / "ran"), tmp_path / "code.pt")
    (tmp_path / "page.pt").write_text("<html>Not found</html>")
    for name in ("other.pt", "code.pt", "page.pt", "absent.pt"):
        with pytest.raises(WeightsError, match=name):
            FeatureSettings(backbone=backbone, weights=tmp_path / name).load()[0].plain_network()
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["i3b", "timm/no_such_net", "timm/resnet18.no_such_tag"])
def test_an_unknown_backbone_is_refused(name):
    with pytest.raises(SettingsError, match=name.removeprefix("timm/")):
        FeatureSettings(backbone=name).load()
