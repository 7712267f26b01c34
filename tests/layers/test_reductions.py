"""The corners of HardSigmoid, Abs, ELU, Sum and CMulTable."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pylayers import nn


def passes(module, x, dy=None):
    y = module.forward(x)
    return y, module.backward(x, np.ones_like(y) if dy is None else dy)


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


def test_product_gradients_are_exact_at_zeros(dtype):
    _, gradients = passes(nn.CMulTable(), [np.array([0, 2], dtype), np.array([3, 0], dtype)])
    assert_array_equal(gradients, [[3, 0], [0, 2]])


@pytest.mark.parametrize("length", [1, 2, 3, 4, 5, 40])
def test_product_of_any_length(length, dtype, rng):
    table = list(rng.choice([-1, 1, 0.5, 2, 1, 1, 1, 0], (length, 5000), p=[0.14] * 7 + [0.02]).astype(dtype))
    dy = rng.integers(-3, 4, 5000).astype(dtype)
    y, gradients = passes(nn.CMulTable(), tuple(table), dy)
    assert_array_equal(y, np.prod(table, 0))
    assert_array_equal(gradients, [np.prod([dy, *table[:i], *table[i + 1 :]], 0) for i in range(length)])
    assert not any(np.shares_memory(result, given) for result in (y, *gradients) for given in (dy, *table))


def test_scalars_in_a_product():
    x = np.array([1, 2, 3], np.float32)
    y, gradients = passes(nn.CMulTable(), [2, x, np.array(0.0), 0.5])
    assert y.dtype == np.float32 and not y.any()
    assert [gradient.tolist() for gradient in gradients] == [0, [0, 0, 0], 6, 0]
    y, gradients = passes(nn.CMulTable(), [2.0, 3.0])
    assert (y.shape, y, gradients) == ((), 6, [3, 2])


def test_a_shorter_table_after_a_longer_one():
    product, x = nn.CMulTable(), np.full(2, 3.0)
    passes(product, [x, x])
    assert_array_equal(passes(product, [x])[1], [[1, 1]])


@pytest.mark.parametrize("make", [nn.HardSigmoid, nn.Abs, nn.ELU, nn.Sum, nn.CMulTable])
def test_a_wrong_gradOutput_is_refused_with_both_shapes(make):
    module, x = make(), np.ones((2, 3, 4))
    x = [x, x] if make is nn.CMulTable else x
    y = module.forward(x)
    with pytest.raises(ValueError) as refusal:
        module.backward(x, np.ones((4, 3)))
    assert all(part in str(refusal.value) for part in (make.__name__, str(y.shape), "(4, 3)"))
