import itertools

import numpy as np
from support import Case, integers, uniform

from pylayers import nn

from .activations import softmax
from .dense import cosine


def likelihood(c, x, labels):
    labels = labels - (0 if c.zeroBased else 1)
    weights = np.ones(len(labels)) if c.weights is None else c.weights[labels]
    return -(weights * x[np.arange(len(x)), labels]).sum() / (weights.sum() if c.sizeAverage else 1)


def binary(c, x, t):
    losses = -(t * np.log(x) + (1 - t) * np.log(1 - x)) * (1 if c.weights is None else c.weights)
    return losses.mean() if c.sizeAverage else losses.sum()


SMALL, LARGE = (5, 7), (301, 257)


def signs(shape):
    return lambda rng: rng.choice([-1.0, 1.0], shape)


def normal(shape):
    return shape


def chances(shape):
    return uniform(0.1, 0.9, shape)


def pointwise(make, loss, input=normal, target=normal):
    """A criterion that is the mean or the sum of loss(x, t)."""

    def reference(c, x, t):
        return loss(x, t).mean() if c.sizeAverage else loss(x, t).sum()

    large = input(LARGE), target(LARGE)
    return Case(make, input(SMALL), reference, target(SMALL), large=large, refuses=(input((7, 5)),))


def hinge(x):
    return np.maximum(x, 0)


def by_position(x):
    return np.moveaxis(x, 1, -1).reshape(-1, x.shape[1])


def spatial_likelihood(c, x, t):
    return likelihood(c, by_position(x), t.ravel())


def ignoring_two(divisor):
    def reference(c, x, t):
        losses = -np.log(by_position(softmax(x, 1)))[np.arange(t.size), t.ravel() - 1]
        return losses[t.ravel() != 2].sum() / divisor(t)

    return reference


def multi_margin(c, x, t):
    rows, weights = np.arange(len(x)), 1 if c.weights is None else c.weights[t - 1]
    terms = hinge(c.margin - x[rows, t - 1, None] + x) ** c.p
    return ((terms.sum(1) - c.margin**c.p) * weights).sum() / x.size


def multi_label_margin(c, x, t):
    loss = 0
    for scores, labels in zip(x, t, strict=True):
        own = labels[np.cumprod(labels != 0) > 0] - 1
        loss += hinge(1 - scores[own, None] + np.delete(scores, own)).sum()
    return loss / x.size


def dice(c, x, t):
    return (1 - (2 * (x * t).sum((1, 2)) + c.epsilon) / ((x + t).sum((1, 2)) + c.epsilon)).mean()


PAIR, WEIGHTS = [SMALL, SMALL], np.arange(1.0, 8)


def masked_likelihood(c, x, labels):
    return -np.mean([x[n, t, label - 1] for (n, t), label in np.ndenumerate(labels) if label])


def by_class(c, array):
    """A row for each position, for a criterion with a class axis."""
    axis = c.axis if c.axis is not None else c.dimension - 1 if c.dimension else 1
    return np.moveaxis(array, axis, -1).reshape(-1, array.shape[axis])


def cross_entropy(c, x, t):
    p = softmax(by_class(c, x), 1)
    weights = np.ones(p.shape[1]) if c.weights is None else c.weights
    if t.shape == x.shape:
        t, divisor = by_class(c, t), len(p)
    else:
        counted = t.ravel() != c.ignoreIndex
        p, t = p[counted], np.eye(p.shape[1])[t.ravel()[counted] - 1]
        divisor = (t @ weights).sum()
    if isinstance(c, nn.FocalCriterion):
        t = t * (1 - p) ** c.gamma
    else:
        t = (1 - c.labelSmoothing) * t + c.labelSmoothing / p.shape[1]
    return -(weights * t * np.log(p)).sum() / (divisor if c.sizeAverage else 1)


def binary_focal(x, t, gamma, alpha):
    p = 1 / (1 + np.exp(-x))
    return (alpha * t + (1 - alpha) * (1 - t)) * (p + t - 2 * p * t) ** gamma * (np.logaddexp(0, x) - t * x)


def class_dice(c, x, t):
    shape = len(x), -1, by_class(c, x).shape[1]
    p = (softmax(by_class(c, x), 1) if c.softMax else by_class(c, x)).reshape(shape)
    if t.shape == x.shape:
        t = by_class(c, t).reshape(shape)
    else:
        counted = t.reshape(len(x), -1, 1) != c.ignoreIndex
        p, t = p * counted, (t.reshape(len(x), -1, 1) == np.arange(1, shape[2] + 1)) * counted
    losses = 1 - (2 * (p * t).sum(1) + c.epsilon) / ((p + t).sum(1) + c.epsilon)
    return np.average(losses, 1, c.weights).mean()


def every_alignment(c, x, target):
    """The blank is class 1."""
    labels, lengths = target if isinstance(target, list) else (target, [x.shape[1]] * len(x))
    losses = []
    for p, row, length in zip(softmax(x, 2), labels, lengths, strict=True):
        wanted, chance = [label - 1 for label in row if label > 1], 0
        for path in itertools.product(range(p.shape[1]), repeat=length):
            if [label for label, _ in itertools.groupby(path) if label] == wanted:
                chance += p[range(length), path].prod()
        losses.append(-np.log(chance) / (len(x) * max(len(wanted), 1) if c.sizeAverage else 1))
    return sum(losses)


def padded_labels(rng):
    return np.sort(rng.integers(0, 4, (4, 2)))[:, ::-1]


CASES = [
    Case(nn.MSECriterion, (3, 4, 5), lambda c, x, t: ((x - t) ** 2).mean(), (3, 4, 5), large=((301, 257), (301, 257))),
    Case(
        lambda: nn.MSECriterion(False),
        (4, 1),
        lambda c, x, t: ((x[:, 0] - t) ** 2).sum(),
        (4,),
        large=((20011, 1), (20011,)),
        refuses=((4, 4),),
    ),
    Case(
        nn.BCECriterion,
        uniform(0.1, 0.9, (3, 4)),
        binary,
        uniform(0, 1, (3, 4)),
        large=(chances(LARGE), chances(LARGE)),
        refuses=(uniform(1.1, 2, (3, 4)),),
    ),
    Case(
        lambda: nn.BCECriterion([1.0, 2, 3, 4], False),
        uniform(0.1, 0.9, (3, 4)),
        binary,
        integers(0, 1, (3, 4)),
        large=(chances((5003, 4)), integers(0, 1, (5003, 4))),
    ),
    Case(lambda: nn.ClassNLLCriterion([1.0, 2, 3]), (5, 3), likelihood, integers(1, 3, 5), refuses=((4, 3), (5, 4))),
    Case(
        lambda: nn.CrossEntropyCriterion(zeroBased=True),
        (5, 3),
        lambda c, x, t: likelihood(c, np.log(softmax(x, 1)), t),
        integers(0, 2, 5),
        large=((700, 90), integers(0, 89, 700)),
    ),
    Case(
        lambda: nn.CrossEntropyCriterion(WEIGHTS, ignoreIndex=2, labelSmoothing=0.2),
        (9, 7),
        cross_entropy,
        integers(1, 4, 9),
        large=((3001, 7), integers(1, 7, 3001)),
        refuses=((8, 7), (9, 7, 1), (9, 6)),
    ),
    Case(
        lambda: nn.CrossEntropyCriterion(WEIGHTS, labelSmoothing=0.1),
        SMALL,
        cross_entropy,
        chances(SMALL),
        large=((3001, 7), chances((3001, 7))),
        refuses=((7, 5),),
    ),
    Case(lambda: nn.CrossEntropyCriterion(axis=1), (2, 3, 4, 5), cross_entropy, chances((2, 3, 4, 5))),
    Case(lambda: nn.CrossEntropyCriterion(axis=-1), (2, 3, 4), cross_entropy, integers(1, 4, (2, 3))),
    Case(
        lambda: nn.CrossEntropyCriterion(None, False, 1, labelSmoothing=0.3, dimension=3),
        (2, 3, 4, 5),
        cross_entropy,
        integers(1, 4, (2, 3, 5)),
        large=((5, 31, 9, 33), integers(1, 9, (5, 31, 33))),
        refuses=((2, 3), (2, 5, 4, 3)),
    ),
    Case(nn.FocalCriterion, SMALL, cross_entropy, integers(1, 7, 5), large=(LARGE, integers(1, 257, 301))),
    Case(
        lambda: nn.FocalCriterion(0.5, [1.0, 2, 3], ignoreIndex=2, axis=1),
        (2, 3, 4, 5),
        cross_entropy,
        integers(1, 3, (2, 4, 5)),
        refuses=((2, 4, 4, 5), (2, 4, 5)),
    ),
    Case(
        lambda: nn.ClassDiceCriterion([0.0, 2, 3], ignoreIndex=4),
        (2, 3, 4, 5),
        class_dice,
        integers(1, 4, (2, 4, 5)),
        large=((5, 3, 70, 61), integers(1, 4, (5, 70, 61))),
        refuses=((2, 3), (2, 3, 5, 4)),
    ),
    Case(
        lambda: nn.ClassDiceCriterion(softMax=False, epsilon=0.1, axis=-1),
        chances((2, 6, 3)),
        class_dice,
        chances((2, 6, 3)),
    ),
    Case(
        lambda: nn.ClassDiceCriterion(ignoreIndex=0, softMax=False),
        chances((2, 3, 6)),
        class_dice,
        integers(0, 3, (2, 6)),
    ),
    Case(
        nn.CTCCriterion,
        (4, 4, 3),
        every_alignment,
        padded_labels,
        large=((9, 60, 20), integers(2, 20, (9, 15))),
        refuses=((4, 3), (3, 4, 3), (4, 0, 3)),
    ),
    Case(lambda: nn.CTCCriterion(1, False), (4, 5, 3), every_alignment, [padded_labels, integers(3, 5, 4)]),
    pointwise(
        lambda: nn.HuberCriterion(0.7),
        lambda x, t: np.where(abs(x - t) < 0.7, (x - t) ** 2 / 2, 0.7 * (abs(x - t) - 0.35)),
    ),
    pointwise(lambda: nn.QuantileCriterion(0.8, False), lambda x, t: np.maximum(0.8 * (t - x), 0.2 * (x - t))),
    Case(
        lambda: nn.QuantileCriterion([0.1, 0.5, 0.9]),
        (5, 3),
        lambda c, x, t: ((x - t[:, None]) * ((x > t[:, None]) - np.array(c.quantile))).mean(),
        (5,),
        refuses=((5, 2), (4, 3)),
    ),
    pointwise(nn.BCEWithLogitsCriterion, lambda x, t: np.logaddexp(0, x) - t * x, target=chances),
    Case(
        lambda: nn.BCEWithLogitsCriterion(1 / WEIGHTS, posWeight=WEIGHTS),
        SMALL,
        lambda c, x, t: (t * np.logaddexp(0, -x) + (1 - t) * np.logaddexp(0, x) / WEIGHTS).mean(),
        chances(SMALL),
        refuses=((5, 6),),
    ),
    pointwise(nn.BinaryFocalCriterion, lambda x, t: 2 * binary_focal(x, t, 2, 0.5), target=chances),
    pointwise(
        lambda: nn.BinaryFocalCriterion(0.5, 0.25, False),
        lambda x, t: binary_focal(x, t, 0.5, 0.25),
        target=lambda shape: integers(0, 1, shape),
    ),
    pointwise(nn.AbsCriterion, lambda x, t: abs(x - t)),
    pointwise(
        lambda: nn.SmoothL1Criterion(False), lambda x, t: np.where(abs(x - t) < 1, (x - t) ** 2 / 2, abs(x - t) - 0.5)
    ),
    pointwise(nn.MeanAbsolutePercentageCriterion, lambda x, t: 100 * abs(x / t - 1)),
    pointwise(
        nn.MeanSquaredLogarithmicCriterion,
        lambda x, t: np.log((1 + np.maximum(x, 1e-7)) / (1 + np.maximum(t, 1e-7))) ** 2,
    ),
    pointwise(nn.PoissonCriterion, lambda x, t: x - t * np.log(x + 1e-7), chances, chances),
    pointwise(nn.DotProductCriterion, lambda x, t: x * t),
    pointwise(nn.DistKLDivCriterion, lambda x, t: hinge(t) * (np.log(abs(t)) - x)),
    pointwise(nn.MultiLabelSoftMarginCriterion, lambda x, t: np.logaddexp(0, x) - t * x, target=chances),
    pointwise(lambda: nn.MarginCriterion(0.5), lambda x, t: hinge(0.5 - x * t), target=signs),
    pointwise(nn.SoftMarginCriterion, lambda x, t: np.logaddexp(0, -x * t), target=signs),
    pointwise(lambda: nn.HingeEmbeddingCriterion(0.5), lambda x, t: np.where(t > 0, x, hinge(0.5 - x)), target=signs),
    Case(nn.L1Cost, SMALL, lambda c, x, t: abs(x).sum(), large=(LARGE, None)),
    Case(
        lambda: nn.MultiLabelSoftMarginCriterion(WEIGHTS, False),
        SMALL,
        lambda c, x, t: (WEIGHTS * (np.logaddexp(0, x) - t * x)).sum(),
        integers(0, 1, SMALL),
        large=((3001, 7), integers(0, 1, (3001, 7))),
    ),
    Case(
        lambda: nn.WeightedMSECriterion(WEIGHTS),
        SMALL,
        lambda c, x, t: ((x - WEIGHTS * t) ** 2).mean(),
        SMALL,
        large=((3001, 7), (3001, 7)),
    ),
    Case(
        nn.SpatialAutoCropMSECriterion,
        (2, 3, 2),
        lambda c, x, t: ((x - t[:, 1:4, 1:3]) ** 2).mean(),
        (2, 6, 4),
        large=((9, 50, 60), (9, 54, 62)),
        refuses=((2, 7, 2), (1, 3, 2), (6, 4)),
    ),
    Case(
        nn.KullbackLeiblerDivergenceCriterion,
        uniform(0.1, 1.5, SMALL),
        lambda c, x, t: (t * np.log(t / np.minimum(x, 1))).sum() / len(x),
        chances(SMALL),
        large=(chances(LARGE), chances(LARGE)),
    ),
    Case(
        lambda: nn.SpatialClassNLLCriterion([1.0, 2, 3]),
        (2, 3, 4, 5),
        spatial_likelihood,
        integers(1, 3, (2, 4, 5)),
        large=((5, 3, 70, 61), integers(1, 3, (5, 70, 61))),
        refuses=((2, 3, 5, 4), (40,)),
    ),
    *(
        Case(
            lambda mode=mode: nn.SoftmaxWithCriterion(2, mode),
            (2, 3, 4, 5),
            ignoring_two(divisor),
            integers(1, 3, (2, 1, 4, 5)),
            large=((5, 3, 70, 61), integers(1, 3, (5, 70, 61))),
        )
        for mode, divisor in {
            "VALID": lambda t: (t != 2).sum(),
            "FULL": np.size,
            "BATCH_SIZE": len,
            "NONE": lambda t: 1,
        }.items()
    ),
    Case(nn.MultiMarginCriterion, SMALL, multi_margin, integers(1, 7, 5), large=(LARGE, integers(1, 257, 301))),
    Case(
        lambda: nn.MultiMarginCriterion(2, WEIGHTS, 0.5),
        SMALL,
        multi_margin,
        integers(1, 7, 5),
        refuses=((5, 8), (4, 7)),
    ),
    Case(
        nn.MultiLabelMarginCriterion,
        SMALL,
        multi_label_margin,
        integers(0, 4, SMALL),
        large=(LARGE, integers(0, 9, LARGE)),
        refuses=((7, 5),),
    ),
    Case(
        lambda: nn.ClassSimplexCriterion(7),
        SMALL,
        lambda c, x, t: ((x - c.simplex[t - 1]) ** 2).mean(),
        integers(1, 7, 5),
        refuses=((5, 6), (4, 7)),
    ),
    Case(
        lambda: nn.MarginRankingCriterion(0.5),
        [(9,), (9, 1)],
        lambda c, x, t: hinge(0.5 - t * (x[0] - x[1][:, 0])).mean(),
        signs(9),
        large=([(20011,)] * 2, signs(20011)),
        refuses=([(9,), (8,)], (2, 9)),
    ),
    Case(
        nn.DistanceRatioCriterion,
        PAIR,
        lambda c, x, t: np.logaddexp(0, x[0] - x[1]).sum() / 5,
        large=([LARGE] * 2, None),
        refuses=([SMALL],),
    ),
    Case(
        nn.L1HingeEmbeddingCriterion,
        [(7,)] * 2,
        lambda c, x, t: abs(x[0] - x[1]).sum(),
        integers(1, 1, ()),
        large=([(20011,)] * 2, integers(1, 1, ())),
    ),
    Case(
        lambda: nn.L1HingeEmbeddingCriterion(30),
        [(7,)] * 2,
        lambda c, x, t: 30 - abs(x[0] - x[1]).sum(),
        integers(-1, -1, ()),
        large=([(20011,)] * 2, integers(-1, -1, ())),
    ),
    Case(
        lambda: nn.CosineEmbeddingCriterion(0.1),
        [(19, 3)] * 2,
        lambda c, x, t: np.where(t > 0, 1 - cosine(*x), hinge(cosine(*x) - 0.1)).mean(),
        signs(19),
        large=([LARGE] * 2, signs(301)),
        refuses=([(18, 3)] * 2,),
    ),
    Case(
        nn.KLDCriterion,
        PAIR,
        lambda c, x, t: (x[0] ** 2 + np.exp(x[1]) - 1 - x[1]).sum() / 10,
        large=([LARGE] * 2, None),
    ),
    Case(
        nn.GaussianCriterion,
        PAIR,
        lambda c, x, t: (np.log(2 * np.pi) + x[1] + (t - x[0]) ** 2 / np.exp(x[1])).sum() / 2,
        SMALL,
        large=([LARGE] * 2, LARGE),
        refuses=([(7, 5)] * 2,),
    ),
    Case(
        nn.CosineProximityCriterion,
        (2, 3, 7),
        lambda c, x, t: -cosine(x, t).mean() / 7,
        (2, 3, 7),
        large=(LARGE, LARGE),
    ),
    Case(nn.CosineDistanceCriterion, SMALL, lambda c, x, t: (1 - cosine(x, t)).mean(), SMALL, refuses=((7, 5),)),
    Case(lambda: nn.DiceCoefficientCriterion(True, 0.5), chances((2, 3, 7)), dice, integers(0, 1, (2, 3, 7))),
    Case(
        nn.CategoricalCrossEntropy,
        chances(SMALL),
        lambda c, x, t: -np.log(x[range(5), t.argmax(1)] / x.sum(1)).mean(),
        SMALL,
        refuses=((7, 5),),
    ),
    Case(
        lambda: nn.MultiCriterion().add(nn.MSECriterion(), 0.5).add(nn.AbsCriterion()),
        SMALL,
        lambda c, x, t: ((x - t) ** 2 / 2 + abs(x - t)).mean(),
        SMALL,
        large=(LARGE, LARGE),
        refuses=((7, 5),),
    ),
    Case(
        lambda: nn.ParallelCriterion().add(nn.KLDCriterion(False), 2).add(nn.AbsCriterion()),
        [PAIR, (3,)],
        lambda c, x, t: (x[0][0] ** 2 + np.exp(x[0][1]) - 1 - x[0][1]).sum() + abs(x[1] - t[1]).mean(),
        [None, (3,)],
        large=([[LARGE] * 2, LARGE], [None, LARGE]),
        refuses=([PAIR], [PAIR, (4,)]),
    ),
    Case(
        lambda: nn.ModuleCriterion(nn.MSECriterion(), nn.Tanh(), nn.Abs()),
        SMALL,
        lambda c, x, t: ((np.tanh(x) - abs(t)) ** 2).mean(),
        SMALL,
        large=(LARGE, LARGE),
    ),
    Case(
        lambda: nn.CriterionTable(nn.ClassNLLCriterion()),
        [(3, 4), integers(1, 1, 3)],
        lambda m, x: -x[0][:, 0].mean(),
        refuses=([(3, 4)], [(3, 4), integers(1, 1, 2)]),
    ),
    Case(
        lambda: nn.ActivityRegularization(0.1, 0.2),
        (3, 4),
        lambda m, x: x,
        large=LARGE,
        differentiable=False,
        returns_view=True,
    ),
    Case(
        lambda: nn.TimeDistributedCriterion(nn.MSECriterion()),
        (3, 4, 5),
        lambda c, x, t: 4 * ((x - t) ** 2).mean(),
        (3, 4, 5),
        large=((301, 4, 57), (301, 4, 57)),
        refuses=((3, 5, 5), (3, 4, 6), (3,)),
    ),
    Case(
        lambda: nn.TimeDistributedCriterion(nn.ClassNLLCriterion(), True, axis=0),
        (3, 4, 5),
        masked_likelihood,
        integers(1, 5, (3, 4)),
    ),
    Case(
        lambda: nn.TimeDistributedMaskCriterion(nn.ClassNLLCriterion(None, False)),
        (3, 6, 2),
        masked_likelihood,
        integers(0, 2, (3, 6)),
        refuses=((3, 5, 2),),
    ),
]
