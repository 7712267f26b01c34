"""Layers that make a larger array by repeating their input, or a constant."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._kernels.arrays import as_real, empty, empty_like
from ..._types import Array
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

    def _forward(self, x: Array) -> Array:
        batch = self.nInputDims is not None and x.ndim > self.nInputDims and self.axis is None
        self._saved = axis = batch + new_axis(x.shape[batch:], self.dimension, self.axis)
        return np.broadcast_to(np.expand_dims(x, axis), (*x.shape[:axis], self.nfeatures, *x.shape[axis:]))

    def _backward(self, x: Array, dy: Array) -> Array:
        return sum_axis(dy, self._saved).squeeze(self._saved)


class ExpandSize(Rearranging):
    """Repeats dimensions of size 1 to reach `targetSizes`, as a read-only view. A size of -1 stays as it is."""

    def __init__(self, targetSizes: Any) -> None:
        self.targetSizes = sizes("each size", (targetSizes,), -1)

    def _forward(self, x: Array) -> Array:
        pairs = list(zip(x.shape, self.targetSizes, strict=False))
        if x.ndim != len(self.targetSizes) or any(size != 1 and target not in (size, -1) for size, target in pairs):
            raise ValueError(f"expected an input that broadcasts to {self.targetSizes}, got {x.shape}")
        return np.broadcast_to(x, [size if target == -1 else target for size, target in pairs])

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

    def _forward(self, x: Array) -> Array:
        value = as_real(self.value, x.dtype)
        batch = x.shape[:1] if self.nInputDims is not None and x.ndim > self.nInputDims else ()
        return copy(value, empty(batch + value.shape, x.dtype))

    def _backward(self, x: Array, dy: Array) -> Array:
        return zeros_like(x)
