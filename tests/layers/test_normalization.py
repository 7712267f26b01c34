"""Memory orders, running statistics and accuracy of the normalisation layers."""

import numpy as np
import pytest
from catalogue.normalization import normalized
from probes import channels_last
from support import assert_close, tolerance_of

from pylayers import nn


@pytest.mark.parametrize("shape", [(3, 1, 40, 40), (7, 20, 9, 11), (5, 64, 16, 17), (2, 255, 5, 7), (70, 515, 1, 2)])
def test_batch_normalization_in_both_memory_orders(shape, dtype, rng):
    x, dy = (rng.standard_normal((2, *shape)) * 3 + 100).astype(dtype)
    dy -= 100
    layer, wide, axes = nn.SpatialBatchNormalization(shape[1]), x.astype(float), (0, 2, 3)
    deviation = np.sqrt(wide.var(axes, keepdims=True) + layer.eps)
    z = (wide - wide.mean(axes, keepdims=True)) / deviation
    centred = dy - dy.mean(axes, float, keepdims=True) - z * (z * dy).mean(axes, keepdims=True)
    for arrange in np.copy, channels_last:
        layer.reset().zeroGradParameters()
        got = [layer.forward(arrange(x)), layer.backward(arrange(x), arrange(dy), 2), layer.gradWeight, layer.gradBias]
        want = [normalized(layer, wide), centred * layer.weight[:, None, None] / deviation]
        assert_close(got, [*want, 2 * (z * dy).sum(axes), 2 * dy.sum(axes, float)], tolerance_of(dtype) / 5)
        running = [0.1 * wide.mean(axes), 0.9 + 0.1 * wide.var(axes, ddof=1)]
        assert_close([layer.running_mean, layer.running_var], running, tolerance_of(dtype) / 5)


def test_batch_normalization_does_not_cancel():
    y = nn.BatchNormalization(1, affine=False).forward([[10000], [10001], [10002]])
    np.testing.assert_allclose(y.ravel(), [-1.224736, 0, 1.224736], atol=1e-6)
    constant = np.full((9, 3, 37, 41), 1234.567, np.float32)
    for x in constant, channels_last(constant):
        assert not nn.SpatialBatchNormalization(3).forward(x).any()


def test_batch_normalization_survives_an_outlier_in_first_place(rng):
    x = rng.standard_normal((40, 2, 64, 64)).astype(np.float32)
    x[0, :, 0, 0] = 1e4
    for given in x, channels_last(x):
        layer = nn.SpatialBatchNormalization(2, momentum=1)
        layer.forward(given)
        np.testing.assert_allclose(layer.running_var, x.astype(float).var((0, 2, 3), ddof=1), 5e-5)


def test_frozen_batch_normalization_uses_and_keeps_its_running_statistics(rng):
    layer, x = nn.SpatialBatchNormalization(3), rng.standard_normal((1, 3, 4, 5))
    assert abs(layer.forward(x).mean((0, 2, 3))).max() < 1e-6  # one image has statistics of its own
    twin = layer.clone().evaluate()
    assert_close([layer.freeze().forward(x), layer.backward(x, x)], [twin.forward(x), twin.backward(x, x)], 0)
    assert_close(layer.running_mean, twin.running_mean, 0)


def test_batch_normalization_overwrites_only_a_donated_gradient(rng):
    x, dy = channels_last(rng.standard_normal((4, 5, 6, 7), np.float32)), rng.standard_normal((4, 5, 6, 7), np.float32)
    first, last, given = nn.SpatialBatchNormalization(5), nn.SpatialBatchNormalization(5), channels_last(dy)
    model = nn.Sequential(first, last)
    model.forward(x)
    assert_close(model.backward(x, given), first.backward(x, last.backward(first.output, dy)), 0)
    assert_close(given, dy, 0)


@pytest.mark.parametrize("norm", [lambda: nn.LayerNormalization(33), lambda: nn.GroupNorm(1, 33, 1e-10)])
def test_norms_do_not_cancel(norm):
    x = np.tile(np.float32([10000, 10001, 10002]), (2, 11))
    assert_close(norm().forward(x), (x - 10001) * 1.5**0.5, 1e-6)
    assert not norm().forward(np.full((2, 33), 1234.567, np.float32)).any()
