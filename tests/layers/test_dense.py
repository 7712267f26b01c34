"""Options and corners of the embedding, sparse, distance and weight-normalised layers."""

import numpy as np
import pytest
from support import assert_close

from pylayers import nn
from pylayers.testing import check_gradients


def gradient_of(layer, x, dy=None):
    y = layer.zeroGradParameters().forward(x)
    layer.backward(x, np.ones_like(y) if dy is None else dy)
    return layer.gradWeight


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ({}, [2, 1, 0]),
        ({"paddingValue": 1}, [0, 1, 0]),
        ({"zeroBased": True}, [2, 1, 0]),
        ({"zeroBased": True, "paddingValue": 0}, [0, 1, 0]),
    ],
)
def test_lookup_padding(options, counts):
    indices = np.array([0, 1, 0]) + (not options.get("zeroBased"))
    assert gradient_of(nn.LookupTable(3, 1, **options), indices).ravel().tolist() == counts


def test_lookup_gradient_matches_numpy(rng):
    layer, indices = nn.LookupTable(500, 33, zeroBased=True), np.minimum(rng.zipf(1.3, (40, 60)) - 1, 499)
    dy, want = rng.standard_normal((40, 60, 33)), np.zeros((500, 33))
    np.add.at(want, indices, dy)
    assert_close(gradient_of(layer, indices, dy), want, 1e-6)
    counts = np.maximum(np.bincount(indices.ravel(), minlength=500), 1)[:, None]
    assert_close(gradient_of(layer.scaleGradByFreq(), indices, dy), want / counts, 1e-6)


def test_lookup_sums_stay_accurate():
    gradient = gradient_of(nn.LookupTable(2, 1), np.ones(10**6, int), np.full((10**6, 1), 0.1, np.float32))
    assert gradient[0, 0] == pytest.approx(1e5, rel=1e-6)


@pytest.mark.parametrize("p", [1, 2, 3.5])
def test_lookup_limits_only_the_rows_in_use(p):
    layer = nn.LookupTable(3, 2, maxNorm=1, normType=p)
    layer.weight = [[3, -4], [0.1, 0.2], [5, 5]]
    y = layer.forward([1, 2, 1])
    assert_close(layer.weight, np.array([np.array([3, -4]) / np.linalg.norm([3, 4], p), [0.1, 0.2], [5, 5]]), 1e-6)
    assert_close(y, layer.weight[[0, 1, 0]], 0)


def test_lookup_updates_in_place():
    layer = nn.LookupTable(3, 2).accUpdateOnly()
    before = layer.weight.copy()
    layer.accUpdateGradParameters([3, 3], np.ones_like(layer.forward([3, 3])), 0.25)
    assert_close(layer.weight, before - [[0], [0], [0.5]], 1e-6)
    assert not layer.gradWeight.any()


def test_index_zero_points_to_zeroBased():
    with pytest.raises(ValueError, match="zeroBased"):
        nn.LookupTable(3, 2).forward([0])


def test_scaling_drops_leading_ones_and_never_enlarges():
    layer = nn.CMul(1, 3, 1, 1)
    assert_close(layer.forward(np.ones((3, 2, 2)))[:, 0, 0], layer.weight.ravel(), 0)
    check_gradients(layer, np.arange(12.0).reshape(3, 2, 2))
    with pytest.raises(ValueError, match="broadcasts"):
        nn.CAdd(3, 1).forward(np.ones(3))


@pytest.mark.parametrize("p", [1, 1.5, 2, 3])
def test_zero_distance_has_zero_gradient(p):
    layer, x = nn.PairwiseDistance(p), [np.ones((1, 3))] * 2
    assert_close([layer.forward(x), layer.backward(x, [1.0])], [np.zeros(1), np.zeros((1, 3)), np.zeros((1, 3))], 0)


def test_small_distances_survive_large_offsets():
    layer = nn.Euclidean(2, 2)
    layer.weight = [[10000, 10000], [10000, 10001]]
    assert layer.forward([10000, 10000]).tolist() == [0, 1]
    assert layer.backward([10000, 10000], [1, 1]).tolist() == [0, -1]


@pytest.mark.parametrize("start", ["initRandom", "initKmeansPlus"])
def test_kmeans_step_moves_centroids_to_their_means(start, rng):
    x = np.concatenate([rng.normal(centre, 0.1, (20, 2)) for centre in (-5, 0, 5)])
    layer = getattr(nn.Kmeans(3, 2, zeroBased=True).double(), start)(x)
    assert len({tuple(row) for row in layer.weight} & {tuple(row) for row in x}) == 3
    labels = layer.forward(x)
    assert layer.loss == pytest.approx(((x - layer.weight[labels.astype(int)]) ** 2).sum())
    layer.backward(x, None)
    layer.updateParameters(1)
    assert_close(layer.weight, np.array([x[labels == k].mean(0) for k in range(3)]), 1e-12)
    if start == "initKmeansPlus":
        assert layer.clusterSampleCount.tolist() == [20, 20, 20]


KEYS, VALUES = [np.array([2, 5, 2]), np.array([1])], [np.array([0.5, -1, 2]), np.array([3.0])]
DENSE = np.array([[0, 2.5, 0, 0, -1], [3, 0, 0, 0, 0]])


@pytest.mark.parametrize(
    ("make", "x"),
    [
        (nn.SparseLinear, [np.stack(pair, 1) for pair in zip(KEYS, VALUES, strict=True)]),
        (nn.SparseLinear, np.array([[[2, 2.5], [5, -1]], [[1, 3], [0, 0]]])),
        (nn.IndexLinear, [KEYS, VALUES]),
        (nn.IndexLinear, [[[2, 5], [1, 3]], [[2.5, -1], [3, 0]]]),
        (nn.IndexLinear, [np.concatenate(KEYS), np.concatenate(VALUES), np.array([3, 1])]),
    ],
)
def test_sparse_layers_agree_with_linear(make, x, rng):
    layer, dense, dy = make(5, 3, True).reset(), nn.Linear(5, 3), rng.standard_normal((2, 3))
    arrange = np.transpose if make is nn.IndexLinear else np.asarray
    dense.weight, dense.bias = arrange(layer.weight), layer.bias
    assert_close(layer.forward(x), dense.forward(DENSE), 1e-6)
    for scale in 1, 0.5:
        dx, want = layer.backward(x, dy, scale), dense.backward(DENSE, dy, scale)
    assert_close([arrange(layer.gradWeight), layer.gradBias], [dense.gradWeight, dense.gradBias], 1e-6)
    assert_close(np.array(dx[1]) if make is nn.IndexLinear else np.array(dx)[..., 1], want, 1e-6)


def test_index_linear_normalizes_by_the_largest_so_far():
    weight = np.array([[0, 0, 0, 0.25, 2]])
    layer = nn.IndexLinear(7, 7, weight=weight, normalize=True)
    x = [np.ones(3, int), np.array([2.0, -4, 1]), np.ones(3, int)]
    assert layer.weight is weight
    assert layer.forward(x).ravel().tolist() == [2.5, -1.5, 1]
    layer.backward(x, np.ones((3, 1)))
    assert layer.gradWeight.tolist() == [[0, 0, 0, 6, 1]]
    assert layer.evaluate().forward([[1], [-100.0]]).tolist() == [-1.5]
    assert weight.tolist() == [[4, 0.25, 1, 0.25, 2]]


def test_weight_norm_converts_to_and_from_linear(rng):
    linear, x = nn.Linear(4, 3).double(), rng.standard_normal((2, 4))
    layer = nn.LinearWeightNorm.fromLinear(linear)
    assert_close([layer.forward(x), layer.toLinear().forward(x)], [linear.forward(x)] * 2, 1e-12)
    layer.evaluate().g *= 2
    assert_close(layer.forward(x) - layer.bias, 2 * (linear.output - linear.bias), 1e-12)


def test_weight_norm_shares_and_takes_another_output_dimension(rng):
    layer = nn.WeightNorm(nn.Euclidean(4, 3), 2)
    assert_close(np.linalg.norm(layer.module.weight, axis=0), layer.g.ravel(), 1e-3)
    check_gradients(layer, rng.standard_normal((2, 4)))
    twin = layer.clone("weight")
    assert twin.v is layer.v and twin.gradG is layer.gradG


def test_weight_norm_of_a_frozen_module_is_frozen():
    layer = nn.WeightNorm(nn.Linear(2, 2).freeze())
    assert layer.getParameters()[0].size == 0
    layer.unFreeze().backward([1, 2], layer.forward([1, 2]))
    assert layer.gradG.all()


def test_activity_regularization_adds_its_gradient():
    layer, x = nn.ActivityRegularization(0.5, 2), np.array([-1.0, 0, 3])
    layer.forward(x)
    assert layer.loss == 22
    assert layer.backward(x, np.ones(3)).tolist() == [-3.5, 1, 13.5]


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LookupTable(3, 2, 4),
        lambda: nn.LookupTable(3, 2, maxNorm=0),
        lambda: nn.PartialLinear(3, 2).setPartition([3]),
        lambda: nn.CMul(),
        lambda: nn.SReLU([2], [2]),
        lambda: nn.PairwiseDistance(0),
        lambda: nn.Kmeans(3, 2).initRandom(np.ones((2, 2))),
        lambda: nn.IndexLinear(3, 2, True, normalize=True),
        lambda: nn.IndexLinear(3, 2).forward([[1, 2], [1.0, 2.0], [1, 2]]),
        lambda: nn.WeightNorm(nn.Tanh()),
        lambda: nn.WeightNorm(nn.Linear(3, 2), 3),
    ],
)
def test_bad_arguments_are_refused(make):
    with pytest.raises((ValueError, TypeError), match="expected"):
        make()


@pytest.mark.parametrize("in_one_pass", [False, True])
def test_index_linear_decays_the_rows_that_it_used(in_one_pass):
    layer = nn.IndexLinear(3, 2, weight=np.full((3, 2), 8.0))
    layer.weightDecay = 0.25
    model, x, dy = nn.Sequential(layer), [np.array([1, 3]), np.array([2.0, 4])], np.array([1.0, -1])
    model.forward(x)
    if in_one_pass:
        model.backwardUpdate(x, dy, 0.5)
    else:
        model.backward(x, dy)
        model.updateParameters(0.5)
    assert layer.weight.tolist() == [[5, 7], [8, 8], [4, 8]] and layer.bias.tolist() == [-0.5, 0.5]
    assert model.freeze().updateParameters(0.5)[0].weight[0].tolist() == [5, 7]


def test_names_from_the_manual():
    criterion = nn.CrossEntropyCriterion()
    criterion.nll.sizeAverage = False
    assert criterion.forward(np.zeros((3, 2)), [1, 2, 1]) == pytest.approx(3 * np.log(2))
    wrapped = nn.ModuleCriterion(nn.MSECriterion(), nn.Linear(2, 2))
    assert wrapped.type("torch.DoubleTensor").inputModule.weight.dtype == np.float64
    assert nn.SpatialBatchNormalization(N=3).weight.shape == (3,)
    assert nn.LinearWeightNorm.fromLinear(linearModule=nn.Linear(2, 3)).v.shape == (3, 2)
    assert nn.Kmeans(1, 2).initRandom(samples=[[1, 2]]).initKmeansPlus(samples=[[3, 4]]).weight.tolist() == [[3, 4]]
