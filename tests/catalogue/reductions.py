import numpy as np
from support import Case

from pylayers import nn


def normalized(m, x):
    return x / np.linalg.norm(x, m.p, m.axis or -1, keepdims=True)


CASES = [
    Case(nn.Sum, (3, 4, 5), lambda m, x: x.sum(0), large=(3001, 67), refuses=((),)),
    Case(lambda: nn.Sum(1, 2, True), (3, 4, 5), lambda m, x: x.mean(1), large=(3, 900, 77), empty=(0, 4, 5)),
    Case(lambda: nn.Sum(axis=-1, squeeze=False), (3, 45), lambda m, x: x.sum(-1, keepdims=True), large=(2, 100003)),
    Case(lambda: nn.Mean(-1, 2), (3, 4, 5), lambda m, x: x.mean(-1), large=(301, 257), empty=(0, 4, 5)),
    Case(lambda: nn.Max(1, 2), (3, 4, 5), lambda m, x: x.max(1), large=(3, 90, 777), empty=(0, 4, 5), refuses=((0,),)),
    Case(nn.Max, (150,), lambda m, x: x.max(keepdims=True), large=(70001,)),
    Case(lambda: nn.Min(axis=-1), (2, 3, 77), lambda m, x: x.min(-1), large=(301, 257)),
    Case(lambda: nn.Normalize(2), (3, 37), normalized, large=(301, 257), empty=(0, 4), refuses=((2, 3, 4),)),
    Case(lambda: nn.Normalize(1, 0), (7,), normalized),
    Case(lambda: nn.Normalize(1.5, 0, axis=1), (2, 3, 4, 5), normalized),
    Case(lambda: nn.Normalize(np.inf, 0), (3, 7), normalized, large=(301, 257)),
]
