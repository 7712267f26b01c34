"""Kinds of fault that users of similar libraries have met, each in every layer that it can touch."""

import numpy as np
import pytest
from catalogue import LAYERS
from numpy.testing import assert_allclose, assert_array_equal
from support import leaves, sample, tree_map

import pylayers
from pylayers import nn

every_layer = pytest.mark.parametrize("case", LAYERS, ids=lambda case: case.name)
# Where the function itself, or its slope, is not finite. Normalize is in the table with an eps of 0.
UNBOUNDED = {
    0: {"CDivTable", "Log", "Normalize", "Power"},
    1000: {"Exp", "GaussianSampler"},
    -1000: {"Log", "Power", "Sqrt"},
}


def passes(layer, x):
    y = layer.forward(x)
    return y, layer.backward(x, tree_map(np.ones_like, y))


@every_layer
def test_no_division_by_zero_and_no_overflow(case, rng):
    example = sample(case.input, rng, np.float32)
    for value in [value for value, names in UNBOUNDED.items() if case.name not in names]:
        layer = case.make()
        x = tree_map(
            lambda array, value=value: np.full_like(array, value) if array.dtype.kind == "f" else array, example
        )
        try:
            results = passes(layer, x)
        except ValueError:  # its floats are indices
            continue
        assert all(np.isfinite(array).all() for array in leaves([results, layer.parameters()[1]])), value


@every_layer
def test_a_fresh_layer_has_zero_gradients(case):
    assert not any(gradient.any() for gradient in case.make().parameters()[1])


@pytest.mark.parametrize(
    "make",
    [
        *(lambda: nn.Linear(1, 1), lambda: nn.CMul(1), lambda: nn.CAdd(1), nn.Mul),
        lambda: nn.Sequential(nn.View(5, 1, 2000, 2000), nn.SpatialConvolution(1, 1, 1, 1)),
    ],
)
def test_long_sums_in_gradients(make):
    layer, x = make(), np.ones((20_000_000, 1), np.float32)
    layer.backward(x, np.ones_like(layer.forward(x)), propagateBack=False)
    assert {gradient.item() for gradient in layer.parameters()[1]} == {2e7}


def test_long_sums_in_outputs():
    x = np.ones(20_000_000, np.float32)
    assert nn.DotProduct().forward([x, x]) == nn.L1Cost().forward(x) == 2e7
    assert nn.Mean().forward(x) == 1
    assert_allclose([nn.SoftMax().forward(x)[0], nn.Normalize(1).forward(x)[0]], 5e-8, 1e-6)


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("make", [nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.ELU, nn.Threshold, nn.HardTanh, nn.RReLU])
def test_a_rectifier_hides_no_nan(make, inplace, dtype):
    assert np.isnan(make(inplace=inplace).forward(np.full(37, np.nan, dtype))).all()


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Max(1), (2,)),
        (nn.TemporalMaxPooling(2), (2, 1)),
        (nn.TemporalDynamicKMaxPooling(1), (2, 1)),
        (nn.SpatialAdaptiveMaxPooling(1, 1), (1, 1, 2)),
        (nn.SpatialDilatedMaxPooling(2, 1), (1, 1, 2)),
        (nn.VolumetricMaxPooling(1, 2, 1), (1, 1, 1, 2)),
        (nn.Sequential(nn.SplitTable(1), nn.CMaxTable()), (2, 1)),
    ],
)
def test_every_maximum_has_a_winner_and_keeps_nan(layer, shape):
    y, dx = passes(layer, np.full(shape, -np.inf))
    assert y.item() == -np.inf and dx.ravel().tolist() == [1, 0]
    assert np.isnan(layer.forward(np.reshape([1, np.nan], shape))).all()


def test_a_batch_of_one_stays_a_batch(rng):
    assert nn.Sum(3).forward(np.ones((1, 3, 2))).shape == (1, 3)
    assert nn.View(18).setNumInputDims(3).forward(np.ones((1, 2, 3, 3))).shape == (1, 18)
    y = nn.SpatialBatchNormalization(2, 0, affine=False).forward(rng.uniform(5, 9, (1, 2, 3, 3)))
    assert_allclose([y.mean((2, 3)), y.std((2, 3))], [[[0, 0]], [[1, 1]]], atol=1e-5)


@pytest.mark.parametrize("make", [lambda flag: nn.Dropout(inplace=flag), lambda flag: nn.MulConstant(3, flag)])
def test_working_in_place_spares_a_sigmoid(make):
    results = []
    for inplace in False, True:
        pylayers.manual_seed(0)
        results.append(passes(nn.Sequential(nn.Sigmoid(), make(inplace)), np.linspace(-1, 1, 9)))
    assert_array_equal(*results)


@pytest.mark.parametrize("make", [nn.ClassNLLCriterion, nn.CrossEntropyCriterion])
@pytest.mark.parametrize("weights", [None, [1, 2, 3]])
def test_every_label_ignored(make, weights):
    criterion, x = make(weights, ignoreIndex=2), np.ones((2, 3))
    assert criterion.forward(x, [2, 2]) == 0 and not criterion.backward(x, [2, 2]).any()
