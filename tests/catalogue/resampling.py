import numpy as np
from support import Case

from pylayers import nn

from ._shared import IMAGES, LAST, SHAPE, VOLUME, VOLUMES, moving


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


CASES = [
    moving(lambda: nn.Padding(1, 2, 1, -1), (2, 3), lambda x: np.insert(x, [3, 3], -1, 1), large=(301, 257)),
    moving(
        lambda: nn.Padding(2, -1, index=3),
        (2, 4, 3),
        lambda x: np.insert(x, 2, 0, 1),
        large=(9, 40, 57),
        refuses=((2, 1),),
    ),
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
]
