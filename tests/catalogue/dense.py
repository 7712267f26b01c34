import numpy as np
from support import Case, integers

from pylayers import nn


def linear(m, x):
    return x @ m.weight.T + (0 if m.bias is None else m.bias)


norm = np.linalg.norm


def looked_up(m, x):
    return m.weight[x - (0 if m.zeroBased else 1)]


def scaling(m, x):
    return x * (1 if m.weight is None else m.weight) + (0 if m.bias is None else m.bias)


def s_shaped(m, x):
    below = np.where(x <= m.tLeft, m.tLeft + m.aLeft * (x - m.tLeft), x)
    return np.where(x >= m.tRight, m.tRight + m.aRight * (x - m.tRight), below)


def drawn(module):
    """With parameters that hide nothing, where the initial ones are 0 or 1."""
    rng = np.random.default_rng(5)
    for weight in module.parameters()[0]:
        weight[...] = rng.standard_normal(weight.shape)
    return module


def turned(matrices, transpose):
    return matrices.swapaxes(-1, -2) if transpose else matrices


def product(m, x):
    return turned(x[0], m.transA) @ turned(x[1], m.transB)


def matrix_vector(m, x):
    return (turned(x[0], m.trans) @ x[1][..., None])[..., 0]


def bilinear(m, x):
    return np.einsum("...i,kij,...j->...k", x[0], m.weight, x[1]) + (0 if m.bias is None else m.bias)


def unit(x):
    return x / norm(x, axis=-1, keepdims=True)


def cosine(a, b):
    return np.atleast_1d((unit(a) * unit(b)).sum(-1))


def euclidean(m, x):
    return norm((x[..., None] - m.weight) * getattr(m, "diagCov", 1), axis=-2)


def pairwise(m, x):
    return np.atleast_1d(norm(x[0] - x[1], m.norm, axis=-1))


def normalized_linear(added):
    return lambda m, x: x @ (m.g * m.v / np.sqrt((m.v**2).sum(1, keepdims=True) + added)).T + m.bias


def sparse(shape, features):
    return lambda rng: np.stack([rng.integers(1, features + 1, shape), rng.standard_normal(shape)], -1)


def sparse_linear(m, x):
    if isinstance(x, list) or x.ndim == 3:
        return np.stack([sparse_linear(m, sample) for sample in x])
    return m.weight[:, x[:, 0].astype(int) - 1] @ x[:, 1] + m.bias


def index_linear(m, x):
    return np.stack([values @ m.weight[keys - 1] + m.bias for keys, values in zip(*x, strict=True)])


def highway(m, x):
    gate = 1 / (1 + np.exp(-linear(m.modules[0], x)))
    transformed = linear(m.modules[1], x)
    return gate * (np.tanh(transformed) if len(m.modules) > 2 else transformed) + (1 - gate) * x


SQUARE = (301, 257)

CASES = [
    Case(lambda: nn.Linear(37, 21), (9, 37), linear, large=(700, 37), empty=(0, 37), refuses=((9, 36), ())),
    Case(lambda: nn.Linear(5, 3, False), (2, 3, 5), linear),
    Case(lambda: nn.Linear(500, 301), (500,), linear, large=(2, 500)),
    Case(
        lambda: nn.LookupTable(9, 37),
        integers(1, 9, (3, 4)),
        looked_up,
        large=integers(1, 9, (40, 50)),
        empty=integers(1, 9, (0, 4)),
        refuses=(integers(0, 0, 3), integers(10, 10, 3), (3,)),
    ),
    Case(
        lambda: nn.LookupTable(3, 5, maskZero=True),
        integers(0, 3, (3, 6)),
        lambda m, x: m.weight[x - 1] * (x != 0)[..., None],
        refuses=(integers(-1, -1, 3), integers(4, 4, 3)),
    ),
    Case(
        lambda: nn.LookupTable(3, 5, 1, zeroBased=True, maskZero=True),
        integers(0, 2, (3, 6)),
        lambda m, x: m.weight[x] * (x != 1)[..., None],
    ),
    Case(lambda: nn.LookupTable(900, 1100, zeroBased=True), integers(0, 3, 7), looked_up, large=integers(0, 899, 300)),
    Case(lambda: drawn(nn.PartialLinear(5, 4)), (2, 3, 5), linear, refuses=((3, 4),)),
    Case(
        lambda: drawn(nn.PartialLinear(5, 7)).setPartition([7, 2, 2]),
        (3, 5),
        lambda m, x: linear(m, x)[:, [6, 1, 1]],
        empty=(0, 5),
    ),
    Case(
        lambda: nn.CMul(1, 3, 1, 1),
        (3, 3, 4, 5),
        scaling,
        large=(9, 3, 50, 61),
        empty=(0, 3, 4, 5),
        refuses=((3, 4, 3, 3),),
    ),
    Case(lambda: nn.CMul(size=[3, 1]), (2, 3, 5), scaling, refuses=((3,), (1, 5))),
    Case(lambda: nn.CAdd(257), (2, 257), scaling, large=SQUARE, empty=(0, 257), refuses=((257, 1),)),
    Case(lambda: nn.Scale([4, 1]), (3, 4, 5), scaling, large=(9, 4, 2000)),
    Case(lambda: nn.Scale([5, 1, 1]), (3, 5, 17, 19), scaling, large=(3, 5, 170, 39)),
    Case(lambda: nn.CMul(37), (120, 37), scaling),
    Case(lambda: nn.CAdd(37, 1), (2, 37, 60), scaling),
    Case(nn.Mul, (3, 4), scaling, large=SQUARE, empty=(0, 2)),
    Case(lambda: nn.Add([2, 3]), (4, 2, 3), scaling, refuses=((4, 6),)),
    Case(lambda: nn.Add(5, True), (3, 4), scaling, large=SQUARE),
    Case(lambda: drawn(nn.SReLU([3, 4, 5], [3])), (2, 3, 4, 5), s_shaped, large=(1000, 3, 4, 5), empty=(0, 3, 4, 5)),
    Case(
        nn.MM, [(3, 4), (4, 5)], product, large=[(301, 57), (57, 130)], refuses=([(3, 4), (5, 4)], [(3, 4)], (2, 4, 4))
    ),
    Case(lambda: nn.MM(True, False), [(2, 4, 3), (2, 4, 5)], product, refuses=([(2, 4, 3), (3, 4, 5)],)),
    Case(
        lambda: nn.MM(True, True),
        [(2, 4, 3), (2, 5, 4)],
        product,
        large=[(9, 40, 53), (9, 61, 40)],
        empty=[(0, 4, 3), (0, 5, 4)],
    ),
    Case(nn.MV, [(3, 37), (37,)], matrix_vector, large=[SQUARE, (257,)], refuses=([(3, 4), (3,)],)),
    Case(
        lambda: nn.MV(True),
        [(2, 3, 4), (2, 3)],
        matrix_vector,
        large=[(9, 200, 61), (9, 200)],
        empty=[(0, 3, 4), (0, 3)],
    ),
    Case(lambda: nn.MV(True), [(70, 530), (70,)], matrix_vector, large=[(301, 1100), (301,)]),
    Case(nn.DotProduct, [(3, 37)] * 2, lambda m, x: (x[0] * x[1]).sum(1), large=[SQUARE] * 2, empty=[(0, 3)] * 2),
    Case(nn.DotProduct, [(1500,)] * 2, lambda m, x: np.array([x[0] @ x[1]]), refuses=([(3,), (4,)], [(2, 2, 2)] * 2)),
    Case(
        lambda: nn.CrossProduct(3, 5),
        [(2, 5)] * 3,
        lambda m, x: np.stack([(x[i] * x[j]).sum(1) for i, j in [(0, 1), (0, 2), (1, 2)]], 1),
        empty=[(0, 5)] * 3,
        refuses=([(2, 5)] * 2, [(2, 4)] * 3),
    ),
    Case(lambda: nn.Bilinear(3, 4, 5), [(2, 3), (2, 4)], bilinear, empty=[(0, 3), (0, 4)], refuses=([(2, 3), (1, 4)],)),
    Case(lambda: nn.Bilinear(130, 129, 2, False), [(2, 35, 130), (2, 35, 129)], bilinear),
    Case(nn.CosineDistance, [(3, 37)] * 2, lambda m, x: cosine(*x), large=[SQUARE] * 2, empty=[(0, 3)] * 2),
    Case(nn.PairwiseDistance, [(3, 37)] * 2, pairwise, large=[SQUARE] * 2, empty=[(0, 3)] * 2),
    Case(lambda: nn.PairwiseDistance(1), [(7,)] * 2, pairwise, refuses=([(3,), (3, 1)],)),
    Case(lambda: nn.PairwiseDistance(1.5), [(3, 7)] * 2, pairwise),
    Case(
        lambda: nn.Cosine(37, 5), (2, 3, 37), lambda m, x: unit(x) @ unit(m.weight).T, large=(3000, 37), empty=(0, 37)
    ),
    Case(lambda: nn.Euclidean(5, 37), (6, 5), euclidean, large=(3001, 5), empty=(0, 5), refuses=((6, 4),)),
    Case(lambda: nn.Euclidean(1100, 3), (1100,), euclidean),
    Case(lambda: drawn(nn.WeightedEuclidean(5, 21)), (2, 3, 5), euclidean, large=(3001, 5), empty=(0, 5)),
    Case(
        lambda: nn.Kmeans(19, 4),
        (9, 4),
        lambda m, x: norm(x[:, None] - m.weight, axis=2).argmin(1) + 1,
        large=(20000, 4),
        empty=(0, 4),
        refuses=((4,), (9, 3)),
        differentiable=False,
        passes_nan=False,
    ),
    Case(lambda: drawn(nn.WeightNorm(nn.Linear(5, 3))), (4, 5), normalized_linear(1e-4), refuses=((4, 6),)),
    Case(lambda: drawn(nn.LinearWeightNorm(37, 21)), (4, 37), normalized_linear(0), large=(700, 37), empty=(0, 37)),
    Case(lambda: nn.Highway(5, True, nn.Tanh()), (3, 5), highway, large=(12000, 5), empty=(0, 5), refuses=((3, 4),)),
    Case(lambda: nn.Highway(5, False), (2, 3, 5), highway),
    Case(lambda: nn.Maxout(5, 3, 4), (2, 5), lambda m, x: linear(m[0], x).reshape(2, 4, 3).max(1), refuses=((2, 4),)),
    Case(
        lambda: nn.NormalizeScale(2, scale=20, size=[1, 3, 1, 1]),
        (2, 3, 4, 5),
        lambda m, x: 20 * x / np.sqrt((x**2).sum(1, keepdims=True) + 1e-10),
        refuses=((2, 4, 4, 5),),
    ),
    # test_dense.py checks the gradients of SparseLinear, whose input holds indices as floats.
    Case(
        lambda: nn.SparseLinear(9, 4),
        sparse((3, 5), 9),
        sparse_linear,
        large=sparse((300, 50), 9),
        refuses=((5, 3), sparse((50,), 99)),
        differentiable=False,
        passes_nan=False,
    ),
    Case(
        lambda: nn.SparseLinear(9, 4, True),
        [sparse((3,), 9), sparse((1,), 9)],
        sparse_linear,
        differentiable=False,
        passes_nan=False,
    ),
    Case(
        lambda: drawn(nn.IndexLinear(9, 4)),
        [[integers(1, 9, 3), integers(1, 9, 5)], [(3,), (5,)]],
        index_linear,
        large=[[integers(1, 9, 9000)] * 2, [(9000,)] * 2],
        refuses=([integers(1, 9, 3), (4,)], [integers(10, 10, 3), (3,)]),
        differentiable=False,
    ),
]
