import itertools

import numpy as np
from support import Case

from pylayers import nn


def correlate(x, weight, stride, pad, dilation=None, groups=1):
    """(N, C, ...) with (F, C / groups, ...), one tap at a time. A pad may be a pair."""
    x = np.pad(x, [(0, 0), (0, 0), *(np.broadcast_to(one, 2) for one in pad)])
    kernel, dilation = weight.shape[2:], dilation or [1] * len(stride)
    out = [(n - (k - 1) * e - 1) // d + 1 for n, k, d, e in zip(x.shape[2:], kernel, stride, dilation, strict=True)]
    y = 0
    for tap in itertools.product(*map(range, kernel)):
        window = [
            slice(t * e, t * e + (n - 1) * d + 1, d) for t, n, d, e in zip(tap, out, stride, dilation, strict=True)
        ]
        seen = x[:, :, *window].reshape(len(x), groups, weight.shape[1], *out)
        y = y + np.einsum(
            "ngc...,gfc->ngf...", seen, weight[:, :, *tap].reshape(groups, -1, weight.shape[1]), optimize=True
        )
    return y.reshape(len(x), len(weight), *out)


def settings(m, prefix, sides, default=None):
    return [getattr(m, prefix + side, default) for side in sides]


def with_bias(y, bias):
    return y if bias is None else y + bias.reshape(-1, *[1] * (y.ndim - 2))


def ordinary(m, x):
    sides = "THW" if hasattr(m, "kT") else "HW"
    if x.ndim == len(sides) + 1:
        return ordinary(m, x[None])[0]
    weight = m.weight.reshape(len(m.weight), -1, *settings(m, "k", sides))
    window = settings(m, "d", sides), settings(m, "pad", sides), settings(m, "dilation", sides, 1)
    return with_bias(correlate(x, weight, *window, getattr(m, "nGroup", 1)), m.bias)


def transposed(m, x, weight=None):
    """An ordinary convolution of the input with zeros put between its elements."""
    sides, weight = "THW"[5 - x.ndim :], m.weight if weight is None else weight
    stride, dilation = settings(m, "d", sides), settings(m, "dilation", sides, 1)
    sparse = np.zeros([*x.shape[:2], *((n - 1) * d + 1 for n, d in zip(x.shape[2:], stride, strict=True))])
    sparse[:, :, *(slice(None, None, d) for d in stride)] = x
    edges = zip(weight.shape[2:], dilation, settings(m, "pad", sides, 0), settings(m, "adj", sides, 0), strict=True)
    pads = [(k - 1) * e - np.broadcast_to(p, 2) + (0, a) for k, e, p, a in edges]
    groups = getattr(m, "nGroup", 1)
    flipped = np.concatenate([np.flip(part.swapaxes(0, 1), range(2, x.ndim)) for part in np.split(weight, groups)])
    return with_bias(correlate(sparse, flipped, [1] * len(sides), pads, dilation, groups), m.bias)


def depthwise(m, x):
    weight = m.weight.reshape(m.nOutputPlane, -1, m.kH, m.kW).swapaxes(0, 1).reshape(-1, 1, m.kH, m.kW)
    return with_bias(correlate(x, weight, (m.dH, m.dW), (m.padH, m.padW), groups=x.shape[1]), m.bias.T.ravel())


def temporal(m, x):
    frames = range(0, x.shape[1] - m.kW + 1, m.dW)
    return np.stack([x[:, t : t + m.kW].reshape(len(x), -1) @ m.weight.T + m.bias for t in frames], 1)


def features_first(m, x):
    weight = m.weight.reshape(len(m.weight), m.kW, -1).swapaxes(1, 2)
    return with_bias(correlate(x, weight, [m.dW], [m.padW], [m.dilationW], m.nGroup), m.bias)


def rows(m, x):
    return with_bias(correlate(x.swapaxes(1, 2), m.weight, [m.dW], [0], groups=x.shape[2]), m.bias).swapaxes(1, 2)


def dense_weight(m):
    weight = np.zeros((m.nOutputPlane, m.nInputPlane, m.kH, m.kW))
    for (source, target), kernel in zip(m.connTable - 1, m.weight, strict=True):
        weight[target, source] += kernel
    return weight


def separable(m, x):
    weight = m.depthWeight.swapaxes(0, 1).reshape(-1, 1, m.kH, m.kW)
    middle = correlate(x, weight, (m.dH, m.dW), (m.padH, m.padW), groups=x.shape[1])
    return with_bias(correlate(middle, m.pointWeight, (1, 1), (0, 0)), m.bias)


def local(m, x):
    weight = m.weight.reshape(m.oH, m.oW, m.nOutputPlane, -1, m.kH, m.kW)
    y = np.zeros((len(x), m.nOutputPlane, m.oH, m.oW))
    for i, j in np.ndindex(m.oH, m.oW):
        y[:, :, i, j] = correlate(x, weight[i, j], (m.dH, m.dW), (m.padH, m.padW))[:, :, i, j]
    return y + m.bias.reshape(y.shape[1:])


def local_frames(m, x):
    frames = [x[:, t * m.dW :][:, : m.kW].reshape(len(x), -1) @ weight.T for t, weight in enumerate(m.weight)]
    return np.stack(frames, 1) + m.bias


CASES = [
    Case(
        lambda: nn.SpatialConvolutionMap([[1, 1], [3, 1], [2, 2], [3, 1]], 3, 2, 2),
        (2, 3, 4, 6),
        lambda m, x: with_bias(correlate(x, dense_weight(m), (1, 2), (0, 0)), m.bias),
    ),
    Case(
        lambda: nn.SpatialFullConvolutionMap(nn.tables.random(4, 3, 2), 3, 2, 2),
        (2, 4, 3, 3),
        lambda m, x: transposed(m, x, dense_weight(m).swapaxes(0, 1)),
    ),
    Case(
        lambda: nn.SpatialSeparableConvolution(3, 4, 2, 3, 2, 2, 1, 1, 0), (2, 3, 4, 6), separable, empty=(0, 3, 4, 6)
    ),
    Case(
        lambda: nn.SpatialConvolutionLocal(2, 3, 5, 4, 3, 2, 2, 1, 1, 0), (2, 2, 4, 5), local, refuses=((2, 2, 5, 5),)
    ),
    Case(lambda: nn.LocallyConnected2D(2, 5, 4, 3, 2, 3), (2, 2, 4, 5), local, empty=(0, 2, 4, 5)),
    Case(lambda: nn.LocallyConnected1D(8, 2, 3, 3, 2), (2, 8, 2), local_frames),
    Case(
        lambda: nn.SpatialConvolution(3, 5, 3, 2, 2, 1, 1, 0),
        (2, 3, 6, 7),
        ordinary,
        large=(9, 3, 40, 41),
        empty=(0, 3, 6, 7),
        refuses=((2, 4, 6, 7), (6, 7), (2, 3, 1, 7)),
    ),
    Case(lambda: nn.SpatialConvolution(17, 19, 3, 3, 1, 1, 1, 1), (2, 17, 8, 7), ordinary, large=(11, 17, 15, 18)),
    Case(lambda: nn.SpatialConvolution(40, 48, 3, 3, 2, 2, 1, 1), (40, 5, 4), ordinary, large=(1, 40, 25, 24)),
    Case(lambda: nn.SpatialConvolution(20, 9, 1, 1), (2, 20, 3, 4), ordinary, large=(5, 20, 30, 31)),
    Case(lambda: nn.SpatialConvolution(45, 45, 3, 3, 2, 2, 1, 1, 45), (2, 45, 5, 6), ordinary, large=(3, 45, 30, 31)),
    Case(lambda: nn.SpatialConvolution(4, 6, 2, 3, nGroup=2, withBias=False), (2, 4, 5, 4), ordinary),
    Case(
        lambda: nn.SpatialConvolution(2, 3, 4, 3, 1, 2, -1, -1),
        (2, 2, 6, 5),
        lambda m, x: with_bias(correlate(x, m.weight, (2, 1), [(0, 1), (1, 2)]), m.bias),
    ),
    Case(lambda: nn.SpatialConvolutionMM(2, 3, 3, 2), (2, 4, 5), ordinary),
    Case(lambda: nn.SpatialDilatedConvolution(2, 3, 3, 2, 1, 2, 1, 2, 2, 3), (2, 2, 7, 6), ordinary),
    Case(lambda: nn.SpatialDepthWiseConvolution(3, 2, 3, 2, 2, 1, 1, 0), (2, 3, 4, 6), depthwise, empty=(0, 3, 4, 6)),
    Case(
        lambda: nn.VolumetricConvolution(2, 3, 2, 3, 2, 1, 2, 1, 1), (2, 2, 3, 4, 5), ordinary, large=(3, 2, 9, 20, 21)
    ),
    Case(lambda: nn.VolumetricDilatedConvolution(2, 2, 2, 2, 2, 1, 1, 1, 0, 1, 0, 2, 3, 1), (2, 4, 3, 5), ordinary),
    Case(lambda: nn.TemporalConvolution(4, 5, 3, 2), (2, 9, 4), temporal, empty=(0, 9, 4), refuses=((2, 2, 4), (4,))),
    Case(
        lambda: nn.TemporalConvolution(4, 6, 3, padW=(4, 0), dilationW=2, nGroup=2),
        (2, 9, 4),
        lambda m, x: features_first(m, x.swapaxes(1, 2)).swapaxes(1, 2),
    ),
    Case(lambda: nn.TemporalConvolution(4, 5, 3, 2, padW=1, withBias=False, featFirst=True), (2, 4, 9), features_first),
    Case(
        lambda: nn.TemporalFullConvolution(4, 6, 4, 3, padW=(1, 2), adjW=1, nGroup=2),
        (2, 5, 4),
        lambda m, x: transposed(m, x.swapaxes(1, 2)).swapaxes(1, 2),
        empty=(0, 5, 4),
        refuses=((2, 4, 5),),
    ),
    Case(lambda: nn.SpatialConvolution(2, 3, 3, 3, 2, 2, (0, 1), (3, 0)), (2, 2, 6, 5), ordinary),
    Case(lambda: nn.VolumetricConvolution(4, 6, 2, 3, 2, padT=(0, 1), nGroup=2), (2, 4, 3, 4, 5), ordinary),
    Case(
        lambda: nn.SpatialFullConvolution(4, 6, 3, 2, 2, 1, (0, 1), 1, 1, 2, dilationH=3, nGroup=2, withBias=False),
        (2, 4, 3, 4),
        transposed,
    ),
    Case(lambda: nn.TemporalRowConvolution(4, 3, 2), (2, 9, 4), rows),
    Case(
        lambda: nn.SpatialFullConvolution(3, 4, 3, 4, 2, 3, 1, 1, 1, 2),
        (2, 3, 3, 4),
        transposed,
        large=(5, 3, 30, 31),
        empty=(0, 3, 3, 4),
        refuses=((2, 4, 3, 4),),
    ),
    Case(lambda: nn.SpatialFullConvolution(2, 2, 3, 3, 2, 2), [(2, 2, 3, 3), (7, 7)], lambda m, x: transposed(m, x[0])),
    Case(lambda: nn.VolumetricFullConvolution(2, 3, 2, 3, 2, 2, 1, 2, 0, 1, 0, 1), (2, 2, 2, 3, 3), transposed),
]
