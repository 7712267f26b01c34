"""The noise is the layer's own, so layers/test_dropout.py checks its statistics."""

import numpy as np
from support import Case

from pylayers import nn


def dropped(m, x):
    """The mask is the layer's own; test_random.py checks its statistics."""
    return np.where(m.output == 0, 0, x / (1 - m.p))


def features(make, shape, places, **options):
    return Case(make, shape, lambda m, x: x * m.output.any(places, keepdims=True), **options)


def noisy(make, input, exact, **options):
    """In training the values are only tested for agreeing with themselves; in evaluation they are `exact`."""
    return [
        Case(make, input, lambda m, x: m.output, large=(301, 257), empty=(0, 3), **options),
        Case(lambda: make().evaluate(), input, lambda m, x: exact(x), large=(301, 257), **options),
    ]


CASES = [
    Case(lambda: nn.Dropout(0.3), (2, 3, 4, 5), dropped, large=(301, 257), empty=(0, 3)),
    Case(lambda: nn.Dropout(0.3, True, True).evaluate(), (3, 4), lambda m, x: 0.7 * x, large=(301, 257)),
    features(nn.SpatialDropout, (2, 5, 3, 4), (2, 3), large=(3, 7, 50, 60), empty=(0, 2, 3, 4), refuses=((3, 4),)),
    features(nn.VolumetricDropout, (5, 2, 3, 4), (1, 2, 3), refuses=((3, 4, 5),)),
    features(nn.SpatialDropout1D, (2, 3, 5), 1, refuses=((2, 3, 4, 5),)),
    features(lambda: nn.SpatialDropout2D(0.4, "NHWC"), (2, 3, 4, 5), (1, 2)),
    Case(lambda: nn.SpatialDropout3D(0.25).evaluate(), (2, 3, 2, 3, 4), lambda m, x: 0.75 * x, large=(2, 3, 9, 20, 21)),
    *noisy(lambda: nn.GaussianDropout(0.2), (2, 3, 4), lambda x: x),
    *noisy(lambda: nn.WhiteNoise(0.5, 2), (2, 3, 4), lambda x: x + 0.5),
    Case(lambda: nn.GaussianNoise(0), (3, 4), lambda m, x: x),
    Case(nn.GaussianSampler, [(3, 4)] * 2, lambda m, x: m.output, large=[(301, 257)] * 2, refuses=([(3, 4), (4,)],)),
]
