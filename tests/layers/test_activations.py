"""Pointwise layers at the edges of their range, and the layers that act on gradients."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from probes import passes

from pylayers import nn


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


@pytest.mark.parametrize("repeats", [1, 33])  # the scalar loop and the vector loop
def test_hard_sigmoid_at_its_corners(dtype, repeats):
    outside = np.nextafter(dtype(2.5), dtype(3))
    y, dx = passes(nn.HardSigmoid(), np.tile(np.array([-np.inf, -outside, -2.5, 0, 2.5, outside], dtype), repeats))
    assert_array_equal(y, [0, 0, 0, 0.5, 1, 1] * repeats)
    assert_array_equal(dx, np.array([0, 0, 0.2, 0.2, 0.2, 0] * repeats, dtype))


def test_abs_has_slope_minus_one_at_zero(dtype):
    x = np.array([9, -2, 9, -0.0, 9, 0, 9, 3], dtype)[1::2]
    y, dx = passes(nn.Abs(), x, [1, 2, 3, 4])
    assert_array_equal(y, [2, 0, 0, 3])
    assert not np.signbit(y).any()
    assert_array_equal(dx, [-1, -2, -3, 4])


def test_elu_at_the_extremes(dtype):
    x = np.array([-np.inf, -1000, -1e-8, 0, 1000, np.inf], dtype)
    y, dx = passes(nn.ELU(2), x)
    assert_allclose(y, [-2, -2, -2e-8, 0, 1000, np.inf], rtol=2e-7)
    assert_allclose(dx, [0, 0, 2, 2, 1, 1], rtol=2e-7)
    assert nn.ELU().forward(np.float32(-1e-8)) == np.float32(-1e-8)


def test_elu_runs_both_passes_in_place(dtype, rng):
    x, dy = rng.standard_normal((2, 50)).astype(dtype)
    want = passes(nn.ELU(0.7), x, dy)
    y, dx = passes(nn.ELU(0.7, True), x, dy)
    assert y is x and dx is dy
    assert_array_equal([y, dx], want)


@pytest.mark.parametrize("alpha", [-0.1, np.nan])
def test_elu_refuses_a_negative_alpha(alpha):
    with pytest.raises(ValueError, match="alpha"):
        nn.ELU(alpha)
    elu = nn.ELU()
    elu.alpha = alpha
    with pytest.raises(ValueError, match=r"ELU.*alpha"):
        elu.forward([1.0])


@pytest.mark.parametrize(("make", "name"), [(nn.HardSwish, "hardswish"), (nn.Mish, "mish")])
def test_gates_are_as_in_pytorch_at_their_corners(make, name, dtype):
    torch = pytest.importorskip("torch")
    x = np.array([-1e30, -100, -20, -3, -2.9999, -1, -1e-8, 0, 1e-8, 2.9999, 3, 19, 21, 100, 1e30], dtype)
    given, layer = torch.tensor(x, requires_grad=True), make()
    y = getattr(torch.nn.functional, name)(given)
    y.sum().backward()
    for got, want in (layer.forward(x), y.detach()), (layer.backward(x, np.ones_like(x)), given.grad):
        np.testing.assert_allclose(got, want.numpy(), rtol=1e-5, atol=1e-37)
