import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from support import Case

from pylayers import nn

from ._shared import IMAGES, SHAPE, THREE, channels_last
from .pooling import window_sums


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


def normalized(m, x):
    axes, shape = (0, *range(2, x.ndim)), (-1,) + (1,) * (x.ndim - 2)
    mean, variance = (x.mean(axes), x.var(axes)) if m.train else (m.running_mean, m.running_var)
    y = (x - mean.reshape(shape)) / np.sqrt(variance.reshape(shape) + m.eps)
    return y * m.weight.reshape(shape) + m.bias.reshape(shape) if m.affine else y


def trained(layer):
    layer.running_mean += 0.3
    layer.running_var *= 1.7
    layer.bias += 0.2
    return layer.evaluate()


def across_planes(m, x):
    squares = np.pad(x**2, [(0, 0), (m.size // 2, (m.size - 1) // 2), (0, 0), (0, 0)])
    return x / (m.k + m.alpha / m.size * window_sums(squares, (1,), (m.size,), (1,))) ** m.beta


def correlated(x, kernel):
    pads = [(0, 0)] * (x.ndim - 2) + [(size // 2, size // 2) for size in kernel.shape]
    return (sliding_window_view(np.pad(x, pads), kernel.shape, (-2, -1)) * kernel).sum((-2, -1)) / kernel.sum()


def within_planes(m, x):
    return x / (1 + m.alpha * correlated(x**2, np.ones((m.size, m.size)))) ** m.beta


def local_mean(m, x):
    kernel = m.kernel if m.kernel.ndim == 2 else np.outer(m.kernel, m.kernel)
    return correlated(x.mean(-3, keepdims=True), kernel)


def subtractive(m, x):
    return x - local_mean(m, x) / local_mean(m, np.ones_like(x))


def divisive(m, x):
    deviation = np.sqrt(local_mean(m, x**2)) / local_mean(m, np.ones_like(x))
    return x / np.where(deviation > m.threshold, deviation, m.thresval)


KERNEL = np.arange(1.0, 16).reshape(3, 5)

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
    Case(lambda: nn.BatchNormalization(5), (9, 5), normalized, large=(20011, 5), empty=(0, 5), refuses=((9, 4), (5,))),
    Case(lambda: nn.BatchNormalization(600, 0.1, 0.3, False), (3, 600), normalized, large=(150, 600)),
    Case(lambda: nn.SpatialBatchNormalization(3), (2, 3, 5, 7), normalized, large=(9, 3, 47, 45), empty=(0, 3, 5, 7)),
    Case(
        lambda: trained(nn.SpatialBatchNormalization(20)), (2, 20, 3, 2), normalized, large=channels_last(5, 20, 31, 33)
    ),
    Case(
        lambda: nn.TemporalBatchNormalization(3),
        (2, 5, 3),
        lambda m, x: normalized(m, x.swapaxes(1, 2)).swapaxes(1, 2),
        large=(40, 500, 3),
        empty=(0, 5, 3),
        refuses=((2, 3, 5), (3,)),
    ),
    Case(lambda: nn.TemporalBatchNormalization(3, featFirst=True), (2, 3, 5), normalized, refuses=((2, 5, 3),)),
    Case(lambda: nn.VolumetricBatchNormalization(2), (1, 2, 3, 4, 5), normalized, refuses=((2, 3, 4, 5),)),
    Case(
        lambda: nn.SpatialCrossMapLRN(5, 0.8, 0.6, 2),
        (2, 19, 2, 3),
        across_planes,
        large=channels_last(5, 20, 31, 33),
        empty=(0, 3, 2, 2),
    ),
    Case(lambda: nn.SpatialCrossMapLRN(4, 1.5), (2, 3, 4, 5), across_planes),
    Case(lambda: nn.SpatialWithinChannelLRN(3, 0.5, 0.6), SHAPE, within_planes, **IMAGES),
    Case(lambda: nn.SpatialSubtractiveNormalization(3, KERNEL), (2, 3, 4, 13), subtractive, **THREE),
    Case(nn.SpatialSubtractiveNormalization, (1, 6, 5), subtractive),
    Case(lambda: nn.SpatialDivisiveNormalization(3, KERNEL, 1.1, 2), (2, 3, 4, 7), divisive, **THREE),
    Case(
        lambda: nn.SpatialContrastiveNormalization(3, [1, 2, 4]),
        (2, 3, 4, 5),
        lambda m, x: divisive(m[1], subtractive(m[0], x)),
        **THREE,
    ),
]
