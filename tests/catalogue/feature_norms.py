import numpy as np
from support import Case

from pylayers import nn


def varied(module):
    """Gains of 1 and biases of 0 would hide mistakes."""
    for weight in module.parameters()[0]:
        weight += np.linspace(-0.5, 0.5, weight.size).reshape(weight.shape)
    return module


def standardised(x, eps):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps)


def affine(m, x):
    return x * (1 if m.weight is None else m.weight) + (0 if m.bias is None else m.bias)


def layer_norm(m, x):
    return affine(m, standardised(x, m.eps / m.nOutput))


def rms_norm(m, x):
    return affine(m, x / np.sqrt((x * x).mean(-1, keepdims=True) + m.eps))


def group_norm(m, x):
    y = standardised(x.reshape(len(x), m.nGroups, -1), m.eps).reshape(x.shape)
    return affine(m, y.swapaxes(1, -1)).swapaxes(1, -1)


def channels_last(*shape):
    return lambda rng: np.moveaxis(rng.standard_normal((shape[0], *shape[2:], shape[1])), -1, 1)


CASES = [
    Case(
        lambda: varied(nn.LayerNormalization(21, 0.5, 0.3)),
        (2, 3, 21),
        layer_norm,
        large=(1001, 21),
        empty=(0, 21),
        refuses=((3, 20), ()),
    ),
    Case(lambda: nn.LayerNormalization(1100, affine=False), (1100,), layer_norm),
    Case(lambda: varied(nn.RMSNorm(21, 0.1)), (70, 21), rms_norm, large=(1001, 21), empty=(0, 21)),
    Case(
        lambda: varied(nn.GroupNorm(3, 18, 0.1)),
        (2, 18, 5, 7),
        group_norm,
        large=(3, 18, 31, 33),
        empty=(0, 18, 2),
        refuses=((2, 17, 3), (18,), (2, 18, 0)),
    ),
    Case(lambda: varied(nn.GroupNorm(2, 10)), channels_last(2, 10, 3), group_norm, large=channels_last(5, 10, 31, 33)),
    Case(lambda: nn.GroupNorm(2, 10, affine=False), (3, 10), group_norm),
]
