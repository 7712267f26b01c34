import numpy as np
from support import Case, integers, uniform

from pylayers import nn

from .activations import softmax


def linear(m, x):
    return x @ m.weight.T + (0 if m.bias is None else m.bias)


def dropped(m, x):
    """The mask is the layer's own; test_random.py checks its statistics."""
    return np.where(m.output == 0, 0, x / (1 - m.p))


def residual():
    branches = nn.ConcatTable(nn.Sequential(nn.Linear(4, 4), nn.ELU(inplace=True)), nn.Identity())
    return nn.Sequential(branches, nn.CAddTable(True), nn.Tanh())


def residual_reference(m, x):
    hidden = linear(m[0][0][0], x)
    return np.tanh(x + np.where(hidden > 0, hidden, np.expm1(hidden)))


def likelihood(c, x, labels):
    labels = labels - (0 if c.zeroBased else 1)
    weights = np.ones(len(labels)) if c.weights is None else c.weights[labels]
    return -(weights * x[np.arange(len(x)), labels]).sum() / (weights.sum() if c.sizeAverage else 1)


def binary(c, x, t):
    losses = -(t * np.log(x) + (1 - t) * np.log(1 - x)) * (1 if c.weights is None else c.weights)
    return losses.mean() if c.sizeAverage else losses.sum()


CASES = [
    Case(lambda: nn.Linear(37, 21), (9, 37), linear, large=(700, 37), empty=(0, 37), refuses=((9, 36), ())),
    Case(lambda: nn.Linear(5, 3, False), (2, 3, 5), linear),
    Case(lambda: nn.Linear(500, 301), (500,), linear, large=(2, 500)),
    Case(nn.Sum, (3, 4, 5), lambda m, x: x.sum(0), large=(3001, 67), refuses=((),)),
    Case(lambda: nn.Sum(1, 2, True), (3, 4, 5), lambda m, x: x.mean(1), large=(3, 900, 77), empty=(0, 4, 5)),
    Case(lambda: nn.Sum(axis=-1, squeeze=False), (3, 45), lambda m, x: x.sum(-1, keepdims=True), large=(2, 100003)),
    Case(
        nn.CMulTable,
        [(3, 4)] * 3,
        lambda m, x: x[0] * x[1] * x[2],
        large=[(301, 257), (), (301, 257)],
        empty=[(0, 2)] * 2,
    ),
    Case(
        nn.CMulTable,
        [(), (3, 1, 4), (), (2, 1)],
        lambda m, x: x[0] * x[1] * x[2] * x[3],
        refuses=([(3, 1), (3,)], [], (3,)),
    ),
    Case(nn.CAddTable, [(3, 4)] * 3, lambda m, x: sum(x), large=[(301, 257), (257,)], empty=[(0, 2)] * 2),
    Case(lambda: nn.CAddTable(True), [(2, 3, 4), (3, 1)], lambda m, x: sum(x), refuses=([(2,), (3,)],)),
    Case(nn.Identity, [(3,), [(2, 2), (4,)]], lambda m, x: x, returns_view=True),
    Case(
        lambda: nn.View(-1).setNumInputDims(3),
        (2, 3, 4, 5),
        lambda m, x: x.reshape(2, 60),
        empty=(0, 3, 4, 5),
        returns_view=True,
    ),
    Case(lambda: nn.Reshape(5, 4), (3, 4, 5), lambda m, x: x.reshape(3, 5, 4), refuses=((3, 7),), returns_view=True),
    Case(lambda: nn.Dropout(0.3), (2, 3, 4, 5), dropped, large=(301, 257), empty=(0, 3)),
    Case(lambda: nn.Dropout(0.3, True, True).evaluate(), (3, 4), lambda m, x: 0.7 * x),
    Case(residual, (3, 4), residual_reference, large=(30000, 4), empty=(0, 4), refuses=((3, 5),)),
    Case(
        lambda: nn.ConcatTable(nn.Linear(4, 2), nn.ReLU(True)), (3, 4), lambda m, x: [linear(m[0], x), np.maximum(x, 0)]
    ),
    Case(
        lambda: nn.ParallelTable(nn.Linear(4, 2), nn.Abs()),
        [(3, 4), (5,)],
        lambda m, x: [linear(m[0], x[0]), abs(x[1])],
        refuses=([(3, 4)], (2, 4)),
    ),
    Case(nn.MSECriterion, (3, 4, 5), lambda c, x, t: ((x - t) ** 2).mean(), (3, 4, 5), large=((301, 257), (301, 257))),
    Case(lambda: nn.MSECriterion(False), (4, 1), lambda c, x, t: ((x[:, 0] - t) ** 2).sum(), (4,), refuses=((4, 4),)),
    Case(nn.BCECriterion, uniform(0.1, 0.9, (3, 4)), binary, uniform(0, 1, (3, 4)), refuses=(uniform(1.1, 2, (3, 4)),)),
    Case(lambda: nn.BCECriterion([1.0, 2, 3, 4], False), uniform(0.1, 0.9, (3, 4)), binary, integers(0, 1, (3, 4))),
    Case(lambda: nn.ClassNLLCriterion([1.0, 2, 3]), (5, 3), likelihood, integers(1, 3, 5), refuses=((4, 3), (5, 4))),
    Case(
        lambda: nn.CrossEntropyCriterion(zeroBased=True),
        (5, 3),
        lambda c, x, t: likelihood(c, np.log(softmax(x, 1)), t),
        integers(0, 2, 5),
        large=((700, 90), integers(0, 89, 700)),
    ),
]
