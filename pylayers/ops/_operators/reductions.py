"""Operators that work along whole axes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..._kernels.arrays import empty
from ..._runtime.dispatch import kernels
from ..._types import Array
from .._compute import contiguous, elementwise, scaled, softmax, softmax_gradient, sum_to
from .._sizes import Dimension, Dimensions
from .operator import BOOL, Gradients, Operator, Type, check_axis, common_type, float_type


class Reduce(Operator):
    """The "sum", "mean", "max" or "min" over `axes`, which stay with a size of 1. Tied extremes share the gradient."""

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
        if x.dtype == BOOL and self.kind in ("sum", "mean"):
            raise TypeError("cannot add booleans")
        return Type(self._reduced(x.shape), float_type(x) if self.kind == "mean" else common_type(x))

    def compute(self, x: Array) -> Array:
        if self.kind == "sum" and x.dtype.kind != "f":
            return np.asarray(x.sum(self.axes, x.dtype, keepdims=True))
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
        ties = sum_to(elementwise("if_chosen", x, y, np.ones((), x.dtype)), y.shape)
        return [elementwise("if_chosen", x, y, elementwise("quotient", dy, ties))]

    def flops(self, y: Any, x: Any) -> Dimension:
        return math.prod(x.shape)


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
