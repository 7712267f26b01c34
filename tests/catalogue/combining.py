"""Reductions, and arithmetic on tables."""

import numpy as np
from support import Case, uniform

from pylayers import nn


def normalized(m, x):
    return x / np.linalg.norm(x, m.p, m.axis or -1, keepdims=True)


CASES = [
    Case(lambda: nn.Mean(-1, 2), (3, 4, 5), lambda m, x: x.mean(-1), large=(301, 257), empty=(0, 4, 5)),
    Case(lambda: nn.Max(1, 2), (3, 4, 5), lambda m, x: x.max(1), large=(3, 90, 777), empty=(0, 4, 5), refuses=((0,),)),
    Case(nn.Max, (150,), lambda m, x: x.max(keepdims=True), large=(70001,)),
    Case(lambda: nn.Min(axis=-1), (2, 3, 77), lambda m, x: x.min(-1), large=(301, 257)),
    Case(lambda: nn.Normalize(2), (3, 37), normalized, large=(301, 257), empty=(0, 4), refuses=((2, 3, 4),)),
    Case(lambda: nn.Normalize(1, 0), (7,), normalized),
    Case(lambda: nn.Normalize(1.5, 0, axis=1), (2, 3, 4, 5), normalized),
    Case(lambda: nn.Normalize(np.inf, 0), (3, 7), normalized, large=(301, 257)),
    Case(nn.CAveTable, [(3, 4), (4,), (3, 4)], lambda m, x: sum(x) / 3, empty=[(0, 2)] * 2),
    Case(nn.CSubTable, [(3, 4), (4,)], lambda m, x: x[0] - x[1], large=[(301, 257)] * 2, refuses=([(2,)] * 3,)),
    Case(nn.CDivTable, [(4,), uniform(0.5, 2, (3, 4))], lambda m, x: x[0] / x[1], refuses=([(3, 1), (3,)],)),
    Case(nn.CMaxTable, [(3, 4), (4,), (3, 4)], lambda m, x: np.max(np.broadcast_arrays(*x), 0), large=[(301, 257)] * 2),
    Case(nn.CMinTable, [(3, 4)] * 2, lambda m, x: np.minimum(*x), large=[(5,)], empty=[(0, 2)] * 2),
    Case(nn.CAddTensorTable, [(4,), [(4,), (3, 4)]], lambda m, x: [x[0] + y for y in x[1]], refuses=([(2,), (2,)],)),
    Case(
        nn.MixtureTable,
        [(3, 3), [(3, 4, 2)] * 3],
        lambda m, x: np.einsum("ne,enij->nij", *x),
        refuses=([(3, 2), [(3, 4)] * 3], [(2, 3), [(3, 4)] * 3], [(2, 2, 2), (2, 2, 2)]),
    ),
    Case(lambda: nn.MixtureTable(3), [(2, 3), (2, 4, 3, 5)], lambda m, x: np.einsum("ne,niej->nij", *x)),
]
