"""Random arrays, in C order so that the values at each index do not depend on any input's memory order."""

from typing import Any

import numpy as np

from .._kernels.arrays import empty
from .._runtime.dispatch import kernels
from .._runtime.random import new_key
from .._types import Array, Shape


def uniform(shape: Shape, dtype: np.dtype[Any], low: float, high: float) -> Array:
    out = empty(shape, dtype)
    kernels[out.itemsize].noise.uniform(out.reshape(-1), new_key(), low, high)
    return out


def normal(shape: Shape, dtype: np.dtype[Any], mean: float = 0, deviation: float = 1) -> Array:
    out = empty(shape, dtype)
    kernels[out.itemsize].noise.normal(out.reshape(-1), new_key(), mean, deviation)
    return out
