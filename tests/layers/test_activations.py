"""Pointwise layers at the edges of their range, and the layers that act on gradients."""

import math

import numpy as np
import pytest

from pylayers import nn


def passes(layer, x):
    y = layer.forward(x)
    return y, layer.backward(x, np.ones_like(y))


@pytest.mark.parametrize(
    ("layer", "outputs", "slopes"),
    [
        (nn.GELU(), [0, 0, 1000, np.inf], [0, 0, 1, 1]),
        (nn.GELU("tanh"), [0, 0, 1000, np.inf], [0, 0, 1, 1]),
        (nn.SiLU(), [0, 0, 1000, np.inf], [0, 0, 1, 1]),
        (nn.SoftPlus(), [0, 0, 1000, np.inf], [0, 0, 1, 1]),
        (nn.LogSigmoid(), [-np.inf, -1000, 0, 0], [1, 1, 0, 0]),
        (nn.TanhShrink(), [-np.inf, -999, 999, np.inf], [1, 1, 1, 1]),
        (nn.SoftSign(), [-1, -1000 / 1001, 1000 / 1001, 1], [0, 1001**-2, 1001**-2, 0]),
    ],
    ids=str,
)
def test_far_out(layer, outputs, slopes, dtype):
    np.testing.assert_allclose(passes(layer, np.array([-np.inf, -1000, 1000, np.inf], dtype)), [outputs, slopes], 1e-6)


@pytest.mark.parametrize(
    ("layer", "formula", "low", "high"),
    [
        (nn.GELU(), lambda x: x * math.erfc(-x / math.sqrt(2)) / 2, -5, 9),
        (nn.SiLU(), lambda x: x / (1 + math.exp(-x)), -80, 80),
        (nn.LogSigmoid(), lambda x: -math.log1p(math.exp(-x)), -80, 80),
        (nn.SoftPlus(), lambda x: math.log1p(math.exp(x)), -80, 80),
        (nn.TanhShrink(), lambda x: x**3 / 3 - 2 * x**5 / 15 + 17 * x**7 / 315, -1e-3, 1e-3),
        (nn.TanhShrink(), lambda x: x - math.tanh(x), 0.5, 3),
        (nn.Power(0.7), lambda x: x**0.7, 0.01, 100),
    ],
)
def test_relative_accuracy(layer, formula, low, high, dtype, rng):
    x = rng.uniform(low, high, 5000).astype(dtype)
    np.testing.assert_allclose(layer.forward(x), list(map(formula, x.tolist())), 40 * np.finfo(dtype).eps)


@pytest.mark.parametrize("p", [0, 1, 2, 3, 7, 14, 15, 16, 21, -1, -2, -14, -17, 0.5, 1.5, -0.3])
def test_power(p, dtype):
    x = np.array([-2, -0.5, 0, 0.5, 1, 3, np.inf], dtype)
    with np.errstate(all="ignore"):
        want = [x.astype(float) ** p, p * x.astype(float) ** (p - 1) if p else np.zeros_like(x)]
    np.testing.assert_allclose(passes(nn.Power(p), x), want, 50 * np.finfo(dtype).eps)


def test_small_whole_powers_are_exact(dtype):
    assert np.array_equal(passes(nn.Power(7), np.array([0, 1, -3], dtype)), [[0, 1, -2187], [0, 7, 5103]])


def test_slopes_at_kinks():
    for layer, slope in (nn.Sqrt(), 0), (nn.ReLU6(), 0), (nn.PReLU(), 0.25), (nn.CReLU(1), 0):
        assert passes(layer, np.zeros(1))[1] == slope


def test_gradient_layers():
    x = np.array([-2.0, 0, 3, 1])
    assert passes(nn.GradientReversal().setLambda(2), x)[1].tolist() == [-2] * 4
    penalty = nn.L1Penalty(2, sizeAverage=True)
    assert passes(penalty, x)[1].tolist() == [0.5, 1, 1.5, 1.5]
    assert penalty.loss == 3
    stop = nn.ZeroGrad()
    assert np.array_equal(stop.backward([x, x], stop.forward([x, x])), np.zeros((2, 4)))


@pytest.mark.parametrize("layer", [nn.MulConstant(3, True), nn.AddConstant(1, True), nn.RReLU(0.2, 0.2, True)], ids=str)
def test_in_place_spares_an_output_that_is_still_needed(layer, rng):
    x, plain = rng.standard_normal(9), layer.clone()
    plain.inplace = False
    results = [passes(nn.Sequential(nn.Tanh(), last), x) for last in (layer, plain)]
    assert np.array_equal(*results)
    assert layer.forward(x) is x


@pytest.mark.parametrize(
    "make",
    [lambda: nn.GELU("erf"), lambda: nn.RReLU(0.5, 0.1), lambda: nn.HardShrink(-1), lambda: nn.GaussianNoise(-1)],
)
def test_bad_settings(make):
    with pytest.raises(ValueError, match="expected"):
        make()
