import numpy as np
from support import Case

from pylayers import nn

from ._shared import moving
from .dense import linear


def residual():
    branches = nn.ConcatTable(nn.Sequential(nn.Linear(4, 4), nn.ELU(inplace=True)), nn.Identity())
    return nn.Sequential(branches, nn.CAddTable(True), nn.Tanh())


def residual_reference(m, x):
    hidden = linear(m[0][0][0], x)
    return np.tanh(x + np.where(hidden > 0, hidden, np.expm1(hidden)))


def two_by_two():
    a, b = nn.Input(), nn.Linear(3, 4)()
    total = nn.CAddTable()(nn.ELU(inplace=True)(nn.Linear(4, 4)(a)), b, a)
    return nn.Graph([a, b], [nn.Tanh()(total), nn.CMulTable()(total, total, b)])


def two_by_two_reference(m, x):
    first, second = m.findModules(nn.Linear)
    hidden, b = linear(first, x[0]), linear(second, x[1])
    total = np.where(hidden > 0, hidden, np.expm1(hidden)) + b + x[0]
    return [np.tanh(total), total * total * b]


CASES = [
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
    Case(
        lambda: nn.Concat(2).add(nn.Linear(4, 3)).add(nn.ReLU(True)).add(nn.Identity()),
        (5, 4),
        lambda m, x: np.hstack([linear(m[0], x), np.maximum(x, 0), x]),
        large=(30000, 4),
        empty=(0, 4),
        refuses=((4,), (5, 3)),
    ),
    Case(
        lambda: nn.DepthConcat(axis=1).add(nn.Linear(5, 2)).add(nn.Tanh()),
        (2, 3, 5),
        lambda m, x: np.hstack([np.pad(linear(m[0], x), [(0, 0), (0, 0), (1, 2)]), np.tanh(x)]),
    ),
    Case(
        lambda: nn.Parallel(2, 2).add(nn.Linear(4, 2)).add(nn.Tanh()),
        (3, 2, 4),
        lambda m, x: np.hstack([linear(m[0], x[:, 0]), np.tanh(x[:, 1])]),
        empty=(0, 2, 4),
        refuses=((3, 3, 4),),
    ),
    Case(
        lambda: nn.MapTable(nn.Sequential(nn.Linear(4, 2), nn.Tanh())),
        [(3, 4), (4,), (2, 4)],
        lambda m, x: [np.tanh(linear(m[0][0], item)) for item in x],
        large=[(5, 4)] * 5,
        refuses=((3, 4), [(3, 4), (3, 5)]),
    ),
    Case(lambda: nn.MapTable(nn.Linear(4, 2), False).resize(2), [(4,)] * 2, lambda m, x: list(map(linear, m, x))),
    Case(lambda: nn.Bottle(nn.Sum(3), 3, 2), (2, 3, 4, 5), lambda m, x: x.sum(-1), empty=(0, 3, 4, 5)),
    Case(lambda: nn.Bottle(nn.Linear(4, 2)), (2, 3, 4), lambda m, x: linear(m[0], x), large=(3, 4)),
    Case(lambda: nn.Decorator(nn.Linear(4, 2)), (3, 4), lambda m, x: linear(m[0], x), refuses=((3, 5),)),
    Case(lambda: nn.DontCast(nn.Tanh(), True, moduleType="float64"), (3, 4), lambda m, x: np.tanh(x), large=(301, 257)),
    Case(lambda: nn.NaN(nn.Linear(4, 2)), (3, 4), lambda m, x: linear(m[0], x), passes_nan=False),
    Case(lambda: nn.Profile(nn.ReLU(True), 10**6), (3, 4), lambda m, x: np.maximum(x, 0), large=(301, 257)),
    Case(two_by_two, [(5, 4), (5, 3)], two_by_two_reference, empty=[(0, 4), (0, 3)], refuses=((5, 4), [(5, 4)] * 3)),
    moving(nn.PrintSize, (2, 3), lambda x: x),
]
