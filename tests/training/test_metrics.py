"""Metrics over a whole epoch, against scikit-learn's on all the samples at once."""

import numpy as np
import pytest
from test_fit import X, Y, trained

import pylayers
from pylayers import nn
from pylayers._training.stopping import mode_of

reference = pytest.importorskip("sklearn.metrics")

OF_CLASSES, OF_VALUES = ["accuracy", "auc", "f1"], ["mae", "rmse", "r2"]


def figures(criterion, x, y, names):
    found = [pylayers.score(nn.Identity(), criterion, x, y, metrics=names, batch_size=size) for size in (1, 7, 500)]
    assert found == [pytest.approx(found[0], nan_ok=True)] * 3
    return [found[0][name] for name in names]


def of_classes(scores, labels):
    chances, best = np.exp(scores) / np.exp(scores).sum(1, keepdims=True), scores.argmax(1)
    if scores.shape[1] == 2:
        return of_answers(scores[:, 1] - scores[:, 0], labels)
    auc = reference.roc_auc_score(labels, chances, multi_class="ovr")
    return pytest.approx([np.mean(best == labels), auc, reference.f1_score(labels, best, average="macro")])


def of_answers(scores, truths):
    f1 = reference.f1_score(truths, scores > 0, average="macro" if scores.ndim == 2 else "binary")
    return pytest.approx([np.mean((scores > 0) == truths), reference.roc_auc_score(truths, scores), f1])


@pytest.mark.parametrize("classes", [2, 4])
def test_class_labels_in_every_arrangement(classes, rng):
    labels = rng.integers(classes, size=(20, 3))
    scores = rng.standard_normal((20, 3, classes)) + np.eye(classes)[labels]
    rows, maps = scores.reshape(60, classes), scores.swapaxes(1, 2)
    soft = 0.8 * np.eye(classes)[labels] + 0.2 / classes
    for criterion, x, y in [
        (nn.CrossEntropyCriterion(), rows, labels.ravel() + 1),
        (nn.FocalCriterion(axis=-1, zeroBased=True), scores, labels),
        (nn.SpatialClassNLLCriterion(), maps, labels + 1),
        (nn.CrossEntropyCriterion(axis=1), maps, soft.swapaxes(1, 2)),
        (nn.DistKLDivCriterion(), scores, soft),
        (nn.TimeDistributedCriterion(nn.CrossEntropyCriterion()), scores, labels + 1),
        (nn.TimeDistributedCriterion(nn.CrossEntropyCriterion()), scores, soft),
        (nn.MultiCriterion().add(nn.L1Cost()).add(nn.ClassDiceCriterion()), maps, labels + 1),
    ]:
        assert figures(criterion, x, y, OF_CLASSES) == of_classes(rows, labels.ravel()), criterion
    real = rng.random((20, 3)) < 0.6
    for criterion in (
        nn.TimeDistributedMaskCriterion(nn.CrossEntropyCriterion(), -100),
        nn.CrossEntropyCriterion(axis=2),
    ):
        padded = np.where(real, labels + 1, -100)
        assert figures(criterion, scores, padded, OF_CLASSES) == of_classes(scores[real], labels[real])


@pytest.mark.parametrize("shape", [(60,), (60, 1), (60, 3), (20, 1, 2, 3)])
def test_yes_or_no_targets(shape, rng):
    truths = rng.random(shape) < 0.3
    scores = (rng.standard_normal(shape) + truths).round(1)  # with ties
    want = of_answers(*(array if shape == (60, 3) else array.ravel() for array in (scores, truths)))
    for criterion, x, y in [
        (nn.BCEWithLogitsCriterion(posWeight=2), scores, truths),
        (nn.BinaryFocalCriterion(), scores, truths.squeeze()),
        (nn.BCECriterion(), 1 / (1 + np.exp(-scores)), truths.astype(float)),
        (nn.SoftMarginCriterion(), scores, 2 * truths - 1),
    ]:
        assert figures(criterion, x, y, OF_CLASSES) == want, criterion


@pytest.mark.parametrize("shape", [(40,), (40, 3)])
def test_regression(shape, rng):
    targets = 1e7 + rng.standard_normal(shape) * np.arange(1, 1 + np.prod(shape[1:]))
    estimates = targets + rng.standard_normal(shape)
    mae, mse, r2 = reference.mean_absolute_error, reference.mean_squared_error, reference.r2_score
    want = pytest.approx([mae(targets, estimates), mse(targets, estimates) ** 0.5, r2(targets, estimates)])
    assert figures(nn.HuberCriterion(), estimates, targets, OF_VALUES) == want
    two_heads = nn.ParallelCriterion().add(nn.CrossEntropyCriterion()).add(nn.MSECriterion())
    assert figures(two_heads, [X[:40, :3], estimates], [Y[:40] + 1, targets], OF_VALUES) == want
    assert figures(two_heads, [X[:40, :3], estimates], [Y[:40] + 1, targets], ["accuracy"]) == [1]


def test_figures_that_are_not_defined():
    constant = np.full(9, 0.1)
    assert [figures(nn.MSECriterion(), x, constant, ["r2"]) for x in (constant, constant + 1)] == [[1], [0]]
    auc, f1 = figures(nn.BCECriterion(), constant, 0 * constant, ["auc", "f1"])
    assert np.isnan(auc) and f1 == 0


def test_functions_of_the_whole_epoch():
    def median(outputs, targets):
        return np.median(outputs - targets)

    functions, truths = [median, reference.average_precision_score], Y == 0
    for model, size in (nn.Select(2, 1), 7), (nn.Sequential(nn.Narrow(2, 1, 1), nn.Sum(2)), 1):
        found = pylayers.score(model, nn.MSECriterion(), X, truths, epoch_metrics=functions, batch_size=size)
        assert found["median"] == pytest.approx(np.median(X[:, 0] - truths))
        assert found["average_precision_score"] == reference.average_precision_score(truths, X[:, 0])
    with pytest.raises(ValueError, match="samples of one shape"):
        pylayers.score(nn.Identity(), nn.MSECriterion(), batches=[(X, X), (X[:, 1:], X[:, 1:])], epoch_metrics=median)


def test_each_metric_knows_its_direction():
    assert [mode_of(f"val_{name}") for name in OF_CLASSES + OF_VALUES] == ["max"] * 3 + ["min", "min", "max"]
    _, history = trained(metrics="auc", validation=(X, Y), monitor="val_auc", epochs=5)
    assert history.best_epoch == np.argmax(history["val_auc"])


def test_a_metric_that_does_not_suit_the_criterion():
    for criterion, name, message in [
        (nn.MSECriterion(), "f1", "needs a criterion of class labels, or"),
        (nn.BCECriterion(), "top2", "needs a criterion of class labels, got"),
        (nn.CTCCriterion(), "accuracy", "needs a criterion"),
        (nn.CrossEntropyCriterion(zeroBased=True), "mae", "to find mae, expected a target of the output's shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            pylayers.score(nn.Identity(), criterion, X, Y, metrics=name)
    assert list(pylayers.score(nn.Identity(), nn.CTCCriterion(), np.zeros((2, 5, 3)), np.full((2, 3), 2))) == ["loss"]


@pytest.mark.parametrize("classes", [2, 5])
def test_precision_and_recall(classes, rng):
    """Of five classes, one is never given and one never true."""
    scores, labels = rng.standard_normal((60, classes)), rng.integers(min(classes, 4), size=60)
    scores[:, 3:4] = -9
    average = "binary" if classes == 2 else "macro"
    want = reference.precision_recall_fscore_support(labels, scores.argmax(1), average=average, zero_division=0)
    found = figures(nn.CrossEntropyCriterion(), scores, labels + 1, ["precision", "recall", "f1"])
    assert found == pytest.approx(want[:3])


def test_mse_is_the_square_of_rmse():
    mse, rmse = figures(nn.AbsCriterion(), X, X[::-1], ["mse", "rmse"])
    assert mse == pytest.approx(rmse**2)


def test_a_function_of_scikit_learn_in_the_wrong_place_gets_advice():
    with pytest.warns(UserWarning, match="r2_score takes y_true first.*epoch_metrics"):
        pylayers.score(nn.Identity(), nn.MSECriterion(), X, 2 * X, metrics=reference.r2_score)
    with pytest.raises(ValueError, match=r"f1_score\(targets, outputs.argmax\(1\)\)"):
        trained(epoch_metrics=reference.f1_score)
