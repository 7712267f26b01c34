"""Random arrays, in C order so that the values at each index do not depend on any input's memory order."""

from typing import Any, NamedTuple

import numpy as np

from .._kernels.arrays import empty
from .._runtime.dispatch import kernels
from .._runtime.random import new_key
from .._types import Array, Shape
from ._compute import contiguous, copy


class RandomMask(NamedTuple):
    """What `bernoulli` would draw with this key. Drawing it again is faster than reading it back from memory."""

    key: int
    chance: float
    value: float

    def times(self, x: Array, in_place: bool) -> Array:
        source = contiguous(x)
        y = source if in_place or source is not x else empty(x.shape, x.dtype)
        kernels[x.itemsize].noise.times_bernoulli(source.reshape(-1), y.reshape(-1), *self)
        return copy(y, x) if in_place and y is not x else y


def uniform(shape: Shape, dtype: np.dtype[Any], low: float, high: float) -> Array:
    out = empty(shape, dtype)
    kernels[out.itemsize].noise.uniform(out.reshape(-1), new_key(), low, high)
    return out


def normal(shape: Shape, dtype: np.dtype[Any], mean: float = 0, deviation: float = 1) -> Array:
    out = empty(shape, dtype)
    kernels[out.itemsize].noise.normal(out.reshape(-1), new_key(), mean, deviation)
    return out
