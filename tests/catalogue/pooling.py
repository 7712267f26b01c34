import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from support import Case

from pylayers import nn

from ._shared import IMAGES, LAST, SHAPE, THREE, VOLUMES


def windows(m, letter, size):
    """For each output along one axis: the positions inside the input, and their number with the padding."""
    if not hasattr(m, "kW"):
        n = getattr(m, letter)
        spans = [range(i * size // n, -(-(i + 1) * size // n)) for i in range(n)]
        return [(list(span), len(span)) for span in spans]
    k, d = getattr(m, "k" + letter), getattr(m, "d" + letter)
    pad, dilation = getattr(m, "pad" + letter, 0), getattr(m, "dilation" + letter, 1)
    pad, after = np.broadcast_to(pad, 2)
    room = (size + pad + after - (k - 1) * dilation - 1) / d
    starts = [i * d - pad for i in range(int(np.ceil(room) if m.ceil_mode else np.floor(room)) + 1)]
    spans = [range(start, start + k * dilation, dilation) for start in starts if start < size]
    return [([i for i in span if 0 <= i < size], sum(i < size + after for i in span)) for span in spans]


def pooled(m, x):
    name = type(m).__name__
    axes = {"H": -2, "W": -1} | ({"T": -3} if "Volumetric" in name else {})
    if "Temporal" in name:
        axes = {"W": -1 if m.featFirst else -2}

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


def window_sums(x, axes, kernel, steps):
    windows = sliding_window_view(x, kernel, axes).sum(tuple(range(-len(axes), 0)))
    for axis, step in zip(axes, steps, strict=True):
        windows = windows.take(range(0, windows.shape[axis], step), axis)
    return windows


def spatial_sums(m, x):
    return window_sums(x, (-2, -1), (m.kH, m.kW), (m.dH, m.dW))


def spatial_lp(m, x):
    return spatial_sums(m, abs(x) ** m.pnorm) ** (1 / m.pnorm)


def feature_lp(m, x):
    return window_sums(abs(x) ** m.power, (int(m.batch_mode),), (m.width,), (m.stride,)) ** (1 / m.power)


def largest(m, x):
    k = max(m.minK, int(np.ceil(m.factor * x.shape[-2])))
    return np.take_along_axis(x, np.sort(np.argsort(-x, -2, "stable")[..., :k, :], -2), -2)


def fractional(m, x):
    kernel = [getattr(m, "poolSize" + letter) for letter in "HWT"[: x.ndim - 2]]
    y = np.empty(m.output.shape)
    for index in np.ndindex(y.shape):
        window = []
        for axis, (i, k, u) in enumerate(zip(index[2:], kernel, m.randomSamples[index[:2]][::-1], strict=True), 2):
            last, n = x.shape[axis] - k, y.shape[axis] - 1
            start = last if i == n else int((i + u) * last / n) - int(u * last / n)
            window.append(slice(start, start + k))
        y[index] = x[(*index[:2], *window)].max()
    return y


class Primed:
    """Pooling that has seen one fixed input, as have its copies, so that unpooling can be tested alone."""

    def prime(self):
        self.seen = np.random.default_rng(0).standard_normal((2, 9, *[4, 5, 6][-self._rank :]))
        self.forward(self.seen)
        return self

    def __setstate__(self, state):
        vars(self).update(state)
        self.prime()


class PrimedImages(Primed, nn.SpatialMaxPooling):
    pass


class PrimedVolumes(Primed, nn.VolumetricMaxPooling):
    pass


def unpooled(m, x):
    y = np.zeros(m.pooling.seen.shape)
    for maximum, value in zip(m.pooling.output.flat, x.flat, strict=True):
        y[m.pooling.seen == maximum] = value
    return y


CASES = [
    Case(lambda: nn.SpatialMaxPooling(3, 2, 2, 1, (0, 2), (1, 0)).ceil(), (2, 3, 6, 7), pooled),
    Case(lambda: nn.SpatialAveragePooling(3, 2, 2, 2, (2, 0), (0, 1)).ceil(), (2, 3, 6, 8), pooled),
    Case(lambda: nn.TemporalMaxPooling(3, 1, padW=(2, 1), dilationW=2, featFirst=True), (2, 3, 9), pooled),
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
    Case(lambda: nn.SpatialMaxUnpooling(PrimedImages(2, 2).prime()), (2, 9, 2, 3), unpooled, refuses=((2, 9, 3, 2),)),
    Case(lambda: nn.VolumetricMaxUnpooling(PrimedVolumes(2, 3, 2).ceil().prime()), (2, 9, 2, 3, 2), unpooled),
    Case(lambda: nn.SpatialFractionalMaxPooling(2, 3, 0.7, 0.5), (2, 3, 8, 9), fractional, **IMAGES),
    Case(lambda: nn.VolumetricFractionalMaxPooling(2, 3, 2, 4, 2, 3), (2, 2, 5, 6, 7), fractional, **VOLUMES),
    Case(
        lambda: nn.TemporalDynamicKMaxPooling(2, 0.4),
        (2, 19, 3),
        largest,
        large=(7, 300, 40),
        empty=(0, 5, 3),
        refuses=((1, 3),),
    ),
    Case(lambda: nn.SpatialLPPooling(9, 2, 2, 2), SHAPE, spatial_lp, **LAST),
    Case(lambda: nn.SpatialLPPooling(2, 3, 3, 2, 1, 2), (2, 4, 5), spatial_lp, **IMAGES),
    Case(
        lambda: nn.FeatureLPPooling(3, 2, 2, True),
        SHAPE,
        feature_lp,
        large=(9, 70, 300),
        empty=(0, 4),
        refuses=((3, 2), (5,)),
    ),
    Case(lambda: nn.FeatureLPPooling(4, 1, 2.5), (4, 3, 5), feature_lp),
    Case(
        lambda: nn.SpatialSubSampling(3, 3, 2, 2),
        (2, 3, 4, 5),
        lambda m, x: spatial_sums(m, x) * m.weight[:, None, None] + m.bias[:, None, None],
        **THREE,
    ),
    Case(
        lambda: nn.TemporalSubSampling(9, 3, 2),
        (2, 8, 9),
        lambda m, x: window_sums(x, (1,), (3,), (2,)) * m.weight + m.bias,
    ),
]
