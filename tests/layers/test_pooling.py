"""Pooling over random geometry, and at its edges."""

import numpy as np
import pytest
from catalogue.pooling import largest, pooled
from probes import assert_transposed, channels_last, draw
from support import assert_close, tolerance_of

from pylayers import nn


def random_pooling(rng):
    kernel, steps, dilation = draw(rng, 1, 4, 3), draw(rng, 1, 4, 3), draw(rng, 1, 2, 3)
    pads = [int(rng.integers(size // 2 + 1)) for size in kernel]
    flat = *kernel[1:], *steps[1:], *pads[1:]
    layer = [
        nn.SpatialMaxPooling(*flat),
        nn.SpatialDilatedMaxPooling(*flat, *dilation[1:]),
        nn.SpatialAveragePooling(*flat),
        nn.SpatialAveragePooling(*flat).setCountExcludePad(),
        nn.VolumetricDilatedMaxPooling(*kernel, *steps, *pads, *dilation),
        nn.VolumetricAveragePooling(*kernel, *steps, *pads),
    ][rng.integers(6)]
    return layer.ceil() if rng.integers(2) else layer


def test_pooling_of_random_geometry(dtype, rng):
    for _ in range(120):
        layer = random_pooling(rng)
        sizes = draw(rng, 7, 10, 3 if "Volumetric" in repr(layer) else 2)
        x = rng.standard_normal((2, rng.choice([1, 3, 8, 19]), *sizes)).astype(dtype)
        assert_close(layer.forward(x), pooled(layer, x), tolerance_of(dtype))
        assert_transposed(layer, x, rng)


@pytest.mark.parametrize("planes", [1, 17])
@pytest.mark.parametrize(
    ("row", "maximum", "gradient"),
    [
        ([1, np.nan], np.nan, [0, 1]),
        ([np.nan, 1], np.nan, [1, 0]),
        ([-np.inf] * 2, -np.inf, [1, 0]),
        ([3, 3], 3, [1, 0]),
    ],
)
def test_winners(planes, row, maximum, gradient, dtype):
    x, layer = np.tile(np.array(row, dtype), (planes, 1, 1)), nn.SpatialMaxPooling(2, 1)
    y = layer.forward(x)
    np.testing.assert_array_equal(y, maximum)
    np.testing.assert_array_equal(layer.indices, np.argmax(gradient) + 1)
    np.testing.assert_array_equal(layer.backward(x, np.ones_like(y)), np.tile(gradient, (planes, 1, 1)))


def test_overhanging_windows():
    x = np.arange(1.0, 6).reshape(1, 1, 5)
    assert nn.SpatialAveragePooling(2, 1, 2).ceil().forward(x).ravel().tolist() == [1.5, 3.5, 5]
    assert nn.SpatialMaxPooling(1, 1, 3).ceil().forward(x).ravel().tolist() == [1, 4]  # none starts outside
    assert nn.SpatialMaxPooling(2, 1, 1, 1, -1, -1).forward(x).ravel().tolist() == [2, 3, 4, 5, 5]
    layer = nn.SpatialAveragePooling(2, 1, 2).ceil()
    layer.divide = False
    assert layer.forward(x).ravel().tolist() == [3, 7, 5]


def test_a_global_average_is_accurate():
    x = np.full((1, 2, 1500, 1500), 0.1, np.float32)
    for given in x, channels_last(x):
        np.testing.assert_allclose(nn.SpatialAdaptiveAveragePooling(1, 1).forward(given), 0.1, 2e-6)


def test_k_max_pooling_with_ties(dtype, rng):
    for frames in range(1, 30):
        layer, x = nn.TemporalDynamicKMaxPooling(1, rng.random()), rng.integers(-2, 3, (2, frames, 5)).astype(dtype)
        x[0, 0] = -np.inf
        assert_close(layer.forward(x), largest(layer, x), 0)


def test_fractional_windows_are_random_until_fixed(rng):
    layer, x = nn.SpatialFractionalMaxPooling(2, 2, ratioW=0.6, ratioH=0.7), rng.standard_normal((20, 30, 10, 10))
    assert layer.forward(x).shape == (20, 30, 7, 6)
    samples = np.sort(layer.randomSamples, None)
    assert abs(samples - np.linspace(0, 1, samples.size)).max() < 0.06
    assert (layer.forward(x) != layer.forward(x)).any()
    assert_close(layer.fixPoolingRegions().forward(x), layer.forward(x), 0)
    layer.randomSamples = layer.randomSamples + 1
    with pytest.raises(ValueError, match="between 0 and 1"):
        layer.forward(x)


def test_unpooling_follows_its_own_pooling_through_a_clone(rng):
    pooling = nn.SpatialMaxPooling(2, 2)
    model, x = nn.Sequential(pooling, nn.SpatialMaxUnpooling(pooling)).clone(), rng.random((3, 5, 7))
    y = model.forward(x)
    assert np.count_nonzero(y) == 3 * 2 * 3
    assert (y[y > 0] == x[y > 0]).all()
    with pytest.raises(ValueError, match="needs a forward"):
        nn.SpatialMaxUnpooling(pooling).forward(x)


@pytest.mark.parametrize(
    "layer",
    [nn.SpatialLPPooling(2, 2, 2, 2), nn.FeatureLPPooling(2, 1, 3), nn.SpatialDivisiveNormalization(2)],
    ids=repr,
)
def test_zeros_have_a_finite_gradient(layer):
    x = np.zeros((2, 4, 4))
    assert np.isfinite(layer.backward(x, np.ones_like(layer.forward(x)))).all()


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: nn.SpatialMaxPooling(0, 2), "kW of at least 1"),
        (lambda: nn.SpatialMaxPooling(3, 3, 1, 1, 2, 2), "at most half"),
        (lambda: nn.SpatialMaxPooling(5, 4).forward(np.ones((1, 3, 9))), "4x5 window .* got 3x9"),
        (lambda: nn.SpatialMaxUnpooling(nn.SpatialMaxPooling(3, 3, 2, 2)), "steps equal"),
        (lambda: nn.SpatialFractionalMaxPooling(2, 2, 4, 0.5), "or ratios"),
        (lambda: nn.SpatialReflectionPadding(3).forward(np.ones((1, 3, 9))), "padding of 3, got 3"),
        (lambda: nn.UpSampling(2, "cubic"), "mode"),
        (lambda: nn.UpSampling({"oheight": 4, "owidth": 4}), "a scale"),
        (lambda: nn.SpatialUpSamplingBilinear({"oheight": 4}), "either"),
        (lambda: nn.SpatialSubtractiveNormalization(1, np.ones((3, 4))), "odd"),
    ],
)
def test_impossible_geometry_is_refused(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()


@pytest.mark.parametrize("name", ["kW", "dW", "padW", "dilationW"])
@pytest.mark.parametrize("value", [-5, 2.5, 2**62, None])
def test_assigned_geometry_is_checked(name, value):
    layer = nn.SpatialDilatedMaxPooling(2, 2)
    setattr(layer, name, value)
    with pytest.raises((ValueError, TypeError)):
        layer.forward(np.ones((1, 4, 4)))
