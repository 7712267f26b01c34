"""The convolution engine, for batches (N, C, ...) of one to three spatial dimensions and any strides.

A weight is (filters, channels / groups, ...). Results are channels-last in memory.
"""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING

import numpy as np

from .._kernels.arrays import empty
from .._runtime.dispatch import kernels
from .._types import Array, Shape
from ._compute import accumulate, accumulate_rows, contiguous, copy, sum_axis, sum_to, zeros
from ._window import SAME as SAME
from ._window import Window as Window

if TYPE_CHECKING:
    from .._kernels.float32.convolution import Convolution

_winograd = True


def set_winograd(enabled: bool) -> None:
    """Allow or forbid Winograd's method for convolutions, in the whole process. It is allowed to begin with.

    It is several times as fast for 3x3 and 5x5 kernels. In return it rounds more, and spreads a NaN or an infinity
    over every tile of 4x4 or 2x2 outputs that reads it.
    """
    global _winograd
    _winograd = bool(enabled)


# Costs, in the time that one point takes to multiply one channel by one filter for one tile.
_TRANSFORM_COST = 8  # of one plane of a tile at one point
_WEIGHT_COST = 9  # of reading or transforming one weight at one point
_FEWEST_WINOGRAD_PLANES = 16  # a vector's worth


def choose_method(batch: int, channels: int, filters: int, groups: int, size: Shape, window: Window) -> tuple[str, int]:
    """The method, and the side of its output tile: whichever an estimate finds cheapest."""
    if groups == channels == filters > 1:
        return "depthwise", 0
    *frames, side = window.kernel
    is_square = window.kernel[-2:] in ((3, 3), (5, 5))
    if not is_square or groups > 1 or max(window.stride) > 1 or min(channels, filters) < _FEWEST_WINOGRAD_PLANES:
        return "patches", 0
    if min(window.padding(size)[1]) < 0:
        return "patches", 0
    out, inputs = window.outputs(size), channels * math.prod(frames[:-1])

    def cost(tile: int) -> int:
        if not tile:
            return side**2 * inputs * filters * (batch * math.prod(out) + _WEIGHT_COST)
        sides = zip(out[-2:], window.dilation[-2:], strict=True)
        tiles = batch * math.prod(out[:-2]) * math.prod(-(-length // (tile * apart)) * apart for length, apart in sides)
        transforms = tiles * (inputs + filters) * _TRANSFORM_COST
        return (tile + side - 1) ** 2 * (inputs * filters * (tiles + _WEIGHT_COST) + transforms)

    tile = min((0, 2, 4) if side == 3 else (0, 2), key=cost)
    return ("winograd" if tile else "patches"), tile


@functools.lru_cache(maxsize=512)
def _plan(
    itemsize: int, shape: Shape, filters: int, groups: int, window: Window, transposed: bool, winograd: bool
) -> tuple[Convolution, Shape]:
    batch, channels, size = *shape[:2], shape[2:]
    out, pad = window.outputs(size), window.padding(size)[0]
    method, tile = choose_method(batch, channels, filters, groups, size, window)
    if method == "winograd" and not winograd:
        method, tile = "patches", 0
    ones = (1,) * (3 - len(size))
    sides = [(*ones, *values) for values in (size, out, window.kernel, window.stride)]
    sides += [(0,) * len(ones) + pad, ones + window.dilation]
    settings = method, tile, batch, channels, filters, groups, *sides, transposed
    return kernels[itemsize].convolution.Convolution(*settings), (batch, filters, *out)


def plan(itemsize: int, shape: Shape, filters: int, groups: int, window: Window) -> tuple[Convolution, Shape]:
    """The compiled convolution for a non-empty input of `shape`, and the output's shape."""
    return _plan(itemsize, shape, filters, groups, window, False, _winograd)


def plan_transposed(
    itemsize: int, shape: Shape, filters: int, groups: int, window: Window
) -> tuple[Convolution, Shape]:
    """`plan` for a transposed convolution, whose weight is (channels, filters / groups, ...)."""
    result = shape[0], filters, *window.transposed_outputs(shape[2:])
    return _plan(itemsize, result, shape[1], groups, window, True, _winograd)[0], result


def _flat(images: Array) -> Array:
    """Channels-last images as a vector: a view if they are in that order already."""
    return contiguous(images.transpose(0, *range(2, images.ndim), 1)).reshape(-1)


def swap_planes(weight: Array, groups: int) -> Array:
    """From (channels, filters / groups, ...) to (filters, channels / groups, ...), or back: a view if it can be."""
    by_group = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    return by_group.reshape(-1, *by_group.shape[2:])


def _multiplier(channels: int, filters: int, groups: int) -> int:
    """With a few filters for each channel, repeating the channels gives the depthwise method one each."""
    return filters // groups if groups == channels > 1 and filters // groups < 8 else 1


def _repeated(x: Array, times: int) -> Array:
    if times == 1:
        return x
    result = empty((len(x), x.shape[1] * times, *x.shape[2:]), x.dtype, channels_last=True)
    copy(x[:, :, None], result.reshape(len(x), -1, times, *x.shape[2:]))
    return result


def convolve(x: Array, weight: Array, bias: Array | None, window: Window, groups: int = 1) -> Array:
    if not len(x):
        return empty((0, len(weight), *window.outputs(x.shape[2:])), x.dtype)
    times = _multiplier(x.shape[1], len(weight), groups)
    x = _repeated(x, times)
    convolution, shape = plan(x.itemsize, x.shape, len(weight), groups * times, window)
    y = empty(shape, x.dtype, channels_last=True)
    convolution.forward(_flat(x), contiguous(weight).reshape(-1), bias, _flat(y))
    return y


def convolve_transposed(x: Array, weight: Array, bias: Array | None, window: Window, groups: int = 1) -> Array:
    """The gradient of a convolution's input, if `x` is that of its output. `window` must not pad with SAME."""
    shape = len(x), weight.shape[1] * groups, *window.transposed_outputs(x.shape[2:])
    y = convolution_gradients(np.broadcast_to(np.empty((), x.dtype), shape), weight, x, window, groups)
    assert y is not None
    return y if bias is None else accumulate(y, bias.reshape(-1, *[1] * (x.ndim - 2)))


def sum_of_planes(dy: Array) -> Array:
    """The gradient of a bias."""
    return sum_to(dy, (dy.shape[1], *[1] * (dy.ndim - 2))).reshape(-1)


def convolution_gradients(
    x: Array,
    weight: Array,
    dy: Array,
    window: Window,
    groups: int = 1,
    *,
    propagate: bool = True,
    weight_gradient: Array | None = None,
    bias_gradient: Array | None = None,
    scale: float = 1,
) -> Array | None:
    """Return the gradient of `x` if `propagate`, and add `scale` times the others to those that are given.

    Without a `weight_gradient`, only the shape of `x` is used.
    """
    if not len(x):
        return zeros(x.shape, dy.dtype) if propagate else None
    filters, times = len(weight), _multiplier(x.shape[1], len(weight), groups)
    shape = (len(x), x.shape[1] * times, *x.shape[2:])
    convolution, _ = plan(dy.itemsize, shape, filters, groups * times, window)
    slopes, source, target = _flat(dy), None, None
    dx = empty(shape, dy.dtype, channels_last=True) if propagate else None
    if weight_gradient is not None:
        source, is_in_order = _flat(_repeated(x, times)), weight_gradient.flags.c_contiguous
        target = weight_gradient.reshape(-1) if is_in_order else zeros((weight_gradient.size,), dy.dtype)
    convolution.backward(
        source, contiguous(weight).reshape(-1), slopes, None if dx is None else _flat(dx), target, scale
    )
    if weight_gradient is not None and target is not None and not is_in_order:
        accumulate(weight_gradient, target.reshape(weight_gradient.shape))
    if bias_gradient is not None:
        accumulate_rows(bias_gradient, slopes.reshape(-1, filters), scale)
    if dx is not None and times > 1:
        return sum_axis(dx.reshape(len(x), -1, times, *x.shape[2:]), 2)[:, :, 0]
    return dx
