import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from support import Case

from pylayers import nn

from .pooling import IMAGES, VOLUMES, channels_last


def padded(mode, *amounts):
    def reference(m, x):
        pairs = [(0, 0)] * (x.ndim - len(amounts)) + list(amounts)
        y = np.pad(x, np.maximum(pairs, 0), mode)
        return y[tuple(slice(max(-a, 0), n - max(-b, 0)) for (a, b), n in zip(pairs, y.shape, strict=True))]

    return reference


def repeated(*times):
    return lambda m, x: np.kron(x, np.ones(times))


def interpolated(lengths, corners=True):
    def reference(m, x):
        for axis, n in lengths.items():
            size = x.shape[axis]
            at = np.linspace(0, size - 1, n) if corners else np.arange(n) * size / n
            x = np.apply_along_axis(lambda line, at=at: np.interp(at, np.arange(len(line)), line), axis, x)
        return x

    return reference


def shuffled(m, x):
    r = m.upscaleFactor
    y = np.empty((len(x), x.shape[1] // r**2, x.shape[2] * r, x.shape[3] * r))
    for i, j in np.ndindex(r, r):
        y[..., i::r, j::r] = x[:, i * r + j :: r * r]
    return y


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


KERNEL = np.arange(1.0, 16).reshape(3, 5)
SHAPE, VOLUME = (2, 9, 4, 5), (2, 3, 3, 4, 5)
LAST = IMAGES | {"large": channels_last(5, 20, 31, 33)}
THREE = {"large": (9, 3, 61, 63), "empty": (0, 3, 7, 8), "refuses": ((2, 4, 7, 8), (7, 8))}

CASES = [
    Case(lambda: nn.SpatialZeroPadding(1, 2, 0, -1), SHAPE, padded("constant", (0, -1), (1, 2)), **IMAGES),
    Case(lambda: nn.SpatialReflectionPadding(3, -1, 1, 2), SHAPE, padded("reflect", (1, 2), (3, -1)), **LAST),
    Case(lambda: nn.SpatialReplicationPadding(2), (2, 3, 19), padded("edge", (2, 2), (2, 2)), **IMAGES),
    Case(
        lambda: nn.VolumetricReplicationPadding(1, 2, 0, 1, 3, -1),
        VOLUME,
        padded("edge", (3, -1), (0, 1), (1, 2)),
        **VOLUMES,
    ),
    Case(lambda: nn.Cropping2D([0, 1], [0, 2]), SHAPE, lambda m, x: x[..., :-1, :-2], refuses=((1, 1, 1, 5),)),
    Case(lambda: nn.Cropping2D([1, 0], [1, 2], "NHWC"), SHAPE, lambda m, x: x[:, 1:, 1:-2], passes_nan=False),
    Case(lambda: nn.Cropping3D([0, 1], [0, 0], [0, 2], "channel_last"), VOLUME, lambda m, x: x[:, :-1, :, :-2]),
    Case(lambda: nn.SpatialUpSamplingNearest(3), SHAPE, repeated(3, 3), **LAST),
    Case(lambda: nn.SpatialUpSamplingBilinear(2), SHAPE, interpolated({2: 8, 3: 10}), **LAST),
    Case(lambda: nn.SpatialUpSamplingBilinear(oheight=1, owidth=7), (2, 3, 4), interpolated({1: 1, 2: 7})),
    Case(lambda: nn.UpSampling(2), VOLUME, repeated(2, 2, 2), **VOLUMES),
    Case(
        lambda: nn.UpSampling({"odepth": 4, "oheight": 3, "owidth": 9}, "linear"),
        VOLUME,
        interpolated({2: 4, 3: 3, 4: 9}),
        **VOLUMES,
    ),
    Case(lambda: nn.UpSampling1D(3), (2, 4, 9), repeated(3, 1), large=(9, 300, 20)),
    Case(lambda: nn.UpSampling2D([2, 3], "NHWC"), (2, 3, 2, 9), repeated(2, 3, 1)),
    Case(lambda: nn.UpSampling3D([2, 1, 3]), VOLUME, repeated(2, 1, 3), **VOLUMES),
    Case(lambda: nn.ResizeBilinear(7, 3), SHAPE, interpolated({2: 7, 3: 3}, corners=False), **IMAGES),
    Case(
        lambda: nn.PixelShuffle(2), (2, 12, 3, 5), shuffled, large=(5, 20, 31, 33), empty=(0, 4, 2, 2), refuses=(SHAPE,)
    ),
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
