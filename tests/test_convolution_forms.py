"""The cheaper forms of a convolution, against torch's own in float64."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn

from extract.backbones.inception import Pool
from extract.backbones.inception_tuned import _Conv
from extract.embedding import has_bfloat16
from extract.kernels.fusing import PooledConv, fuse
from extract.kernels.integers import Int8, as_comparable_ints
from extract.kernels.winograd import Winograd

needs_bfloat16 = pytest.mark.skipif(
    not has_bfloat16(), reason="--fast keeps float32 on this processor"
)


def conv_of(kernel, stride=1, padding=1, relu=True, channels=(64, 32)):
    torch.manual_seed(0)
    weight, bias = torch.randn(*channels, *kernel), torch.randn(channels[0])
    return _Conv(weight, bias, (stride,) * len(kernel), (padding,) * len(kernel), relu=relu)


def error(found, conv, x):
    convolve = torch.conv2d if x.ndim == 4 else torch.conv3d
    wanted = convolve(
        x.double(), conv.weight.double(), conv.bias.double(), conv.stride, conv.padding
    )
    wanted = wanted.relu() if conv.relu else wanted
    assert found.shape == wanted.shape
    return (found - wanted).abs().max() / wanted.abs().max()


@given(
    kernel=st.sampled_from([(3, 3), (4, 4), (1, 3, 3), (3, 3, 3)]),
    padding=st.integers(0, 2),
    relu=st.booleans(),
    batch=st.integers(1, 2),
    channels=st.tuples(st.integers(32, 70), st.integers(32, 70)),
    shape=st.tuples(st.integers(3, 4), st.integers(14, 70), st.integers(14, 33)),
)
@example((3, 3, 3), 1, True, 1, (33, 70), (1, 70, 33))
@example((3, 3, 3), 4, False, 2, (65, 33), (2, 15, 14))
def test_winograd_is_the_convolution_at_any_size(kernel, padding, relu, batch, channels, shape):
    conv = conv_of(kernel, 1, padding, relu, channels)
    x = torch.randn(batch, channels[1], *shape[-len(kernel) :])
    assert Winograd.is_faster(conv, x)
    assert error(conv(x), conv, x) < 2e-5


def test_the_wrong_number_of_channels_is_an_error():
    with pytest.raises(RuntimeError):
        conv_of((3, 3))(torch.randn(1, 3, 28, 28))


@pytest.mark.parametrize("zeros", [np.s_[:, :9], np.s_[:, 20:], np.s_[32:], np.s_[:, :, 0]])
def test_winograd_passes_over_weights_that_are_zero(zeros):
    conv, x = conv_of((3, 3, 3)), torch.randn(1, 32, 3, 14, 14)
    conv.weight[zeros] = 0
    assert error(conv(x), conv, x) < 2e-5


@given(window=st.integers(2, 3), height=st.integers(14, 70), width=st.integers(14, 33))
@example(3, 30, 28)
@example(2, 14, 18)
def test_pooling_as_it_goes_is_pooling_afterwards(window, height, width):
    conv, x = conv_of((3, 3, 3), channels=(40, 32)), torch.randn(2, 32, 2, height, width)
    pool = Pool((1, window, window), (1, 2, 2))
    assert torch.equal(PooledConv(conv, pool, window)(x), pool(conv(x)))


@pytest.mark.parametrize(
    "after",
    [
        [nn.ReLU(), nn.MaxPool2d(2)],
        [nn.ReLU(), nn.MaxPool2d(2, ceil_mode=True), nn.MaxPool2d(2)],
        [nn.ReLU(), nn.MaxPool2d(2, padding=1)],
        [nn.ReLU(), nn.MaxPool2d(2, stride=1)],
        [nn.MaxPool2d(2)],
    ],
)
@pytest.mark.parametrize("side", [14, 15])
def test_fusing_keeps_any_pool(after, side):
    plain, x = nn.Sequential(nn.Conv2d(32, 32, 3, padding=1), *after), torch.randn(1, 32, 14, side)
    torch.testing.assert_close(fuse(plain)(x), plain(x))


@pytest.mark.parametrize("window", [1, 2])
def test_winograd_does_not_hide_an_overflow(window):
    conv, x = conv_of((3, 3)), torch.randn(1, 32, 14, 14)
    x[0, 0, 5, 5] = torch.nan
    assert Winograd(conv, x)(x, window)[0, :, 5 // window, 5 // window].isnan().all()


def test_winograd_runs_on_a_plain_processor_and_with_nowhere_to_keep_its_code(tmp_path):
    program = """
from tests.test_convolution_forms import conv_of, error, torch
conv, x = conv_of((4, 4), channels=(40, 33)), torch.randn(1, 33, 28, 28)
assert error(conv(x), conv, x) < 2e-5
from extract.kernels.tiles import LANES
assert LANES == 16
"""
    (tmp_path / "file").touch()
    nowhere = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": str(tmp_path / "file/folder"),
    }
    subprocess.run([sys.executable, "-c", program], env=os.environ | nowhere, check=True)


@needs_bfloat16
@pytest.mark.parametrize("relu", [True, False])
@pytest.mark.parametrize(
    "values", [torch.rand, torch.randn, torch.zeros, lambda *s: -torch.rand(*s)]
)
@pytest.mark.parametrize(("kernel", "stride"), [((3, 3), 1), ((3, 3, 3), 1), ((7, 7, 7), 2)])
def test_integers_are_near_the_convolution(kernel, stride, values, relu):
    conv = conv_of(kernel, stride, 1, relu, channels=(128, 8)).bfloat16()
    x = values(2, 8, *(9, 12, 11)[-len(kernel) :]).bfloat16()
    assert Int8.is_faster(conv, x)
    assert error(conv(x), conv, x) < 0.03


@needs_bfloat16
@given(st.integers(-1000, 0), st.integers(0, 1000))
@example(-849, 431)
def test_integers_hold_any_range_to_half_a_step(least, most):
    x = torch.linspace(least / 100, most / 100, 32 * 81).view(1, 32, 9, 9).bfloat16()
    identity = torch.nn.init.dirac_(torch.empty(128, 32, 3, 3))
    conv = _Conv(identity, None, (1, 1), (1, 1), relu=False).bfloat16()
    assert Int8.is_faster(conv, x)
    half_a_step = (x.max().item() - x.min().item()) / 500
    torch.testing.assert_close(conv(x)[:, :32], x, rtol=2**-7, atol=half_a_step)


@needs_bfloat16
def test_a_burst_in_integers_does_not_depend_on_its_batch():
    conv, x = conv_of((3, 3, 3)).bfloat16(), torch.rand(2, 32, 4, 9, 9).bfloat16()
    x[1] *= 1000
    assert torch.equal(conv(x)[:1], conv(x[:1]))


@needs_bfloat16
def test_integers_do_not_hide_an_overflow():
    conv, x = conv_of((3, 3, 3), relu=False).bfloat16(), torch.rand(1, 32, 4, 9, 9).bfloat16()
    x[0, 0, 0, 0, 0] = torch.inf
    assert not conv(x).isfinite().all()


def test_bits_give_the_maximum_with_anything_not_negative():
    a, b = torch.randn(2, 1000).bfloat16()
    found = torch.maximum(as_comparable_ints(a), as_comparable_ints(b.relu())).view(torch.bfloat16)
    assert torch.equal(found, torch.maximum(a, b.relu()))
