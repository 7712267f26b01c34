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

    It is several times as fast for small kernels. In return it rounds more, and spreads a NaN or an infinity over every
    tile that reads it, of up to 4x4 outputs or 7 in a row. Rounding errors spread likewise, so a causal layer's output
    can depend on later frames in its last bits.
    """
    global _winograd
    _winograd = bool(enabled)


# Costs, in the time that one point takes to multiply one channel by one filter for one tile.
_TRANSFORM_COST = 8  # of one plane of a tile at one point
_WEIGHT_COST = 9  # of reading or transforming one weight at one point
_FEWEST_WINOGRAD_PLANES = 16  # a vector's worth
_LINE_POINTS = 8  # of a tile that is one row high


def _tile_widths(kernel: Shape) -> list[int]:
    """Those that Winograd's method has for a kernel of three axes."""
    _, height, width = kernel
    if height == 1 and 1 < width < _LINE_POINTS:
        return [_LINE_POINTS + 1 - width]
    return {(3, 3): [2, 4], (5, 5): [2]}.get((height, width), [])


def choose_method(batch: int, channels: int, filters: int, groups: int, size: Shape, window: Window) -> tuple[str, int]:
    """For three axes: the method and the width of its output tile, whichever an estimate finds cheapest."""
    if groups == channels == filters > 1:
        return "depthwise", 0
    if groups > 1 or max(window.stride) > 1 or min(channels, filters) < _FEWEST_WINOGRAD_PLANES:
        return "patches", 0
    if min(window.padding(size)[1]) < 0:
        return "patches", 0
    out, inputs, (_, height, width) = window.outputs(size), channels * window.kernel[0], window.kernel

    def cost(tile: int) -> int:
        if not tile:
            return height * width * inputs * filters * (batch * math.prod(out) + _WEIGHT_COST)
        rows = tile if height > 1 else 1
        sides = zip(out, (1, rows, tile), (1, *window.dilation[1:]), strict=True)
        tiles = batch * math.prod(-(-length // (side * apart)) * apart for length, side, apart in sides)
        transforms = tiles * (inputs + filters) * _TRANSFORM_COST
        return (rows + height - 1) * (tile + width - 1) * (inputs * filters * (tiles + _WEIGHT_COST) + transforms)

    tile = min([0, *_tile_widths(window.kernel)], key=cost)
    return ("winograd" if tile else "patches"), tile


def _as_volume(size: Shape, window: Window, groups: int) -> tuple[Shape, Window]:
    """The same convolution with three axes, arranged so that Winograd's tiles fit its kernel if they can."""
    gaps = [apart if kernel > 1 else 1 for kernel, apart in zip(window.kernel, window.dilation, strict=True)]
    axes = list(zip(size, window.kernel, window.stride, *window.padding(size), gaps, strict=True))
    unit = 1, 1, 1, 0, 0, 1
    if groups == 1 < len(axes) and axes[-1][1:5] == unit[1:5] and axes[-2][2] == 1 < axes[-2][1]:
        # A kernel that is one column wide is a dilated one on the rows put end to end.
        (length, kernel, stride, before, after, dilation), width = axes[-2], axes[-1][0]
        axes[-2:] = [(length * width, kernel, stride, before * width, after * width, dilation * width)]
    if groups == 1 and len(axes) == 2 and not _tile_widths((1, axes[0][1], axes[1][1])):
        axes.insert(1, unit)  # its rows become frames, which tiles of one row take as further channels
    sizes, taps, strides, befores, afters, dilations = zip(*[unit] * (3 - len(axes)), *axes, strict=True)
    return sizes, Window(taps, strides, tuple(zip(befores, afters, strict=True)), dilations)


@functools.lru_cache(maxsize=512)
def _plan(
    itemsize: int, shape: Shape, filters: int, groups: int, window: Window, transposed: bool, winograd: bool
) -> tuple[Convolution, Shape]:
    planes, result = (shape[0], shape[1], filters, groups), (shape[0], filters, *window.outputs(shape[2:]))
    size, volume = _as_volume(shape[2:], window, groups)
    method, tile = choose_method(*planes, size, volume)
    if method == "winograd" and not winograd:
        method, tile = "patches", 0
    sides = size, volume.outputs(size), volume.kernel, volume.stride, volume.padding(size)[0], volume.dilation
    return kernels[itemsize].convolution.Convolution(method, tile, *planes, *sides, transposed), result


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
