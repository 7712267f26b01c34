"""Layers that make a larger array by repeating their input, or a constant."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._graph import Value, concat
from ..._kernels.arrays import as_real, empty, empty_like
from ..._types import Array, Shape
from ...ops._compute import accumulate, copy, sum_axis, sum_to
from .._core.arguments import sizes, whole
from .._core.ownership import GRAD_INPUT, OUTPUT
from .._core.rearranging import AlongDimension, Rearranging, join, new_axis, zeros_like

__all__ = ["Constant", "ExpandSize", "Replicate", "Tile"]


class Replicate(AlongDimension, Rearranging):
    """Repeats the input `nFeature` times along a new dimension, as a read-only view.

    If the input has more than `nInputDims` dimensions, the first is a batch.

    >>> nn.Replicate(3, 2).forward([1.0, 2.0])
    array([[1., 1., 1.],
           [2., 2., 2.]])
    """

    _donates = GRAD_INPUT

    def __init__(
        self, nFeature: int, dimension: int = 1, nInputDims: int | None = None, *, axis: int | None = None
    ) -> None:
        self.nfeatures = whole("nFeature", nFeature, 1)
        self._set_dimension(dimension, axis, nInputDims, 1)

    def _new_axis(self, shape: Shape) -> int:
        batch = self.nInputDims is not None and len(shape) > self.nInputDims and self.axis is None
        return batch + new_axis(shape[batch:], self.dimension, self.axis)

    def _forward(self, x: Array) -> Array:
        self._saved = axis = self._new_axis(x.shape)
        return np.broadcast_to(np.expand_dims(x, axis), (*x.shape[:axis], self.nfeatures, *x.shape[axis:]))

    def _describe(self, x: Value) -> Value:
        axis = self._new_axis(x.shape)
        return x.unsqueeze(axis).expand(*x.shape[:axis], self.nfeatures, *x.shape[axis:])

    def _backward(self, x: Array, dy: Array) -> Array:
        return sum_axis(dy, self._saved).squeeze(self._saved)


class ExpandSize(Rearranging):
    """Repeats dimensions of size 1 to reach `targetSizes`, as a read-only view. A size of -1 stays as it is."""

    def __init__(self, targetSizes: Any) -> None:
        self.targetSizes = sizes("each size", (targetSizes,), -1)

    def _shape_for(self, shape: Shape) -> Shape:
        pairs = list(zip(shape, self.targetSizes, strict=False))
        if len(shape) != len(self.targetSizes) or any(target not in (-1, size) and size != 1 for size, target in pairs):
            raise ValueError(f"expected an input that broadcasts to {self.targetSizes}, got {shape}")
        return tuple(size if target == -1 else target for size, target in pairs)

    def _forward(self, x: Array) -> Array:
        return np.broadcast_to(x, self._shape_for(x.shape))

    def _describe(self, x: Value) -> Value:
        return x.expand(self._shape_for(x.shape))

    def _backward(self, x: Array, dy: Array) -> Array:
        return sum_to(dy, x.shape)


class Tile(AlongDimension, Rearranging):
    """Joins `copies` of the input along one of its dimensions."""

    _donates = OUTPUT | GRAD_INPUT

    def __init__(self, dimension: int = 1, copies: int = 2, *, axis: int | None = None) -> None:
        self._set_dimension(dimension, axis, default=1)
        self.copies = whole("copies", copies, 1)

    def _forward(self, x: Array) -> Array:
        y, self._saved = join([x] * self.copies, self._axis_in(x.shape))
        return y

    def _describe(self, x: Value) -> Value:
        return concat([x] * self.copies, self._axis_in(x.shape))

    def _backward(self, x: Array, dy: Array) -> Array:
        dx = copy(dy[self._saved[0]], empty_like(x))
        for window in self._saved[1:]:
            accumulate(dx, dy[window])
        return dx


class Constant(Rearranging):
    """Outputs `value`, a number or an array, whatever the input. The gradient is zero.

    If the input has more than `nInputDims` dimensions, the first is a batch, and each sample gets the value.
    """

    _donates = OUTPUT | GRAD_INPUT

    def __init__(self, value: Any, nInputDims: int | None = None) -> None:
        self.value = np.atleast_1d(as_real(value, np.dtype(np.float64))).copy()
        self.nInputDims = None if nInputDims is None else whole("nInputDims", nInputDims, 0)

    def _shape_for(self, shape: Shape) -> Shape:
        batch = shape[:1] if self.nInputDims is not None and len(shape) > self.nInputDims else ()
        return batch + np.shape(self.value)

    def _forward(self, x: Array) -> Array:
        return copy(as_real(self.value, x.dtype), empty(self._shape_for(x.shape), x.dtype))

    def _describe(self, x: Value) -> Value:
        return x.graph.constant(as_real(self.value, x.dtype)).expand(self._shape_for(x.shape))

    def _backward(self, x: Array, dy: Array) -> Array:
        return zeros_like(x)
