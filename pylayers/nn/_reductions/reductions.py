"""Layers that reduce one dimension, or divide by such a reduction."""

from __future__ import annotations

import builtins
import math
from typing import Any, ClassVar, Self

from ..._graph import Value
from ..._kernels.arrays import as_real, empty_like, fold, same_layout
from ..._runtime.dispatch import kernels
from ..._types import Activity, Array
from ...ops._compute import dense, elementwise, fill, laid_out_like, power_function, spread, sum_axis
from ...ops._sum import mean_factor
from .._core.arguments import check_dimension, flag, number, resolve_axis, warn_of_ignored_dimension, whole
from .._core.layer import Layer, expect_rank
from .._core.ownership import GRAD_INPUT, OUTPUT
from .._core.rearranging import AlongDimension

__all__ = ["Max", "Mean", "Min", "Normalize", "Sum"]


class Sum(Layer):
    """The sum over one dimension, or with `sizeAverage` the mean.

    A negative `dimension` is first resolved against the input's rank. Then, if `nInputDims` is positive and the input
    has one dimension more, it moves up by one. `squeeze` drops the summed dimension, and a result of one element is
    then 0-d. The gradOutput may have the summed dimension or not.

    >>> nn.Sum(2).forward([[1.0, 2.0], [3.0, 4.0]])
    array([3., 7.])
    """

    _refuses_by_shape = True
    _donates = OUTPUT | GRAD_INPUT

    def __init__(
        self,
        dimension: int = 1,
        nInputDims: int = -1,
        sizeAverage: bool = False,
        squeeze: bool = True,
        *,
        axis: int | None = None,
    ) -> None:
        self.dimension, self.axis = check_dimension(dimension, axis, 1)
        warn_of_ignored_dimension(self)
        self.nInputDims = -1 if nInputDims is None else whole("nInputDims", nInputDims)
        self.sizeAverage, self.squeeze = flag("sizeAverage", sizeAverage), flag("squeeze", squeeze)

    def changeSumDims(self, d: int) -> Self:
        """Sum over dimension `d` from now on."""
        self.dimension, self.axis = check_dimension(d, None)
        return self

    def _axis_of(self, x: Array | Value) -> int:
        dimension = self.dimension
        if 0 > dimension >= -x.ndim:
            dimension += x.ndim + 1
        return resolve_axis(x.shape, dimension, self.axis, self.nInputDims)

    def _forward(self, x: Array) -> Array:
        axis = self._axis_of(x)
        factor = mean_factor(x.shape[axis]) if self.sizeAverage else 1.0
        y = sum_axis(x, axis, factor, not self.squeeze)
        self._saved = axis, factor
        return self._squeezed(y) if self.squeeze else y

    def _describe(self, x: Value) -> Value:
        y = x.reduce("mean" if self.sizeAverage else "sum", self._axis_of(x), keepdims=not self.squeeze)
        return self._squeezed(y) if self.squeeze else y

    def _squeezed(self, y: Any) -> Any:
        """The final shape of a result that has lost the summed dimension. It differs only for a single element."""
        return y.reshape(()) if y.size == 1 else y

    def _accept_gradient(self, gradOutput: Activity, x: Array) -> Array:
        dy, y = as_real(gradOutput, x.dtype), self._result
        if same_layout(dy, y):
            return dy
        before, after = x.shape[: self._saved[0]], x.shape[self._saved[0] + 1 :]
        if dy.shape in ((*before, 1, *after), (*before, *after)) or dy.size == y.size == 1:
            return dy
        raise ValueError(f"expected gradOutput of shape {y.shape}, got {dy.shape}")

    def _gradients(self, x: Array, dy: Array, scale: builtins.float | None, propagate: bool) -> Array | None:
        axis, factor = self._saved
        return spread(dy, axis, factor, x) if propagate else None


class Mean(Sum):
    """The mean over one dimension, which `squeeze` drops unless it is the only one.

    If the input has one dimension more than `nInputDims`, the first is a batch. A negative `dimension` counts from the
    end either way, unlike that of :class:`Sum`.
    """

    def __init__(
        self, dimension: int = 1, nInputDims: int = -1, squeeze: bool = True, *, axis: int | None = None
    ) -> None:
        super().__init__(dimension, nInputDims, True, squeeze, axis=axis)

    def _axis_of(self, x: Array | Value) -> int:
        return resolve_axis(x.shape, self.dimension, self.axis, self.nInputDims)

    def _squeezed(self, y: Any) -> Any:
        return y if y.ndim else y.reshape(1)


def _expect_entries(x: Array | Value, axis: int) -> None:
    if not x.shape[axis]:
        raise ValueError(f"expected at least one entry in dimension {axis + 1}, got shape {x.shape}")


def extreme(x: Array, axis: int, sign: int = 1) -> Array:
    """The maximum, or for a `sign` of -1 the minimum, with a size of 1 in place of `axis`."""
    _expect_entries(x, axis)
    x = dense(x)
    y, folded = empty_like(x, (*x.shape[:axis], 1, *x.shape[axis + 1 :])), fold(x, axis)
    kernels[x.itemsize].selection.extreme(folded, fold(y, axis).reshape(folded.shape[::2]), sign)
    return y


def extreme_gradient(x: Array, axis: int, y: Array, dy: Array) -> Array:
    x = dense(x)
    dx, folded, template = empty_like(x), fold(x, axis), empty_like(x, y.shape)
    y, dy = (fold(laid_out_like(array, template), axis).reshape(folded.shape[::2]) for array in (y, dy))
    kernels[x.itemsize].selection.extreme_gradient(folded, y, dy, fold(dx, axis))
    return dx


class Extreme(AlongDimension, Layer):
    _sign: ClassVar[int]
    _donates = GRAD_INPUT

    def __init__(self, dimension: int = 1, nInputDims: int | None = None, *, axis: int | None = None) -> None:
        self._set_dimension(dimension, axis, nInputDims, 1)

    def _forward(self, x: Array) -> Array:
        axis = self._axis_in(x.shape)
        y = extreme(x, axis, self._sign)
        self._saved = axis, y
        return y.squeeze(axis) if y.ndim > 1 else y

    def _describe(self, x: Value) -> Value:
        axis = self._axis_in(x.shape)
        _expect_entries(x, axis)
        return x.reduce("max" if self._sign > 0 else "min", axis, keepdims=x.ndim == 1)

    def _backward(self, x: Array, dy: Array) -> Array:
        axis, y = self._saved
        return extreme_gradient(x, axis, y, dy.reshape(y.shape))


class Max(Extreme):
    """The maximum over one dimension, which is dropped unless it is the only one. The first maximum gets the gradient.

    If the input has one dimension more than `nInputDims`, the first is a batch.
    """

    _sign = 1


class Min(Extreme):
    """The minimum over one dimension; otherwise as :class:`Max`."""

    _sign = -1


class Normalize(Layer):
    r""":math:`x / (\sum |x|^p + \epsilon)^{1/p}` over the `C` of ``([N,] C)``, or over `axis` of any shape.

    For an infinite `p` the divisor is :math:`\max |x| + \epsilon`.

    >>> nn.Normalize(2).forward([3.0, 4.0])
    array([0.6, 0.8])
    """

    _donates = GRAD_INPUT

    def __init__(self, p: builtins.float, eps: builtins.float = 1e-10, *, axis: int | None = None) -> None:
        if not (number("p", p) > 0 and number("eps", eps) >= 0):
            raise ValueError(f"expected p above 0 and eps of at least 0, got {p} and {eps}")
        self.p, self.eps, self.axis = float(p), float(eps), None if axis is None else whole("axis", axis)

    def _axis_of(self, x: Array | Value) -> int:
        if self.axis is None:
            expect_rank(x, 1, 2, form="([N,] C), or any shape with axis=")
        return resolve_axis(x.shape, -1, self.axis)

    def _forward(self, x: Array) -> Array:
        p, axis = self.p, self._axis_of(x)
        size = x if p == 2 else elementwise("abs", x)
        norm = extreme(size, axis) if p == math.inf else sum_axis(_power(size, p), axis)
        norm = _power(elementwise("shift", norm, settings=(self.eps,)), 1 if p == math.inf else 1 / p)
        self._saved = p, axis, norm
        return elementwise("quotient", x, norm)

    def _describe(self, x: Value) -> Value:
        return x / describe_norm(x, self.p, self._axis_of(x), self.eps)

    def _backward(self, x: Array, dy: Array) -> Array:
        (p, axis, norm), y = self._saved, self._result
        dx = elementwise("multiply", y, dy)
        overlap = sum_axis(dx, axis)
        if p == 2:
            elementwise("less_product", dy, y, overlap, out=dx)
        elif p in (1, math.inf):
            if p == math.inf:
                size = elementwise("abs", x)
                overlap = extreme_gradient(size, axis, extreme(size, axis), overlap)
            elementwise(
                "less_product", dy, elementwise("add_sign", fill(dx, 0), x, settings=(1,), out=dx), overlap, out=dx
            )
        else:
            elementwise("normalize_gradient", y, dy, overlap, settings=(p,), out=dx)
        return elementwise("quotient", dx, norm, out=dx)


def _power(x: Array, p: float) -> Array:
    name, settings = ("sqrt", ()) if p == 0.5 else power_function(p)
    return x if p == 1 else elementwise(name, x, settings=settings)


def describe_norm(x: Value, p: float, axis: int, eps: float = 0) -> Value:
    """The p-norm along `axis`, which stays with a size of 1. `eps` is added before the root is taken."""
    if p == math.inf:
        _expect_entries(x, axis)
        total = x.apply("abs").reduce("max", axis, keepdims=True)
    else:
        powers = x.apply("square") if p == 2 else x.apply("abs") if p == 1 else x.apply("abs") ** p
        total = powers.sum(axis, keepdims=True)
    if eps:
        total += eps
    if p in (1, math.inf):
        return total
    return total.apply("sqrt") if p == 2 else total ** (1 / p)
