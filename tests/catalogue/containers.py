import numpy as np
from support import Case

from pylayers import nn

from .core import linear

CASES = [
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
]
