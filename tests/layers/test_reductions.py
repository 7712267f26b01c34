"""The corners of sums, extremes and norms."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from probes import backward_of_ones, passes, random_shapes, scrambled
from support import assert_close

from pylayers import nn


@pytest.mark.parametrize(
    ("arguments", "axis"),
    [((1,), 0), ((3,), 2), ((-1,), 2), ((-3,), 0), ((1, 2), 1), ((2, 2), 2), ((1, 3), 0), ((-2, 2), 2), ((1, 1), 0)],
)
@pytest.mark.parametrize("average", [False, True])
def test_which_dimension_sum_takes(arguments, axis, average, rng):
    x = rng.standard_normal((2, 3, 4))
    want, module = x.mean(axis) if average else x.sum(axis), nn.Sum(*arguments, sizeAverage=average)
    assert_allclose(module.forward(x), want)
    for dy in want, np.expand_dims(want, axis):
        dx = module.backward(x, dy)
        assert_allclose(dx, np.broadcast_to(np.expand_dims(want, axis) / (x.shape[axis] if average else 1), x.shape))
        assert dx.flags.writeable and dx.flags.c_contiguous


@pytest.mark.parametrize("arguments", [(4,), (-4,), (3, 2), (-1, 2)])
def test_sum_refuses_a_dimension_past_the_rank(arguments):
    with pytest.raises(ValueError, match=r"Sum.*dimension.*\(2, 3, 4\)"):
        nn.Sum(*arguments).forward(np.ones((2, 3, 4)))


def test_sum_refuses_dimension_zero_and_two_ways_of_counting():
    for make in lambda: nn.Sum(0), lambda: nn.Sum().changeSumDims(0), lambda: nn.Sum(2, axis=1):
        with pytest.raises(ValueError, match="axis"):
            make()


def test_the_shape_of_a_sum():
    assert nn.Sum(3).forward(np.ones((1, 3, 2))).shape == (1, 3)
    assert nn.Sum(1).forward(np.ones(3)).shape == nn.Sum(2).forward(np.ones((1, 3))).shape == ()
    assert nn.Sum(1, squeeze=False).forward(np.ones(3)).shape == (1,)
    assert nn.Sum(axis=0, nInputDims=1).forward(np.ones((2, 3))).shape == (3,)
    assert nn.Sum(axis=0).changeSumDims(2).forward(np.ones((2, 3))).shape == (2,)
    assert_array_equal(passes(nn.Sum(), np.ones(3), 2)[1], [2, 2, 2])
    assert_array_equal(nn.Sum().forward(np.ones((0, 2))), [0, 0])


@pytest.mark.parametrize("shape", [(20_000_000, 2), (20_000_000,)])
def test_a_long_sum_stays_exact(shape):
    assert_array_equal(nn.Sum().forward(np.ones(shape, np.float32)), 2e7)


@pytest.mark.parametrize("make", [nn.HardSigmoid, nn.Abs, nn.ELU, nn.Sum, nn.CMulTable])
def test_a_wrong_gradOutput_is_refused_with_both_shapes(make):
    module, x = make(), np.ones((2, 3, 4))
    x = [x, x] if make is nn.CMulTable else x
    y = module.forward(x)
    with pytest.raises(ValueError) as refusal:
        module.backward(x, np.ones((4, 3)))
    assert all(part in str(refusal.value) for part in (make.__name__, str(y.shape), "(4, 3)"))


def test_extremes_send_the_gradient_to_the_first(rng, dtype):
    for (shape, axis), (cls, find) in itertools.product(
        random_shapes(rng, 60), [(nn.Max, np.argmax), (nn.Min, np.argmin)]
    ):
        x, layer = scrambled(rng, shape, dtype), cls(axis=axis)
        x[rng.random(shape) < 0.01] = np.nan
        first = find(x, axis, keepdims=True)
        np.testing.assert_array_equal(layer.forward(x), np.take_along_axis(x, first, axis).squeeze(axis))
        dy, want = scrambled(rng, layer.output.shape, dtype), np.zeros_like(x)
        np.put_along_axis(want, first, dy.reshape(first.shape), axis)
        np.testing.assert_array_equal(layer.backward(x, dy), want)


def test_no_winner():
    x = np.full(2, -np.inf)
    assert backward_of_ones(nn.Max(), x).tolist() == [1, 0]
    assert np.array_equal(backward_of_ones(nn.CMaxTable(), [x, x, x]), [[1, 1], [0, 0], [0, 0]])
    assert np.isnan(nn.CMinTable().forward([x, np.full(2, np.nan), x])).all()


@pytest.mark.parametrize("p", [0.5, 1, 2, 3, np.inf])
def test_normalize_zeros(p):
    layer = nn.Normalize(p)
    assert np.isfinite(backward_of_ones(layer, np.array([[0.0, 0], [0, 2]]))).all()
    assert_close(layer.output, np.array([[0, 0], [0, 1]]), 1e-9)
