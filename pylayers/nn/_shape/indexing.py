"""Layers that pick elements by indices or masks. Indices and masks get gradients of zero."""

from __future__ import annotations

import builtins

import numpy as np

from ..._graph import Value
from ..._kernels.arrays import as_real, empty_like, fold, get_default_dtype
from ..._runtime.dispatch import kernels
from ..._types import Activity, Array
from ...ops import _operators as op
from ...ops._compute import contiguous, dense, elementwise, fill, laid_out_like, sum_to, zeros
from .._core.arguments import as_indices, flag, number, whole
from .._core.description import as_value
from .._core.layer import Layer
from .._core.ownership import GRAD_INPUT, OUTPUT
from .._core.rearranging import AlongDimension, Rearranging, expect_table, zeros_like

__all__ = ["Index", "MaskedSelect", "Masking", "OneHot"]


def _as_selector(value: Activity) -> Array:
    """Indices or a mask as an array. Integers keep their type, since float32 would round large ones."""
    array = np.asarray(value)
    return array if array.dtype.kind in "iub" else as_real(array)


def indices_from_zero(given: Activity, count: int, zeroBased: bool) -> Value:
    """What `as_indices` is to a forward pass, for a description."""
    return op.Indices(0 if zeroBased else 1, count)(as_value(given))


def zero_where_padded(y: Value, x: Value, leading: int, padding: float = 0) -> Value:
    """`y`, with zeros at each index of the `leading` axes where all of `x` equals `padding`."""
    if y.ndim < leading or y.shape[:leading] != x.shape[:leading]:
        raise ValueError(f"expected a result whose shape starts with {x.shape[:leading]}, got {y.shape}")
    return is_unlike(x, leading, padding).unsqueeze(*range(leading, y.ndim)).where(y, 0)


def is_unlike(x: Value, leading: int, padding: float = 0) -> Value:
    """For each index of the `leading` axes, whether any of `x` differs from `padding`."""
    return x.not_equal(padding).astype(x.dtype).sum(range(leading, x.ndim)).not_equal(0)


def _take(x: Array, axis: int, indices: Array) -> Array:
    x = dense(x)
    whole, y = fold(x, axis), empty_like(x, (*x.shape[:axis], len(indices), *x.shape[axis + 1 :]))
    kernels[x.itemsize].selection.take(whole, indices, fold(y, axis).reshape(len(whole), len(indices), whole.shape[2]))
    return y


def _take_gradient(x: Array, axis: int, indices: Array, dy: Array) -> Array:
    dx = fill(empty_like(x), 0)
    whole, part = fold(dx, axis), fold(laid_out_like(dy, empty_like(dx, dy.shape)), axis)
    kernels[x.itemsize].selection.add_taken(whole, indices, part.reshape(len(whole), len(indices), whole.shape[2]))
    return dx


class Picking(Rearranging):
    _donates = OUTPUT

    def _accept(self, input: Activity) -> list[Array]:
        expect_table(input, 2)
        return [as_real(input[0]), _as_selector(input[1])]

    def _no_gradient(self, x: list[Array]) -> Array:
        return zeros(x[1].shape, x[0].dtype)


class Index(AlongDimension, Picking):
    """From ``[array, indices]`` to the entries of a dimension at a vector of indices, which may repeat.

    >>> nn.Index(1).forward([np.array([10.0, 20.0]), [2, 1, 2]])
    array([20., 10., 20.])
    """

    def __init__(self, dimension: int | None = None, *, axis: int | None = None, zeroBased: bool = False) -> None:
        self._set_dimension(dimension, axis)
        self.zeroBased = flag("zeroBased", zeroBased)

    def _forward(self, x: list[Array]) -> Array:
        (array, indices), axis = x, self._axis_in(x[0].shape)
        if indices.ndim != 1:
            raise ValueError(f"expected a vector of indices, got shape {indices.shape}")
        self._saved = axis, as_indices(indices, array.shape[axis], self.zeroBased, what="index")
        return _take(array, *self._saved)

    def _describe(self, x: Activity) -> Value:
        expect_table(x, 2)
        array, indices = as_value(x[0]).real(), as_value(x[1])
        if indices.ndim != 1:
            raise ValueError(f"expected a vector of indices, got shape {indices.shape}")
        axis = self._axis_in(array.shape)
        return array.take(indices_from_zero(indices, array.shape[axis], self.zeroBased), axis)

    def _backward(self, x: list[Array], dy: Array) -> list[Array]:
        axis, indices = self._saved
        return [_take_gradient(x[0], axis, indices, dy), self._no_gradient(x)]


class MaskedSelect(Picking):
    """From ``[array, mask]`` to the vector of the elements, in C order, at which the mask is not zero."""

    def _forward(self, x: list[Array]) -> Array:
        array, mask = x
        if mask.shape != array.shape:
            raise ValueError(f"expected a mask of shape {array.shape}, got {mask.shape}")
        self._saved = np.flatnonzero(mask.astype(bool, copy=False))
        return _take(contiguous(array).reshape(-1), 0, self._saved)

    def _backward(self, x: list[Array], dy: Array) -> list[Array]:
        dx = zeros(x[0].shape, dy.dtype)
        kernels[dy.itemsize].selection.add_taken(dx.reshape(1, -1, 1), self._saved, contiguous(dy).reshape(1, -1, 1))
        return [dx, self._no_gradient(x)]


class OneHot(Rearranging):
    """Turns each index into a vector of `outputSize` zeros with a 1 at that place, along a new last dimension.

    >>> nn.OneHot(3).forward([3, 1])
    array([[0., 0., 1.],
           [1., 0., 0.]], dtype=float32)
    """

    _donates = OUTPUT | GRAD_INPUT

    def __init__(self, outputSize: int, *, zeroBased: bool = False) -> None:
        self.outputSize, self.zeroBased = whole("outputSize", outputSize, 1), flag("zeroBased", zeroBased)

    def _accept(self, input: Activity) -> Array:
        return _as_selector(input)

    def _forward(self, x: Array) -> Array:
        indices = as_indices(x, self.outputSize, self.zeroBased, what="index")
        y = zeros((*x.shape, self.outputSize), x.dtype if x.dtype.kind == "f" else get_default_dtype())
        np.put_along_axis(y, indices[..., None], 1, -1)
        return y

    def _describe(self, x: Activity) -> Value:
        indices = indices_from_zero(x, self.outputSize, self.zeroBased)
        dtype = x.dtype if x.dtype.kind == "f" else get_default_dtype()
        return indices.unsqueeze(-1).equal(x.graph.arange(self.outputSize)).astype(dtype)

    def _backward(self, x: Array, dy: Array) -> Array:
        return zeros_like(x)


class Masking(Layer):
    """Zeroes each step of ``(N, T, ...)`` that equals `maskValue` throughout, and its gradient."""

    _donates = OUTPUT | GRAD_INPUT

    def __init__(self, maskValue: builtins.float = 0) -> None:
        self.maskValue = number("maskValue", maskValue)

    def _forward(self, x: Array) -> Array:
        if x.ndim < 2:
            raise ValueError(f"expected an input of shape (N, T, ...), got {x.shape}")
        self._saved = sum_to(elementwise("differs", x, settings=(self.maskValue,)), x.shape[:2] + (1,) * (x.ndim - 2))
        return elementwise("if_present", self._saved, x)

    def _describe(self, x: Value) -> Value:
        return zero_where_padded(x, x, 2, self.maskValue)

    def _backward(self, x: Array, dy: Array) -> Array:
        return elementwise("if_present", self._saved, dy)
