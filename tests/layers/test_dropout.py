"""The statistics of the random layers. Bounds are about five standard errors."""

import math

import numpy as np
import pytest

import pylayers
from pylayers import nn

COUNT = 200_001


@pytest.fixture(autouse=True)
def seeded():
    pylayers.manual_seed(5)


def assert_distributed(values, distribution):
    """Kolmogorov and Smirnov's test, and no correlation at the distances that the generator's blocks have."""
    values = values.astype(np.float64)
    quantiles = np.vectorize(distribution)(np.sort(values)[::50])
    assert np.abs(quantiles - np.arange(0, len(values), 50) / len(values)).max() < 2.5 / math.sqrt(len(values))
    for lag in 1, 2048, 4096:
        for powers in values, (values - values.mean()) ** 2:
            assert abs(np.corrcoef(powers[lag:], powers[:-lag])[0, 1]) < 5 / math.sqrt(len(values))


def normal(mean, deviation):
    return lambda x: math.erfc((mean - x) / deviation / math.sqrt(2)) / 2


@pytest.mark.parametrize(
    ("layer", "distribution"),
    [
        (nn.WhiteNoise(0.5, 2), normal(-1.5, 2)),
        (nn.GaussianNoise(0.3), normal(-2, 0.3)),
        (nn.GaussianDropout(0.2), normal(-2, 1)),
        (nn.RReLU(0.25, 0.75), lambda x: x + 1.5),
    ],
    ids=lambda value: type(value).__name__,
)
def test_distribution(layer, distribution, dtype):
    x = np.full(COUNT, -2, dtype)
    y = layer.forward(x)
    assert_distributed(y, distribution)
    assert (layer.forward(x) != y).mean() > 0.99


def test_normal_noise_has_tails():
    assert 300 < (abs(nn.GaussianNoise(1).forward(np.zeros(1_000_000, np.float32))) > 3.5).sum() < 600  # 465


def test_sampler_is_random_in_evaluation_too():
    y = nn.GaussianSampler().evaluate().forward([np.full(COUNT, 3.0), np.full(COUNT, math.log(4))])
    assert_distributed(y, normal(3, 2))


@pytest.mark.parametrize(
    ("layer", "shape", "places", "kept"),
    [
        (nn.Dropout(0.3), (100, 200), (), 1 / 0.7),
        (nn.Dropout(0.3, stochasticInference=True).evaluate(), (100, 200), (), 1 / 0.7),
        (nn.SpatialDropout(0.3), (100, 200, 2, 3), (2, 3), 1),
        (nn.SpatialDropout(0.3, True).evaluate(), (20000, 2, 3), (1, 2), 1),
        (nn.VolumetricDropout(0.3), (100, 200, 2, 2, 2), (2, 3, 4), 1),
        (nn.SpatialDropout1D(0.3), (100, 3, 200), (1,), 1),
        (nn.SpatialDropout2D(0.3, "NHWC"), (100, 2, 3, 200), (1, 2), 1),
        (nn.SpatialDropout3D(0.3, "NHWC"), (2, 2, 2, 20000), (0, 1, 2), 1),
    ],
)
def test_dropping(layer, shape, places, kept):
    x = np.ones(shape)
    y = layer.forward(x)
    np.testing.assert_allclose(np.unique(y), [0, kept])
    assert np.array_equal(y.min(places), y.max(places))
    dropped = y.max(places) == 0
    assert abs(dropped.mean() - 0.3) < 0.016
    assert abs((dropped[1:] & dropped[:-1]).mean() - 0.09) < 0.013
    assert np.array_equal(layer.backward(x, x), y)


@pytest.mark.parametrize("inplace", [False, True])
def test_a_mask_that_is_drawn_again_is_the_one_that_would_be_stored(inplace, dtype, rng, always_parallel):
    x, dy = rng.standard_normal((2, 70, 131)).astype(dtype)
    results = []
    for order, gradient_order in "CC", "CF", "FC":
        pylayers.manual_seed(1)
        layer, gradient = nn.Dropout(0.3, inplace=inplace), dy.copy(gradient_order)
        results.append([layer.forward(x.copy(order)), layer.backward(x, gradient)])
        assert not inplace or np.array_equal(gradient, results[-1][1])
    assert all(np.array_equal(result, results[0]) for result in results)
