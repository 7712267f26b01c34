"""Layers that apply learned numbers to each element.

A parameter broadcasts against the input as in NumPy, from the last dimension backwards, but never enlarges it.
"""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from ..._graph import Value
from ..._kernels.arrays import empty, empty_like, fold
from ..._runtime.dispatch import kernels
from ..._runtime.random import generator
from ..._types import Array
from ...ops._compute import (
    accumulate,
    accumulate_rows,
    copy,
    dense,
    elementwise,
    elementwise_sum,
    laid_out_like,
    sum_axis,
    sum_to,
)
from .._core.arguments import flag, sizes
from .._core.layer import Layer
from .._core.ownership import GRAD_INPUT, OUTPUT

__all__ = ["Add", "CAdd", "CMul", "Mul", "SReLU", "Scale"]

# Batch normalisation's kernels first prepare coefficients, which a small input or few uses of each do not repay.
_MANY_USES, _LARGE = 16, 4096
_LONG_PLANE = 32  # elements; a shorter plane does not fill the vectors of the kernel that sums planes


def _fitted(parameter: Array, x: Array | Value) -> Array:
    """A view of `parameter` that broadcasts to the shape of `x`."""
    extra = max(parameter.ndim - x.ndim, 0)
    fits = all(own in (1, size) for own, size in zip(parameter.shape[::-1], x.shape[::-1], strict=False))
    if not fits or math.prod(parameter.shape[:extra]) != 1:
        raise ValueError(f"expected an input to which shape {parameter.shape} broadcasts, got {x.shape}")
    return parameter.reshape(parameter.shape[extra:]) if extra else parameter


def _channel_axis(parameter: Array, x: Array) -> int | None:
    """The axis of `x` along which alone the parameter varies, if each of its values is used many times."""
    if parameter.size > 1 and parameter.size in parameter.shape and x.size >= max(_MANY_USES * parameter.size, _LARGE):
        return x.ndim - parameter.ndim + parameter.shape.index(parameter.size)
    return None


def _vectors(*arrays: Array | None) -> list[Array | None]:
    return [None if array is None else array.reshape(-1) for array in arrays]


def _add_summed(gradient: Array, terms: Array, scale: float) -> None:
    """Add `scale` times `terms` to `gradient`, summed over the axes along which `gradient` broadcasts."""
    axis = _channel_axis(gradient, terms)
    if axis is None:
        accumulate(gradient, sum_to(terms, gradient.shape), scale)
    else:
        folded = fold(dense(terms), axis)
        accumulate_rows(gradient.reshape(-1), (folded if folded.shape[2] == 1 else sum_axis(folded, 2))[:, :, 0], scale)


class Scaling(Layer):
    """x * weight + bias, where either may be missing."""

    _refuses_by_shape = True
    _donates = OUTPUT | GRAD_INPUT

    _fitted = staticmethod(_fitted)

    def _start(self, size: tuple[int | Sequence[int], ...], *names: str) -> None:
        if not size:
            raise TypeError("expected a size")
        for name in names:
            self._add_parameter(name, sizes("size", size, 1))
        self.reset()

    def reset(self, stdv: builtins.float | None = None) -> Self:
        self._draw_uniform(self._named_parameters()[0][0].size, stdv)
        return self

    def _forward(self, x: Array) -> Array:
        parameters = [self._fitted(array, x) for array in (self.weight, self.bias) if array is not None]
        self._saved = None
        axis = _channel_axis(parameters[0], x)
        if axis is None:
            function = "add" if self.weight is None else "multiply" if self.bias is None else "affine_map"
            return elementwise(function, x, *parameters, out=empty_like(x))
        # This is batch normalisation with mean 0 and variance 1, whose kernels need no broadcasting.
        channels, (weight, bias) = x.shape[axis], _vectors(self.weight, self.bias)
        state = weight, bias, np.zeros(channels, x.dtype), np.ones(channels, x.dtype)
        x, kernel = dense(x), kernels[x.itemsize].batch_norm
        self._saved = _, statistics = axis, kernel.find_statistics(x, axis, *state, 0, 0, False)
        return kernel.forward(x, axis, statistics)

    def _describe(self, x: Value) -> Value:
        y = x if self.weight is None else x * self._fitted(self.weight, x)
        return y if self.bias is None else y + self._fitted(self.bias, x)

    def _gradients(self, x: Array, dy: Array, scale: builtins.float | None, propagate: bool) -> Array | None:
        if self._saved is not None:
            dy = dense(dy)
            if self.weight is not None:
                return self._scale_channels_back(x, dy, scale, propagate)
            planes = fold(dy, self._saved[0])
            must_copy = propagate and not self._may_overwrite_gradient(dy)
            if scale is not None and must_copy and planes.shape[2] >= _LONG_PLANE:
                dx, sums = empty_like(dy), empty(planes.shape[:2], dy.dtype)
                kernels[dy.itemsize].shift.copy_and_sum(planes, fold(dx, self._saved[0]), sums)
                accumulate_rows(self.gradBias.reshape(-1), sums, scale)
                return dx
        if scale is not None:
            self._accumulate(x, dy, scale)
        return self._backward(x, dy) if propagate else None

    def _backward(self, x: Array, dy: Array) -> Array:
        in_place = self._may_overwrite_gradient(dy)
        if self.weight is None:
            return dy if in_place else copy(dy)
        return elementwise("multiply", dy, self._fitted(self.weight, dy), out=dy if in_place else None)

    def _accumulate(self, x: Array, dy: Array, scale: builtins.float) -> None:
        if self.bias is not None:
            _add_summed(self._fitted(self.gradBias, dy), dy, scale)
        if self.weight is not None and self.weight.size == 1:
            self.gradWeight += scale * elementwise_sum("multiply", x, dy)
        elif self.weight is not None:
            _add_summed(self._fitted(self.gradWeight, dy), elementwise("multiply", x, dy), scale)

    def _scale_channels_back(self, x: Array, dy: Array, scale: builtins.float | None, propagate: bool) -> Array | None:
        axis, statistics = self._saved
        dx = None if not propagate else dy if self._may_overwrite_gradient(dy) else empty_like(dy)
        gradients = (None, None) if scale is None else (self.gradWeight, None if self.bias is None else self.gradBias)
        arrays = laid_out_like(x, dy), axis, statistics, dy, dx
        weight, d_weight, d_bias = _vectors(self.weight, *gradients)
        kernels[x.itemsize].batch_norm.backward(*arrays, weight, d_weight, d_bias, scale or 0, False)
        return dx


class CMul(Scaling):
    r""":math:`y = x \odot w`. `weight` has the given size, and starts uniform within 1 / sqrt(its element count).

    >>> per_channel = nn.CMul(1, 3, 1, 1)
    >>> per_channel.forward(np.ones((8, 3, 5, 5))).shape
    (8, 3, 5, 5)
    """

    def __init__(self, *sizes: int | Sequence[int], size: int | Sequence[int] | None = None) -> None:
        self._start(sizes if size is None else (*sizes, size), "weight")


class CAdd(Scaling):
    """:math:`y = x + b`. `bias` has the given size, and starts uniform within 1 / sqrt(its element count)."""

    def __init__(self, *sizes: int | Sequence[int], size: int | Sequence[int] | None = None) -> None:
        self._start(sizes if size is None else (*sizes, size), "bias")


class Scale(Scaling):
    """:class:`CMul` and then :class:`CAdd` in one pass, with a `weight` and a `bias` of the same `size`."""

    def __init__(self, size: int | Sequence[int]) -> None:
        self._start((size,), "weight", "bias")


class Mul(Scaling):
    """Multiplies by one learned number. `weight` is ``(1,)`` and starts uniform in [-1, 1]."""

    def __init__(self) -> None:
        self._start((1,), "weight")


class Add(Scaling):
    """Adds a `bias` of size `inputDimension`, or with `scalar` one number. It starts within 1 / sqrt(its length)."""

    def __init__(self, inputDimension: int | Sequence[int], scalar: bool = False) -> None:
        self.scalar = flag("scalar", scalar)
        self._start((1 if scalar else inputDimension,), "bias")

    def reset(self, stdv: builtins.float | None = None) -> Self:
        self._draw_uniform(len(self.bias), stdv)
        return self


class SReLU(Layer):
    r"""The S-shaped rectifier: :math:`t + a (x - t)` beyond each of two learned knees, and :math:`x` between them.

    `tRight` and `aRight` apply where ``x >= tRight``, and otherwise `tLeft` and `aLeft` where ``x <= tLeft``. All four
    have `shape`, that of a sample, with the dimensions in `sharedAxes` (counted from 1) reduced to one element.
    `tLeft` starts at 0 and `aRight` at 1. `aLeft` is uniform within sqrt(3 / its element count), and `tRight` is the
    magnitude of such a number.
    """

    parameterNames = ("tLeft", "aLeft", "tRight", "aRight")
    _donates = OUTPUT | GRAD_INPUT

    tLeft: Array
    aLeft: Array
    tRight: Array
    aRight: Array
    gradTLeft: Array
    gradALeft: Array
    gradTRight: Array
    gradARight: Array

    def __init__(self, shape: Sequence[int], sharedAxes: Sequence[int] | None = None) -> None:
        sample = sizes("shape", (shape,), 1)
        shared = () if sharedAxes is None else sizes("sharedAxes", (sharedAxes,), 1)
        if max(shared, default=0) > len(sample):
            raise ValueError(f"expected sharedAxes from 1 to {len(sample)}, got {list(shared)}")
        for name in self.parameterNames:
            self._add_parameter(name, tuple(1 if i in shared else size for i, size in enumerate(sample, 1)))
        self.reset()

    def reset(self, stdv: builtins.float | None = None) -> Self:
        self._draw_uniform(self.aLeft.size / 3, stdv, "aLeft")
        bound = math.sqrt(3 / self.tRight.size) if stdv is None else stdv * math.sqrt(3)
        self.tRight[...] = generator().uniform(0, bound, self.tRight.shape)
        self.tLeft.fill(0)
        self.aRight.fill(1)
        return self

    def _forward(self, x: Array) -> Array:
        knees = _fitted(self.tLeft, x), _fitted(self.tRight, x)
        side = elementwise("srelu_side", x, *knees)
        knee = elementwise("srelu_choose", side, *knees, settings=(0,))
        slope = elementwise("srelu_choose", side, _fitted(self.aLeft, x), _fitted(self.aRight, x), settings=(1,))
        self._saved = side, knee, slope
        return elementwise("srelu_bend", x, knee, slope)

    def _describe(self, x: Value) -> Value:
        tLeft, aLeft, tRight, aRight = (_fitted(getattr(self, name), x) for name in self.parameterNames)
        left, right = (x - tLeft) * aLeft + tLeft, (x - tRight) * aRight + tRight
        return (x >= tRight).where(right, (x <= tLeft).where(left, x))

    def _backward(self, x: Array, dy: Array) -> Array:
        return elementwise("multiply", dy, self._saved[2])

    def _accumulate(self, x: Array, dy: Array, scale: builtins.float) -> None:
        side, knee, slope = self._saved
        d_knee, d_slope = elementwise("less_product", dy, dy, slope), elementwise("gap_times", x, knee, dy)
        for gradient, terms, wanted in (
            (self.gradTLeft, d_knee, -1),
            (self.gradALeft, d_slope, -1),
            (self.gradTRight, d_knee, 1),
            (self.gradARight, d_slope, 1),
        ):
            _add_summed(gradient, elementwise("srelu_only", side, terms, settings=(wanted,)), scale)
