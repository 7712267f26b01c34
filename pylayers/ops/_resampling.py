"""Linear maps that act on each axis by itself.

A *rule* is a tuple of a function below and its settings. Given an axis's size first, the function returns two tables
with a row for each output: the positions that it draws on, and their weights. Positions outside the axis hold zeros.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._kernels.arrays import empty, empty_like, fold
from .._runtime.dispatch import kernels
from .._types import Array, Shape
from ._compute import contiguous, copy, dense
from ._pooling import Axis, Method, pixel_rows

Rule = tuple[Any, ...]
Taps = tuple[Array, Any]


def zero_padded(size: int, before: int, after: int) -> Taps:
    if size + before + after < 1:
        raise ValueError(f"expected a size of more than the {-before - after} that is cropped, got {size}")
    return np.arange(-before, size + after)[:, None], 1


def replicated(size: int, before: int, after: int) -> Taps:
    return zero_padded(size, before, after)[0].clip(0, size - 1), 1


def reflected(size: int, before: int, after: int) -> Taps:
    if max(before, after) >= size:
        raise ValueError(f"expected a size of more than the padding of {max(before, after)}, got {size}")
    return size - 1 - abs(size - 1 - abs(zero_padded(size, before, after)[0])), 1


def unchanged(size: int) -> Taps:
    return np.arange(size)[:, None], 1


def filtered(size: int, weights: tuple[float, ...]) -> Taps:
    """Centred on each element; an even filter reaches further back."""
    return np.arange(size)[:, None] + np.arange(len(weights)) - len(weights) // 2, weights


def window_sums(size: int, width: int, stride: int) -> Taps:
    if size < width:
        raise ValueError(f"expected a size of at least the window's {width}, got {size}")
    return np.arange(0, size - width + 1, stride)[:, None] + np.arange(width), 1


def pooled(size: int, axis: Axis, method: Method) -> Taps:
    """The sums or means of sliding windows."""
    positions = np.arange(axis.outputs)[:, None] * axis.stride - axis.before + np.arange(axis.kernel) * axis.dilation
    if method == Method.SUM:
        return positions, 1
    counted = positions < size + axis.after if method == Method.MEAN else (positions >= 0) & (positions < size)
    return positions, 1 / np.maximum(counted.sum(1, keepdims=True), 1)


@functools.lru_cache(256)
def compile_rule(rule: Rule, size: int, itemsize: int, transposed: bool) -> Any:
    if size < 1:
        raise ValueError("expected a size of at least 1 along each axis of a plane, got 0")
    positions, weights = np.broadcast_arrays(*rule[0](size, *rule[1:]))
    used = (positions >= 0) & (positions < size) & (weights != 0)  # a weight of zero would still pass on a NaN
    targets, sources, length = used.nonzero()[0], positions[used].astype(np.intp), len(positions)
    if transposed:
        size, length, targets, sources = length, size, sources, targets
    order = targets.argsort(kind="stable")
    return kernels[itemsize].resampling.Map(
        size, length, targets[order], sources[order], weights[used][order].astype(float)
    )


def _apply(x: Array, y: Array, maps: list[Any]) -> None:
    unused = compile_rule((unchanged,), 1, x.itemsize, False)
    kernels[x.itemsize].resampling.apply(x, y, *[unused] * (3 - len(maps)), *maps)


def resample(x: Array, rules: Sequence[Rule], transposed_to: Sequence[int] | None = None) -> Array:
    """Apply a rule to each axis after (batch, planes). Given the sizes that they started from, apply the transposes."""
    sizes = x.shape[2:] if transposed_to is None else transposed_to
    maps = [compile_rule(rule, n, x.itemsize, transposed_to is not None) for rule, n in zip(rules, sizes, strict=True)]
    planar = x.flags.c_contiguous
    y = empty((*x.shape[:2], *[each.length for each in maps]), x.dtype, not planar)
    if y.size and planar:
        planes = math.prod(x.shape[:2])
        _apply(x.reshape(planes, -1, 1), y.reshape(planes, -1, 1), maps)
    elif y.size:
        _apply(pixel_rows(x), pixel_rows(y), maps)
    return y


def resample_axis(x: Array, axis: int, rule: Rule, transposed_to: int | None = None) -> Array:
    """`resample` along any one axis."""
    size = x.shape[axis] if transposed_to is None else transposed_to
    mapping = compile_rule(rule, size, x.itemsize, transposed_to is not None)
    shape = (*x.shape[:axis], mapping.length, *x.shape[axis + 1 :])
    if not x.size:
        return empty(shape, x.dtype)
    x = dense(x) if x.shape[axis] > 1 else contiguous(x)  # an axis of one element has no place in the memory order
    y = empty_like(x, shape)
    source = fold(x, axis)
    _apply(source, fold(y, axis).reshape(len(source), mapping.length, -1), [mapping])
    return y


def resample_axes(x: Array, rules: Mapping[int, Rule], transposed_to: Shape | None = None) -> Array:
    """`resample` along any axes. `transposed_to` is a whole shape. The result is a new array."""
    if not rules:
        return copy(x)
    if x.ndim <= 5 and min(rules) >= 2:
        sizes = None if transposed_to is None else transposed_to[2:]
        return resample(x, [rules.get(axis, (unchanged,)) for axis in range(2, x.ndim)], sizes)
    for axis, rule in rules.items():
        x = resample_axis(x, axis, rule, None if transposed_to is None else transposed_to[axis])
    return x
