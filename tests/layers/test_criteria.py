"""Options and corners of the criteria."""

import numpy as np
import pytest
from support import LAYOUTS, assert_close, tolerance_of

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


def assert_as_in_torch(criterion, x, target, function):
    """`function` takes torch.nn.functional, the input as a tensor in float64, and the function that makes tensors."""
    torch = pytest.importorskip("torch")
    given = torch.tensor(x.astype(np.float64), requires_grad=True)
    loss = function(torch.nn.functional, given, torch.tensor)
    loss.backward()
    assert_close(criterion.forward(x, target), loss.item(), tolerance_of(x.dtype))
    want = given.grad.numpy()
    scale = abs(want).max() or 1
    assert_close(criterion.backward(x, target) / scale, want / scale, tolerance_of(x.dtype))


@pytest.mark.parametrize("seed", range(24))
def test_cross_entropy_is_as_in_pytorch(seed, dtype):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 5, rng.integers(1, 5))
    axis, classes = int(rng.integers(len(shape) + 1)), int(rng.integers(2, 20))
    x = 3 * rng.standard_normal(np.insert(shape, axis, classes), dtype)
    weights, averages, smoothing = rng.random(classes) if seed % 2 else None, bool(seed % 5), rng.choice([0, 0.1, 1])
    if seed % 3:
        target = theirs = np.where(rng.random(shape) < 0.3, -100, rng.integers(classes, size=shape))
        target.flat[0] = 0
    else:
        target = np.moveaxis(rng.dirichlet(np.ones(classes), shape), -1, axis)
        theirs = np.moveaxis(target, axis, 1)

    def expected(functional, x, tensor):
        options = {"reduction": "mean" if averages else "sum", "label_smoothing": smoothing}
        given = None if weights is None else tensor(weights)
        return functional.cross_entropy(x.movedim(axis, 1).contiguous(), tensor(theirs), given, **options)

    criterion = nn.CrossEntropyCriterion(weights, averages, zeroBased=True, labelSmoothing=smoothing, axis=axis)
    criterion.weights = weights  # in float64
    for arrange in np.copy, LAYOUTS["channels-last"], LAYOUTS["fortran"]:
        assert_as_in_torch(criterion, arrange(x), target, expected)


def test_pointwise_losses_are_as_in_pytorch(dtype, rng):
    x, t, weight = 30 * rng.standard_normal((4, 3, 5), dtype), rng.random((4, 3, 5)), 9 * rng.random((3, 1))
    assert_as_in_torch(nn.HuberCriterion(20), x, t, lambda f, x, tensor: f.huber_loss(x, tensor(t), delta=20))
    assert_as_in_torch(
        nn.BCEWithLogitsCriterion(posWeight=weight),
        x,
        t,
        lambda f, x, tensor: f.binary_cross_entropy_with_logits(x, tensor(t), pos_weight=tensor(weight)),
    )


@pytest.mark.parametrize("seed", range(12))
def test_ctc_is_as_in_pytorch(seed, dtype):
    rng = np.random.default_rng(seed)
    samples, steps, classes = rng.integers(1, 6), rng.choice([1, 9, 40, 300]), int(rng.integers(2, 30))
    x, blank = (1 + seed % 4) * rng.standard_normal((samples, steps, classes), dtype), int(rng.integers(classes))
    labels = (blank + rng.integers(1, classes, (samples, steps // 2 + 1))) % classes
    lengths, counts = rng.integers(1, steps + 1, samples), rng.integers(0, labels.shape[1] + 1, samples)

    def expected(functional, x, tensor):
        arrays = map(tensor, (labels, lengths, counts))
        return functional.ctc_loss(x.log_softmax(2).transpose(0, 1), *arrays, blank, ["sum", "mean"][seed % 2], True)

    criterion = nn.CTCCriterion(blank, bool(seed % 2), zeroInfinity=True, zeroBased=True)
    padded = np.where(np.arange(labels.shape[1]) < counts[:, None], labels, [blank, -1][seed % 2])
    for target in [labels, lengths, counts], [padded, lengths]:
        assert_as_in_torch(criterion, x, target, expected)


def test_ctc_at_its_edges():
    criterion, x = nn.CTCCriterion(zeroBased=True), np.zeros((1, 2, 3))
    assert criterion.forward(x, [[1, 1]]) == np.inf and not criterion.backward(x, [[1, 1]]).any()
    assert criterion.forward(x, np.zeros((1, 0))) == pytest.approx(2 * np.log(3))
    assert criterion.forward(x, [[[0]], [0]]) == 0 and criterion.forward(x, [[[1]], [0]]) == np.inf
    assert criterion.forward(x[:0], np.ones((0, 2))) == 0
    x[0, 1] = np.nan  # beyond the sample's length
    assert criterion.forward(x, [[[1]], [1]]) == pytest.approx(np.log(3))
    assert not criterion.backward(x, [[[1]], [1]])[0, 1].any()
    for target, message in [
        ([[0, 1]], "only after the labels"),
        ([[3, 0]], "label to be a whole number from 0 to 2"),
        ([[[1]], [3]], "input length to be a whole number from 0 to 2"),
        ([[[1]], [2], [2]], "label length to be a whole number from 0 to 1"),
        ([[[1]], [2, 2]], "one input length for each of 1 samples"),
    ]:
        with pytest.raises(ValueError, match=message):
            criterion.forward(x, target)


@pytest.mark.parametrize("gamma", [0, 0.5, 2])
def test_focal_losses_of_certain_scores(gamma, dtype):
    x = np.array([[1000, -1000], [1000, -1000]], dtype)
    criterion, binary = nn.FocalCriterion(gamma, sizeAverage=False), nn.BinaryFocalCriterion(gamma, None, False)
    assert criterion.forward(x, [1, 2]) == 2000 and binary.forward(x, [[1, 0], [0, 1]]) == 2000
    for gradient in criterion.backward(x, [1, 2]), binary.backward(x, [[1, 0], [0, 1]]):
        assert_close(gradient, np.array([[0, 0], [1, -1]]), 1e-30)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.CrossEntropyCriterion(labelSmoothing=0.1, axis=1),
        lambda: nn.FocalCriterion(axis=1),
        nn.ClassDiceCriterion,
    ],
)
def test_ignored_positions_and_empty_batches(make, rng):
    x, labels = rng.standard_normal((2, 3, 4)), np.array([[1, -100, 2, 3], [-100] * 4])
    want = make().forward(x, labels), make().backward(x, labels)
    x[0, :, 1] = x[1] = np.nan
    assert_close([make().forward(x, labels), make().backward(x, labels)], want, 0)
    assert not want[1][1].any() and make().forward(x[1:], labels[1:]) == 0
    assert make().forward(x[:0], labels[:0]) == 0 and make().backward(x[:0], labels[:0]).shape == (0, 3, 4)


def test_a_class_that_is_ruled_out_costs_nothing_without_a_target():
    criterion, x = nn.CrossEntropyCriterion(), [[0, -np.inf, 0]]
    assert criterion.forward(x, [[0.5, 0, 0.5]]) == pytest.approx(np.log(2))
    assert not criterion.backward(x, [[0.5, 0, 0.5]]).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.CrossEntropyCriterion(labelSmoothing=1.5), "labelSmoothing to be from 0 to 1"),
        (lambda: nn.CrossEntropyCriterion(dimension=0), "axis=0"),
        (lambda: nn.CrossEntropyCriterion()(np.ones((2, 3, 3)), np.ones((2, 3))), "say where the classes are"),
        (lambda: nn.CrossEntropyCriterion()(np.ones((1, 3)), [1, 2, 3]), "targets from 0 to 1"),
        (lambda: nn.BinaryFocalCriterion()([0.0], [-1]), "targets from 0 to 1"),
        (lambda: nn.BCEWithLogitsCriterion(posWeight=[1, 2])(np.ones((2, 1)), [0, 1]), "posWeight that broadcasts"),
        (lambda: nn.BCEWithLogitsCriterion(posWeight=-1), "at least 0"),
        (lambda: nn.FocalCriterion(-1), "gamma"),
        (lambda: nn.HuberCriterion(0), "delta"),
        (lambda: nn.QuantileCriterion([0.5, 90]), "quantile from 0 to 1"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("bad", [0, -1, 4, 2**62, 0.0, 1.5, 4.0, 1e300, -np.inf, np.nan])
def test_the_first_bad_label_is_named(bad):
    for position in 0, 17, 38:
        labels = np.full(40, 3, type(bad))
        labels[position] = labels[-1] = bad
        with pytest.raises(ValueError, match=f"from 1 to 3, got .* at position {position}\\b"):
            nn.ClassNLLCriterion().forward(np.zeros((40, 3)), labels)
