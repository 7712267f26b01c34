"""Random inputs and quick passes, for the tests of several families."""

import numpy as np
from support import LAYOUTS, tolerance_of

channels_last = LAYOUTS["channels-last"]


def passes(module, x, dy=None):
    y = module.forward(x)
    return y, module.backward(x, np.ones_like(y) if dy is None else dy)


def backward_of_ones(layer, x):
    return layer.backward(x, np.ones_like(layer.forward(x)))


def scrambled(rng, shape, dtype=np.float64):
    """Few distinct values, so that there are ties, in a random memory order."""
    order = rng.permutation(len(shape))
    return rng.integers(-3, 4, np.take(shape, order)).astype(dtype).transpose(np.argsort(order))


def random_shapes(rng, count):
    for _ in range(count):
        shape = tuple(rng.choice([1, 1, 2, 3, 5], rng.integers(2, 5)))
        axis = int(rng.integers(len(shape)))
        yield (*shape[:axis], rng.choice([1, 2, 33, 131]), *shape[axis + 1 :]), axis


def draw(rng, low, high, count):
    return rng.integers(low, high + 1, count).tolist()


def assert_transposed(layer, x, rng):
    """Where a layer is linear around x, <forward(x), dy> equals <x, backward(dy)>."""
    y = layer.forward(x)
    dy = rng.standard_normal(y.shape).astype(x.dtype)
    products = x * layer.backward(x, channels_last(dy) if rng.integers(2) else dy)
    assert abs(products.sum(dtype=float) - (y * dy).sum(dtype=float)) <= tolerance_of(x.dtype) * abs(products).sum()
