"""The array arithmetic that layers are written in. Arguments are trusted to be real arrays of one type."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .._kernels.arrays import empty, empty_like, is_dense, same_layout
from .._runtime.dispatch import kernels
from .._runtime.random import new_key
from .._types import Array, Shape
from ._quantized import QuantizedArray, multiply_quantized


def elementwise(name: str, *operands: Array, settings: tuple[float, ...] = (), out: Array | None = None) -> Array:
    """A function of pyx/pointwise/scalar/ on the operands, broadcast together or to `out`, which may be a view."""
    return kernels[operands[0].itemsize].elementwise.apply(name, operands, settings, out)


def elementwise_sum(name: str, *operands: Array, settings: tuple[float, ...] = ()) -> float:
    """The sum of what `elementwise` would give."""
    return kernels[operands[0].itemsize].elementwise.apply_and_sum(name, operands, settings)


def copy(x: Array, out: Array | None = None) -> Array:
    return kernels[x.itemsize].elementwise.apply("copy", (x,), (), out)


def scaled(x: Array, factor: float, out: Array | None = None) -> Array:
    return kernels[x.itemsize].elementwise.apply("scale", (x,), (factor,), out)


def accumulate(target: Array, x: Array, factor: float = 1) -> Array:
    """target += factor * x"""
    return kernels[x.itemsize].elementwise.apply("add_scaled", (target, x), (factor,), target)


def fill(out: Array, value: float) -> Array:
    return kernels[out.itemsize].elementwise.apply("constant", (), (value,), out)


def clear(out: Array) -> None:
    kernels[out.itemsize].elementwise.apply("constant", (), (0.0,), out)


def zeros(shape: Iterable[int], dtype: np.dtype[Any], channels_last: bool = False) -> Array:
    return fill(empty(shape, dtype, channels_last), 0)


def dense(x: Array) -> Array:
    """`x`, or a copy without gaps in the same memory order."""
    return x if is_dense(x) else copy(x)


def contiguous(x: Array) -> Array:
    """`x`, or a copy in C order. A quantised weight becomes floats."""
    if isinstance(x, QuantizedArray):
        return np.asarray(x)
    return x if x.flags.c_contiguous else copy(x, empty(x.shape, x.dtype))


def laid_out_like(x: Array, template: Array) -> Array:
    """`x`, or a copy of it broadcast to the shape and memory order of the dense `template`."""
    return x if same_layout(x, template) else copy(x, empty_like(template))


def reshaped(x: Array, shape: Sequence[int]) -> Array:
    """A view where the strides allow one, or else a copy."""
    if not x.flags.c_contiguous and [n for n in x.shape if n != 1] != [n for n in shape if n != 1]:
        x = contiguous(x)
    return x.reshape(shape)


def rows(x: Array) -> Array:
    """`x` as a matrix, with its leading dimensions merged."""
    return x if x.ndim == 2 else reshaped(x, (math.prod(x.shape[:-1]), x.shape[-1]))


def power_function(p: float) -> tuple[str, tuple[float, ...]]:
    """The scalar function that suits the exponent, and its settings."""
    if p == 2:
        return "square", ()
    if p % 1 == 0 and abs(p) < 15:
        return "whole_power", (p,)
    return "real_power", (p, {0.0: 1, 1.0: -1}.get(p % 2, math.nan))


def sum_axis(x: Array, axis: int, factor: float = 1, keep: bool = True) -> Array:
    """factor * x.sum(axis, keepdims=keep), for an axis counted from 0."""
    return kernels[x.itemsize].reduction.sum_axis(x if is_dense(x) else copy(x), axis, factor, keep)


def spread(dy: Array, axis: int, factor: float, x: Array) -> Array:
    """The gradient of `sum_axis`, from a `dy` with or without that axis."""
    if x.flags.c_contiguous and dy.flags.c_contiguous:
        return kernels[x.itemsize].reduction.spread(dy, axis, factor, x)
    return scaled(dy.reshape(*x.shape[:axis], 1, *x.shape[axis + 1 :]), factor, empty_like(x))


def sum_to(x: Array, shape: Shape) -> Array:
    """Undo broadcasting: sum `x` down to `shape`. With nothing to sum, the result is a view of `x`."""
    padded = (1,) * (x.ndim - len(shape)) + shape
    for axis in sorted(range(x.ndim), key=lambda axis: -x.shape[axis]):
        if padded[axis] != x.shape[axis]:
            x = sum_axis(x, axis)
    return x.reshape(shape)


def accumulate_rows(target: Array, x: Array, factor: float = 1) -> None:
    """target += factor * x.sum(axis=0), for a matrix and a contiguous vector: the gradient of a bias."""
    kernels[x.itemsize].reduction.sum_axis(x if is_dense(x) else copy(x), 0, factor, True, target)


def matmul(
    a: Array, b: Array, out: Array | None = None, *, scale: float = 1, add: bool = False, bias: Array | None = None
) -> Array:
    """scale * a @ b + bias, stored in or added to `out`: for matrices of any strides, or batches of them.

    `b` may be a quantised weight.
    """
    if isinstance(b, QuantizedArray):
        if a.ndim == 2 and out is None and scale == 1:
            return multiply_quantized(contiguous(a), b, bias)
        b = np.asarray(b)
    if a.ndim == 2 and (out is None or out.flags.c_contiguous):
        return kernels[a.itemsize].matrix.product(a, b, out, scale, add, bias)
    if out is None:
        c = out = empty((*a.shape[:-1], b.shape[-1]), a.dtype)
    elif (c := out).strides[-1] != c.itemsize and c.shape[-1] > 1:
        if c.strides[-2] != c.itemsize or bias is not None:
            result = matmul(a, b, scale=scale, bias=bias)
            return accumulate(out, result) if add else copy(result, out)
        a, b, c = b.swapaxes(-1, -2), a.swapaxes(-1, -2), c.swapaxes(-1, -2)
    if c.ndim == 2:
        kernels[c.itemsize].matrix.product(a, b, c, scale, add, bias)
        return out
    kernels[c.itemsize].matrix.batch_product(a, b, c, scale, add)
    return out if bias is None else accumulate(out, bias)


def softmax(x: Array, axis: int, logarithm: bool = False) -> Array:
    return kernels[x.itemsize].softmax.forward(dense(x), axis, logarithm)


def softmax_gradient(y: Array, dy: Array, axis: int, logarithm: bool = False) -> Array:
    y = dense(y)
    return kernels[y.itemsize].softmax.backward(y, laid_out_like(dy, y), axis, logarithm)


def bernoulli(shape: Shape, dtype: np.dtype[Any], chance: float, value: float = 1) -> Array:
    """Elements that are `value` with the given chance, and otherwise 0."""
    out = empty(shape, dtype)
    kernels[out.itemsize].noise.bernoulli(out.reshape(-1), new_key(), chance, value)
    return out
