import copy
import itertools
import subprocess
import sys

import pytest
import torch
from torch.nn import functional as F

from heads.convolutions import _along_height, _in_blocks, depthwise, matrix_products, pointwise
from heads.layers import pool_space
from heads.tasks.single_label import SingleLabel
from heads.videograph import factorised
from heads.videograph.model import VideoGraph, VideoGraphSettings
from stores.classes import ClassList
from tests.support.literal import literal_videograph

TASK = SingleLabel({"label": ["a", "b", "c"]}, ClassList())


def perturbed_head(segments, features=6, **settings):
    torch.manual_seed(0)
    settings = VideoGraphSettings(**{"hidden": 5, "dropout": 0} | settings)
    head = VideoGraph(settings, TASK, (segments, 7, 7, features))
    for norm in (layer.norm for layer in [head.first_layer, *head.later_layers]):
        # Negative scales too: they turn a window's minimum into its maximum.
        torch.nn.init.normal_(norm.weight)
        torch.nn.init.normal_(norm.bias)
    return head


@pytest.mark.parametrize("tile", [1 << 21, 500])
@pytest.mark.parametrize(
    ("segments", "settings"),
    [
        (64, {"nodes": 128}),
        (20, {"nodes": 13, "grid": 7, "channels": 4}),
        (10, {"nodes": 9, "grid": 2, "normalise_attention": False}),
        (5, {"nodes": 4, "layers": 3}),
        (2, {"nodes": 2}),
        (1, {"nodes": 7}),
    ],
)
def test_the_factorised_head_equals_the_papers_equations(
    monkeypatch, device, tile, segments, settings
):
    monkeypatch.setitem(factorised.TILE_ELEMENTS, device, tile)
    ours = perturbed_head(segments, **settings).double().to(device)
    literal = copy.deepcopy(ours)
    grid = settings.get("grid", 1)
    labels = torch.tensor([0, 1, 2, 1], device=device)
    for training in (True, True, False):
        x = torch.rand(4, segments, grid, grid, 6, dtype=torch.float64, device=device)
        x, x_literal = x.clone().requires_grad_(), x.requires_grad_()
        found = ours.train(training)(x)["label"]
        wanted = literal_videograph(literal.train(training), x_literal)["label"]
        for logits in (found, wanted):
            F.cross_entropy(logits, labels).backward()
        torch.testing.assert_close(
            (found, x.grad, {n: p.grad for n, p in ours.named_parameters()}, ours.state_dict()),
            (
                wanted,
                x_literal.grad,
                {n: p.grad for n, p in literal.named_parameters()},
                literal.state_dict(),
            ),
            rtol=1e-9,
            atol=1e-9,
        )


@pytest.mark.gpu
def test_half_precision_training_follows_full_precision():
    head = perturbed_head(64, 256, grid=2, hidden=64).cuda()
    x = 5 * torch.rand(8, 64, 2, 2, 256, device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        half = head.activations(x)
    assert F.cosine_similarity(half.float().flatten(), head.activations(x).flatten(), 0) > 0.999


def test_one_video_of_the_papers_size_trains_in_under_two_and_a_half_gigabytes():
    program = """
import torch
from pathlib import Path
from heads.videograph.model import VideoGraph, VideoGraphSettings
from tests.test_videograph import TASK
head = VideoGraph(VideoGraphSettings(grid=7), TASK, (64, 7, 7, 1024))
head.classifier.eval()  # its batch norm cannot train on one video
head(torch.rand(1, 64, 7, 7, 1024))["label"].sum().backward()
assert head.first_layer.timewise.grad.any()
print(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""
    assert int(subprocess.check_output([sys.executable, "-c", program])) * 1024 < 2.5e9


@pytest.mark.parametrize(("axis", "taps", "dilation"), [(1, 7, 1), (2, 7, 1), (1, 3, 3)])
def test_depthwise_gradients_match_finite_differences(axis, taps, dilation):
    x = torch.randn(2, 5, 2, 3, dtype=torch.float64, requires_grad=True)
    kernel = torch.randn(3, taps, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x, k: depthwise(x, k, axis, dilation), (x, kernel))


@pytest.mark.parametrize(("channels", "taps", "dilation"), [(128, 7, 1), (80, 3, 2), (67, 3, 1)])
def test_the_gpus_diagonal_blocks_are_the_same_convolution(channels, taps, dilation):
    x, kernel = torch.randn(2, 9, 4, channels), torch.randn(channels, taps)
    torch.testing.assert_close(
        _along_height(x, _in_blocks(kernel), dilation), depthwise(x, kernel, 1, dilation)
    )


@pytest.mark.parametrize("sizes", [(5, 7, 3), (1, 8, 40), (33, 1, 1)])
def test_matrix_products_are_torchs_in_any_layout(sizes):
    a, b = torch.randn(2, 3, *sizes[:2]), torch.randn(2, 3, *sizes[1:])
    for x, y in itertools.product(*((t, t.mT.contiguous().mT) for t in (a, b))):
        torch.testing.assert_close(matrix_products(x, y), a @ b)


def test_float32_gradients_follow_float64s():
    single = perturbed_head(20, nodes=13, channels=4).eval()
    double, x = copy.deepcopy(single).double(), torch.rand(4, 20, 1, 1, 6)
    single(x)["label"].sum().backward()
    literal_videograph(double, x.double())["label"].sum().backward()
    for found, wanted in zip(single.parameters(), double.parameters(), strict=True):
        torch.testing.assert_close(found.grad, wanted.grad.float(), rtol=1e-3, atol=1e-5)


def test_pointwise_is_a_linear_layer():
    x, weight, bias = torch.randn(3, 4, 5, 6), torch.randn(7, 6), torch.randn(7)
    torch.testing.assert_close(pointwise(x, weight, bias), F.linear(x, weight, bias))


@pytest.mark.parametrize("grid", [1, 2, 7])
def test_space_is_max_pooled(grid):
    features = torch.rand(3, 7, 7, 4).half()
    wanted = F.adaptive_max_pool2d(features.movedim(-1, 1).float(), grid).movedim(1, -1)
    assert torch.equal(pool_space(features, grid).float(), wanted)


@pytest.mark.parametrize("changed", ["node_layer.bias", "timewise", "nodewise", "channelwise", ""])
def test_inference_follows_every_change_of_the_weights(changed):
    head = VideoGraph(VideoGraphSettings(nodes=9), TASK, (9, 1, 1, 8)).eval()
    x = torch.randn(2, 9, 1, 1, 8)
    for _ in range(2):
        with torch.inference_mode():
            found = [head.classify(x)["label"] for _ in range(2)]
        torch.testing.assert_close(found, [head.classify(x)["label"]] * 2, rtol=0, atol=1e-7)
        if changed:
            next(p for n, p in head.named_parameters() if n.endswith(changed)).data.normal_()
        else:
            head, x = head.double(), x.double()
