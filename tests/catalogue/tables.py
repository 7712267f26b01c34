import numpy as np
from support import Case, uniform

from pylayers import nn

from ._shared import moving, picking

CASES = [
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
    Case(nn.CAveTable, [(3, 4), (4,), (3, 4)], lambda m, x: sum(x) / 3, empty=[(0, 2)] * 2),
    Case(nn.CSubTable, [(3, 4), (4,)], lambda m, x: x[0] - x[1], large=[(301, 257)] * 2, refuses=([(2,)] * 3,)),
    Case(nn.CDivTable, [(4,), uniform(0.5, 2, (3, 4))], lambda m, x: x[0] / x[1], refuses=([(3, 1), (3,)],)),
    Case(nn.CMaxTable, [(3, 4), (4,), (3, 4)], lambda m, x: np.max(np.broadcast_arrays(*x), 0), large=[(301, 257)] * 2),
    Case(nn.CMinTable, [(3, 4)] * 2, lambda m, x: np.minimum(*x), large=[(301, 257)] * 2, empty=[(0, 2)] * 2),
    Case(nn.CAddTensorTable, [(4,), [(4,), (3, 4)]], lambda m, x: [x[0] + y for y in x[1]], refuses=([(2,), (2,)],)),
    Case(
        nn.MixtureTable,
        [(3, 3), [(3, 4, 2)] * 3],
        lambda m, x: np.einsum("ne,enij->nij", *x),
        refuses=([(3, 2), [(3, 4)] * 3], [(2, 3), [(3, 4)] * 3], [(2, 2, 2), (2, 2, 2)]),
    ),
    Case(lambda: nn.MixtureTable(3), [(2, 3), (2, 4, 3, 5)], lambda m, x: np.einsum("ne,niej->nij", *x)),
    moving(
        lambda: nn.JoinTable(1, 3),
        [(2, 1, 3, 4), (2, 3, 3, 4)],
        lambda x: np.concatenate(x, 1),
        large=[(3, 7, 50, 60)] * 2,
        empty=[(0, 1, 3, 4)] * 2,
        refuses=([(2, 3), (2, 4)], [(2, 3), (2,)], []),
    ),
    moving(lambda: nn.SplitTable(1, 2), (2, 3, 4), lambda x: list(x.swapaxes(0, 1)), large=(301, 2, 257)),
    moving(
        lambda: nn.BifurcateSplitTable(2), (2, 5), lambda x: [x[:, :2], x[:, 2:]], large=(301, 257), refuses=((2, 1),)
    ),
    picking(lambda: nn.SelectTable(-1), [(3,), [(2, 2), (4,)]], lambda x: x[1], refuses=((3, 2), [])),
    moving(
        lambda: nn.Pack(-1), [(2, 4)] * 3, lambda x: np.stack(x, 1), large=[(301, 257)] * 3, refuses=([(2, 4), (2, 3)],)
    ),
    moving(lambda: nn.Pack(axis=-1), (2, 4), lambda x: x[..., None], large=(301, 257)),
    picking(lambda: nn.NarrowTable(2, 2), [(2,), (3,), [(4,)], (5,)], lambda x: x[1:3], refuses=([(2,), (3,)],)),
    moving(nn.FlattenTable, [(2,), [(3,), [(4,)]], (5,)], lambda x: [x[0], x[1][0], x[1][1][0], x[2]]),
    moving(
        nn.ZipTable,
        [[(2,), (3,)], [(4,), (5,)]],
        lambda x: [[x[0][0], x[1][0]], [x[0][1], x[1][1]]],
        refuses=([[(2,), (3,)], [(4,)]], [(2,), (2,)]),
    ),
    moving(nn.ZipTableOneToMany, [(2,), [(3,), (4,)]], lambda x: [[x[0], item] for item in x[1]]),
]
