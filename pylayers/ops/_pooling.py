"""Pooling over the trailing axes of (batch, channels, ...). Results are channels-last."""

import math
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from .._kernels.arrays import empty
from .._runtime.dispatch import kernels
from .._types import Array
from ._compute import copy, sum_axis
from ._convolution import SAME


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


def sliding(size: int, kernel: int, stride: int, pad: int = 0, dilation: int = 1, ceil: bool = False) -> Axis:
    """With `ceil`, a last window may overhang, provided that it starts before the input ends."""
    extent = (kernel - 1) * dilation + 1
    if pad == SAME:
        outputs = -(-size // stride)
        padding = max(0, (outputs - 1) * stride + extent - size)
        return Axis(size, outputs, kernel, stride, padding // 2, padding - padding // 2, dilation)
    outputs = (size + 2 * pad - extent + (stride - 1 if ceil else 0)) // stride + 1
    return Axis(size, outputs - ((outputs - 1) * stride >= size + pad), kernel, stride, pad, pad, dilation)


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


def pool_gradient(dy: Array, method: Method, axes: tuple[Axis, ...], indices: Array | None = None) -> Array:
    dx = empty((*dy.shape[:2], *[axis.size for axis in axes]), dy.dtype, True)
    if dx.size:
        kernels[dy.itemsize].pooling.backward(method, axes, pixel_rows(dy), pixel_rows(dx), indices)
    return dx


def _is_global(axis: Axis) -> bool:
    return axis.outputs == 1 and axis.kernel in (0, axis.size) and axis.before == 0


POSITION_TYPES: dict[int, np.dtype[Any]] = {4: np.dtype(np.int32), 8: np.dtype(np.int64)}
