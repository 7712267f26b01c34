import numpy as np
from support import Case

from pylayers import nn


def windows(m, letter, size):
    """For each output along one axis: the positions inside the input, and their number with the padding."""
    if not hasattr(m, "kW"):
        n = getattr(m, letter)
        spans = [range(i * size // n, -(-(i + 1) * size // n)) for i in range(n)]
        return [(list(span), len(span)) for span in spans]
    k, d = getattr(m, "k" + letter), getattr(m, "d" + letter)
    pad, dilation = getattr(m, "pad" + letter, 0), getattr(m, "dilation" + letter, 1)
    room = (size + 2 * pad - (k - 1) * dilation - 1) / d
    starts = [i * d - pad for i in range(int(np.ceil(room) if m.ceil_mode else np.floor(room)) + 1)]
    spans = [range(start, start + k * dilation, dilation) for start in starts if start < size]
    return [([i for i in span if 0 <= i < size], sum(i < size + pad for i in span)) for span in spans]


def pooled(m, x):
    name = type(m).__name__
    axes = {"W": -2} if "Temporal" in name else {"H": -2, "W": -1} | ({"T": -3} if "Volumetric" in name else {})

    def reduce(part, axis, padded):
        if "Max" in name:
            return part.max(axis, initial=-np.inf)
        if not getattr(m, "divide", True):
            return part.sum(axis)
        return part.sum(axis) / (padded if getattr(m, "count_include_pad", True) else part.shape[axis])

    for letter, axis in axes.items():
        parts = [reduce(x.take(inside, axis), axis, padded) for inside, padded in windows(m, letter, x.shape[axis])]
        x = np.stack(parts, axis)
    return x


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


def channels_last(*shape):
    return lambda rng: np.moveaxis(rng.standard_normal((shape[0], *shape[2:], shape[1])), -1, 1)


IMAGES = {"large": (5, 20, 31, 33), "empty": (0, 3, 7, 8), "refuses": ((7, 8), (2, 3, 0, 8))}
VOLUMES = {"large": (3, 17, 9, 14, 15), "empty": (0, 2, 5, 6, 7), "refuses": ((5, 6, 7),)}

CASES = [
    Case(lambda: nn.BatchNormalization(5), (9, 5), normalized, large=(20011, 5), empty=(0, 5), refuses=((9, 4), (5,))),
    Case(lambda: nn.BatchNormalization(600, 0.1, 0.3, False), (3, 600), normalized, large=(150, 600)),
    Case(lambda: nn.SpatialBatchNormalization(3), (2, 3, 5, 7), normalized, large=(9, 3, 47, 45), empty=(0, 3, 5, 7)),
    Case(
        lambda: trained(nn.SpatialBatchNormalization(20)), (2, 20, 3, 2), normalized, large=channels_last(5, 20, 31, 33)
    ),
    Case(lambda: nn.VolumetricBatchNormalization(2), (1, 2, 3, 4, 5), normalized, refuses=((2, 3, 4, 5),)),
    Case(lambda: nn.TemporalMaxPooling(3, 2), (2, 9, 11), pooled, large=(7, 300, 40), refuses=((2, 11), (9,))),
    Case(lambda: nn.SpatialMaxPooling(2, 2), (2, 19, 5, 4), pooled, **IMAGES),
    Case(lambda: nn.SpatialMaxPooling(3, 3, 2, 2, 1, 1).ceil(), (17, 6, 7), pooled, **IMAGES),
    Case(lambda: nn.SpatialDilatedMaxPooling(2, 3, 1, 2, 1, 0, 3, 2), (2, 3, 7, 8), pooled, **IMAGES),
    Case(lambda: nn.VolumetricMaxPooling(2, 3, 2), (2, 2, 5, 4, 7), pooled, **VOLUMES),
    Case(lambda: nn.VolumetricDilatedMaxPooling(2, 2, 2, 1, 2, 1, 1, 0, 1, 2, 1, 3), (9, 4, 5, 4), pooled, **VOLUMES),
    Case(lambda: nn.SpatialAveragePooling(3, 3, 2, 2, 1, 1).ceil(), (2, 17, 6, 5), pooled, **IMAGES),
    Case(lambda: nn.SpatialAveragePooling(3, 2, 1, 1, 1, 1).setCountExcludePad(), (3, 4, 5), pooled, **IMAGES),
    Case(lambda: nn.VolumetricAveragePooling(2, 3, 2, 1, 2, 2), (2, 9, 3, 4, 5), pooled, **VOLUMES),
    Case(lambda: nn.SpatialAdaptiveMaxPooling(3, 5), (2, 9, 4, 8), pooled, **IMAGES),
    Case(lambda: nn.SpatialAdaptiveAveragePooling(3, 2), (9, 5, 7), pooled, **IMAGES),
    Case(lambda: nn.SpatialAdaptiveAveragePooling(1, 1), (2, 9, 5, 7), pooled, **IMAGES),
]
