"""Operators that work along whole axes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..._kernels import program
from ..._kernels.arrays import empty
from ..._runtime.dispatch import kernels
from ..._types import Array
from .._compute import contiguous, elementwise, scaled, softmax, softmax_gradient, sum_to
from .._sizes import Dimension, Dimensions
from .operator import BOOL, Gradients, Operator, Type, check_axis, common_type, float_type, with_size
from .stepping import as_numbers, number_type, run_step, sides_around


def _accumulated(function: str, x: Array, axis: int, kept: int) -> Array:
    """All the running results along `axis`, or the last alone. There is at least one."""
    y = np.empty(with_size(x.shape, axis, kept), number_type(x.dtype))
    run_step(program.Accumulate, function, as_numbers(x), y, sides_around(x.shape, axis))
    return y.astype(x.dtype, copy=False)


def split_zeros(factors: Array) -> tuple[Array, Array]:
    """The factors with 1 for each 0, and an array that counts those zeros."""
    is_zero = (factors == 0).astype(factors.dtype)
    return elementwise("add", factors, is_zero), is_zero


def product_of_others(factors: Array, product: Array, zeros: Array) -> Array:
    """For each factor, from the `product` of all those that are not 0 and the number of `zeros`."""
    divisors, is_zero = split_zeros(factors)
    return np.where(zeros == is_zero, elementwise("quotient", product, divisors), factors.dtype.type(0))


class Reduce(Operator):
    """The "sum", "mean", "prod", "max" or "min" over `axes`, which stay with a size of 1.

    Tied extremes share the gradient.
    """

    kind: str
    axes: tuple[int, ...]

    def _reduced(self, shape: Dimensions) -> Dimensions:
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(shape))

    def count(self, x: Any) -> Dimension:
        """The elements that go into each result."""
        return math.prod(x.shape[axis] for axis in self.axes)

    def infer(self, x: Any) -> Type:
        for axis in self.axes:
            check_axis(axis, x)
        if len(set(self.axes)) < len(self.axes):
            raise ValueError(f"expected each axis once, got {self.axes}")
        if x.dtype == BOOL and self.kind not in ("max", "min"):
            raise TypeError(f"cannot take the {self.kind} of booleans")
        return Type(self._reduced(x.shape), float_type(x) if self.kind == "mean" else common_type(x))

    def compute(self, x: Array) -> Array:
        if self.kind == "sum" and x.dtype.kind != "f":
            return np.asarray(x.sum(self.axes, x.dtype, keepdims=True))
        if self.kind == "prod":
            for axis in self.axes if x.size else ():
                x = _accumulated("multiply", x, axis, 1)
            return x if x.size else np.ones(self._reduced(x.shape), x.dtype)
        if self.kind in ("sum", "mean"):
            total = sum_to(x, self._reduced(x.shape))
            return total if self.kind == "sum" else scaled(total, 1 / self.count(x) if self.count(x) else math.nan)
        if x.dtype.kind != "f" or not x.size:
            return np.asarray(getattr(np, self.kind)(x, self.axes, keepdims=True, initial=self._identity(x.dtype)))
        for axis in self.axes:
            outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
            y = empty((outer, inner), x.dtype)
            sign = 1 if self.kind == "max" else -1
            kernels[x.itemsize].selection.extreme(contiguous(x).reshape(outer, -1, inner), y, sign)
            x = y.reshape(*x.shape[:axis], 1, *x.shape[axis + 1 :])
        return x

    def _identity(self, dtype: np.dtype[Any]) -> Any:
        """The extreme of no elements."""
        if dtype.kind in "iu":
            return np.iinfo(dtype).min if self.kind == "max" else np.iinfo(dtype).max
        lowest, highest = (False, True) if dtype == BOOL else (-math.inf, math.inf)
        return lowest if self.kind == "max" else highest

    def gradient(self, dy: Array, y: Array, x: Array) -> Gradients:
        if self.kind in ("sum", "mean"):
            return [np.broadcast_to(dy if self.kind == "sum" else scaled(dy, 1 / max(self.count(x), 1)), x.shape)]
        if self.kind == "prod":
            nonzero, is_zero = split_zeros(x)
            return [elementwise("multiply", dy, product_of_others(x, self.compute(nonzero), sum_to(is_zero, y.shape)))]
        ties = sum_to(elementwise("if_chosen", x, y, np.ones((), x.dtype)), y.shape)
        return [elementwise("if_chosen", x, y, elementwise("quotient", dy, ties))]

    def flops(self, y: Any, x: Any) -> Dimension:
        return math.prod(x.shape)


class CumSum(Operator):
    axis: int

    def infer(self, x: Any) -> Type:
        check_axis(self.axis, x)
        if common_type(x) == BOOL:
            raise TypeError("cannot add booleans")
        return Type(x.shape, x.dtype)

    def compute(self, x: Array) -> Array:
        return _accumulated("add", x, self.axis, x.shape[self.axis]) if x.size else x.copy()

    def gradient(self, dy: Array, y: Array, x: Array) -> Gradients:
        return [np.flip(self.compute(np.flip(dy, self.axis)), self.axis)]


class Softmax(Operator):
    axis: int
    logarithm: bool = False

    def infer(self, x: Any) -> Type:
        check_axis(self.axis, x)
        return Type(x.shape, float_type(x))

    def compute(self, x: Array) -> Array:
        return softmax(x, self.axis, self.logarithm)

    def gradient(self, dy: Array, y: Array, x: Array) -> Gradients:
        return [softmax_gradient(y, dy, self.axis, self.logarithm)]
