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
    over a tile of up to 4x4 outputs.
    """
    global _winograd
    _winograd = bool(enabled)


def choose_method(batch: int, channels: int, filters: int, groups: int, out: Shape, window: Window) -> tuple[str, int]:
    """The method, and the side of its output tile: whichever an estimate in processor cycles finds cheapest."""
    if groups == channels == filters > 1:
        return "depthwise", 0
    side, plain = window.kernel[-1], groups == 1 and {*window.stride, *window.dilation} == {1}
    if not plain or window.kernel not in ((3, 3), (5, 5)) or min(channels, filters) < 16:
        return "patches", 0
    before, after = window.padding(out)
    if max(before) >= side or min(after) < 0:
        return "patches", 0

    def cycles(tile: int) -> float:
        points = (tile + side - 1) ** 2 if tile else side**2
        tiles = batch * math.prod(-(-length // (tile or 1)) for length in out)
        transforms = tiles * (channels + filters) / 2 if tile else 0
        return points * (tiles * channels * filters / 16 + transforms + channels * filters * 0.55)

    tile = min((0, 2, 4) if side == 3 else (0, 2), key=cycles)
    return ("winograd" if tile else "patches"), tile


@functools.lru_cache(maxsize=512)
def _plan(
    itemsize: int, shape: Shape, filters: int, groups: int, window: Window, winograd: bool
) -> tuple[Convolution, Shape]:
    batch, channels, *size = shape
    out, pad = window.outputs(tuple(size)), window.padding(tuple(size))[0]
    method, tile = choose_method(batch, channels, filters, groups, out, window)
    if method == "winograd" and not winograd:
        method, tile = "patches", 0
    ones = (1,) * (3 - len(size))
    sides = [(*ones, *values) for values in (size, out, window.kernel, window.stride)]
    sides += [(0,) * len(ones) + pad, ones + window.dilation]
    convolution = kernels[itemsize].convolution.Convolution(method, tile, batch, channels, filters, groups, *sides)
    return convolution, (batch, filters, *out)


def plan(itemsize: int, shape: Shape, filters: int, groups: int, window: Window) -> tuple[Convolution, Shape]:
    """The compiled convolution for a non-empty input of `shape`, and the output's shape."""
    return _plan(itemsize, shape, filters, groups, window, _winograd)


def _flat(images: Array) -> Array:
    """Channels-last images as a vector: a view if they are in that order already."""
    return contiguous(images.transpose(0, *range(2, images.ndim), 1)).reshape(-1)


def prepare(convolution: Convolution, weight: Array) -> Array:
    prepared = empty((convolution.prepared_size,), weight.dtype)
    convolution.prepare(contiguous(weight).reshape(-1), prepared)
    return prepared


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
    convolution.forward(_flat(x), prepare(convolution, weight), bias, _flat(y))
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


def _add_weight_gradient(sums: Array, gradient: Array, scale: float) -> None:
    target = gradient if gradient.flags.c_contiguous else zeros(gradient.shape, gradient.dtype)
    kernels[sums.itemsize].convolution.add_weight_gradient(sums, target.reshape(len(target), -1), scale)
    if target is not gradient:
        accumulate(gradient, target)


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
    slopes, source, sums = _flat(dy), None, None
    dx = empty(shape, dy.dtype, channels_last=True) if propagate else None
    if weight_gradient is not None:
        source = _flat(_repeated(x, times))
        sums = empty((convolution.partial_sums * convolution.weight_size,), dy.dtype)
    if dx is not None or sums is not None:
        convolution.backward(source, contiguous(weight).reshape(-1), slopes, None if dx is None else _flat(dx), sums)
    if weight_gradient is not None and sums is not None:
        _add_weight_gradient(sums.reshape(convolution.partial_sums, -1, filters), weight_gradient, scale)
    if bias_gradient is not None:
        accumulate_rows(bias_gradient, slopes.reshape(-1, filters), scale)
    if dx is not None and times > 1:
        return sum_axis(dx.reshape(len(x), -1, times, *x.shape[2:]), 2)[:, :, 0]
    return dx
