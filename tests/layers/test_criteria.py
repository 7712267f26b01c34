"""Options and corners of the criteria."""

import numpy as np
import pytest
from support import assert_close

from pylayers import nn


@pytest.mark.parametrize(
    ("criterion", "x", "target", "gradient"),
    [
        (nn.SoftMarginCriterion(False), [1000, -1000], [1, 1], [0, -1]),
        (nn.MultiLabelSoftMarginCriterion(None, False), [1000, -1000], [1, 1], [0, -1]),
        (nn.DistanceRatioCriterion(False), [[0, 2000], [1000, 1000]], None, [[0, 1], [0, -1]]),
    ],
)
def test_large_scores_stay_finite(criterion, x, target, gradient, dtype):
    assert criterion.forward(x, target) == 1000
    assert_close(np.array(criterion.backward(x, target)), np.array(gradient), 1e-30)


@pytest.mark.parametrize(
    ("make", "labels"),
    [
        (nn.MultiMarginCriterion, [1, 3]),
        (nn.MultiLabelMarginCriterion, [[1, 3, 0], [2, 0, 1]]),
        (nn.SoftmaxWithCriterion, [1, 3]),
        (nn.SpatialClassNLLCriterion, [1, 3]),
        (lambda **options: nn.ClassSimplexCriterion(3, **options), [1, 3]),
    ],
)
def test_labels(make, labels, rng):
    x, labels, ones, zeros = rng.standard_normal((2, 3)), np.array(labels), make(), make(zeroBased=True)
    assert ones.forward(x, labels) == zeros.forward(x, labels - 1)
    assert_close(ones.backward(x, labels), zeros.backward(x, labels - 1), 0)
    for bad in labels - 1, labels + 1, labels / 2:
        with pytest.raises(ValueError, match="whole number from 1 to 3"):
            ones.forward(x, bad)


@pytest.mark.parametrize(
    ("criterion", "x"),
    [
        (nn.HingeEmbeddingCriterion(), np.ones(1)),
        (nn.L1HingeEmbeddingCriterion(), [np.ones(2)] * 2),
        (nn.CosineEmbeddingCriterion(), [np.ones(2)] * 2),
    ],
)
def test_embedding_targets_are_signs(criterion, x):
    with pytest.raises(ValueError, match="1 or -1, got 0"):
        criterion.forward(x, 0)


def test_every_position_ignored():
    criterion, x, labels = nn.SoftmaxWithCriterion(255), np.full((2, 3, 4), np.nan), np.full((2, 4), 255)
    assert criterion.forward(x, labels) == 0
    assert not criterion.backward(x, labels).any()


@pytest.mark.parametrize("classes", [2, 3, 50])
def test_simplex_is_regular(classes):
    criterion = nn.ClassSimplexCriterion(classes)
    want = (np.eye(classes) * classes - 1) / (classes - 1)
    assert_close(criterion.getPredictions(criterion.simplex), want, 1e-12)
    assert criterion.getTopPrediction(criterion.simplex).tolist() == list(range(1, classes + 1))


def test_categorical_cross_entropy_allows_zero_probabilities():
    assert nn.CategoricalCrossEntropy().backward([[0, 0.5, 0.5]], [[0, 1, 0]]).tolist() == [[1, -1, 1]]


def test_criterion_table_ends_a_model(rng):
    linear, x, target = nn.Linear(4, 2), rng.standard_normal((3, 4)), rng.standard_normal((3, 2))
    twin, loss = linear.clone(), nn.MSECriterion()
    model = nn.Sequential(nn.ParallelTable(linear, nn.Identity()), nn.CriterionTable(nn.MSECriterion()))
    assert model.forward([x, target]) == pytest.approx(loss.forward(twin.forward(x), target))
    assert_close(model.backward([x, target], None)[0], twin.backward(x, loss.backward(twin.output, target)), 1e-6)


def test_module_criterion_casts_its_modules():
    criterion = nn.ModuleCriterion(nn.MSECriterion(), nn.Mul(), nn.Mul(), castTarget=False)
    nn.MultiCriterion().add(criterion).double()
    assert (criterion.inputModule.weight.dtype, criterion.targetModule.weight.dtype) == (np.float64, np.float32)
