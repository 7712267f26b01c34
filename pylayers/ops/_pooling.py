"""Pooling over the trailing axes of (batch, channels, ...). Results are channels-last."""

import math
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from .._kernels.arrays import empty
from .._runtime.dispatch import kernels
from .._types import Array, Shape
from ._compute import copy, sum_axis
from ._sizes import Dimension, minimum


class Method(IntEnum):
    """As in pyx/pooling/pooling.pxd."""

    MAXIMUM = 0
    MEAN = 1
    MEAN_INSIDE = 2
    SUM = 3


class Axis(NamedTuple):
    """Window `i` starts at ``i * stride - before``. Without a kernel, the windows adapt to cover `size` evenly."""

    size: int
    outputs: int
    kernel: int = 0
    stride: int = 1
    before: int = 0
    after: int = 0
    dilation: int = 1


def sliding(
    size: Dimension, kernel: int, stride: int, before: Dimension, after: Dimension, dilation: int, *, ceil: bool
) -> Axis:
    """With `ceil`, a last window may overhang, provided that it starts before the input ends. Sizes may be symbols."""
    room = size + before + after - (kernel - 1) * dilation - 1
    last = minimum((room + stride - 1) // stride, (size + before - 1) // stride) if ceil else room // stride
    return Axis(size, last + 1, kernel, stride, before, after, dilation)


def pixel_rows(x: Array) -> Array:
    """`x` as (batch, pixels, channels) in C order: a view if it is channels-last, or else a copy."""
    moved = x.transpose(0, *range(2, x.ndim), 1)
    if not moved.flags.c_contiguous:
        moved = copy(moved, empty(moved.shape, x.dtype))
    return moved.reshape(len(x), math.prod(x.shape[2:]), x.shape[1])


def pool(x: Array, method: Method, axes: tuple[Axis, ...]) -> tuple[Array, Array | None]:
    """The result and, for maxima, the position of each within its plane, flat in channels-last order."""
    shape = (*x.shape[:2], *[axis.outputs for axis in axes])
    if method == Method.MEAN and x.flags.c_contiguous and all(map(_is_global, axes)):
        pixels = math.prod(x.shape[2:])
        return sum_axis(x.reshape(-1, pixels), 1, 1 / pixels).reshape(shape), None
    y = empty(shape, x.dtype, True)
    indices = empty((y.size,), POSITION_TYPES[x.itemsize]) if method == Method.MAXIMUM else None
    if y.size:
        kernels[x.itemsize].pooling.forward(method, axes, pixel_rows(x), pixel_rows(y), indices)
    return y, indices


def positions_of_maxima(indices: Any, shape: Shape) -> Array:
    """The indices from `pool`, viewed with the shape of its result."""
    return np.moveaxis(indices.reshape(shape[0], *shape[2:], shape[1]), -1, 1)


def pool_gradient(dy: Array, method: Method, axes: tuple[Axis, ...], indices: Array | None = None) -> Array:
    dx = empty((*dy.shape[:2], *[axis.size for axis in axes]), dy.dtype, True)
    if dx.size:
        kernels[dy.itemsize].pooling.backward(method, axes, pixel_rows(dy), pixel_rows(dx), indices)
    return dx


def largest(x: Array, count: int) -> tuple[Array, Array]:
    """The `count` largest values along the last axis of (batch, channels, frames), in their order, and their frames."""
    y = empty((len(x), count, x.shape[1]), x.dtype)
    frames = empty(y.shape, POSITION_TYPES[x.itemsize])
    if y.size:
        kernels[x.itemsize].argmax.largest(pixel_rows(x), y, frames)
    return y.swapaxes(1, 2), frames


def largest_gradient(dy: Array, frames: Array, length: int) -> Array:
    dx = empty((*dy.shape[:2], length), dy.dtype, True)
    if dx.size:
        kernels[dy.itemsize].argmax.scatter(pixel_rows(dx), pixel_rows(dy), frames)
    return dx


def _is_global(axis: Axis) -> bool:
    return axis.outputs == 1 and axis.kernel in (0, axis.size) and axis.before == 0


POSITION_TYPES: dict[int, np.dtype[Any]] = {4: np.dtype(np.int32), 8: np.dtype(np.int64)}
