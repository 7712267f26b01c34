import numpy as np
from support import Case

from pylayers import nn

from .core import linear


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
    Case(two_by_two, [(5, 4), (5, 3)], two_by_two_reference, empty=[(0, 4), (0, 3)], refuses=((5, 4), [(5, 4)] * 3)),
]
