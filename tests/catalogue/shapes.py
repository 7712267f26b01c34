import numpy as np
from support import Case

from pylayers import nn


def moving(make, input, formula, **options):
    return Case(make, input, lambda m, x: formula(x), **{"returns_view": True, **options})


def picking(make, input, formula, **options):
    return moving(make, input, formula, passes_nan=False, **options)


CASES = [
    moving(nn.Contiguous, (2, 3, 4), lambda x: x, large=(3, 201, 157), empty=(0, 3)),
    moving(lambda: nn.Transpose((1, 3), (2, -1)), (2, 3, 4), lambda x: x.transpose(2, 0, 1), refuses=((2, 3),)),
    moving(lambda: nn.Transpose([1, 2]).setNumInputDims(2), (2, 3, 4), lambda x: x.swapaxes(1, 2), empty=(0, 3, 4)),
    picking(lambda: nn.Narrow(2, 2, -2), (3, 7, 2), lambda x: x[:, 1:-1], large=(9, 201, 57), refuses=((3,), (3, 1))),
    picking(lambda: nn.Narrow(axis=-1, offset=0, length=2, zeroBased=True), (3, 7), lambda x: x[:, :2], empty=(0, 7)),
    picking(lambda: nn.Select(2, -1), (3, 4, 5), lambda x: x[:, -1], large=(301, 2, 257), refuses=((3, 0),)),
    picking(lambda: nn.Select(1, 2), (3,), lambda x: x[1]),
    moving(
        lambda: nn.JoinTable(1, 3),
        [(2, 1, 3, 4), (2, 3, 3, 4)],
        lambda x: np.concatenate(x, 1),
        large=[(3, 7, 50, 60)] * 2,
        empty=[(0, 1, 3, 4)] * 2,
        refuses=([(2, 3), (2, 4)], [(2, 3), (2,)], []),
    ),
    moving(lambda: nn.SplitTable(1, 2), (2, 3, 4), lambda x: list(x.swapaxes(0, 1)), large=(301, 2, 257)),
    moving(lambda: nn.BifurcateSplitTable(2), (2, 5), lambda x: [x[:, :2], x[:, 2:]], refuses=((2, 1),)),
    picking(lambda: nn.SelectTable(-1), [(3,), [(2, 2), (4,)]], lambda x: x[1], refuses=((3, 2), [])),
]
