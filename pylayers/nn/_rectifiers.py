"""Activations that are more than a fixed function of one element: learned or random slopes, and gates."""

from __future__ import annotations

import builtins
from typing import Self

from .._kernels.arrays import empty_like
from .._types import Array
from ..ops._compute import accumulate, each, sum_to, total
from ..ops._random import uniform
from ._arguments import number, resolve_axis, whole
from ._layer import Layer
from ._rearranging import AlongDimension, along

__all__ = ["CReLU", "GatedLinearUnit", "PReLU", "RReLU"]


class PReLU(Layer):
    """:math:`x` for :math:`x > 0`, else :math:`x` times a learned slope, which starts at 0.25.

    With `nOutputPlane` there is a slope for each `C` of ``(C,)`` or ``(N, C, ...)``; without, one for all.
    """

    parameterNames = ("weight",)
    _output_is_spare = _gradient_is_spare = True

    def __init__(self, nOutputPlane: int = 0) -> None:
        self.nOutputPlane = whole("nOutputPlane", nOutputPlane, 0)
        self._add_parameter("weight", (self.nOutputPlane or 1,))
        self.reset()

    def reset(self, stdv: builtins.float | None = None) -> Self:
        self._named_parameters()
        self.weight.fill(0.25)
        return self

    def _slopes(self, x: Array) -> Array:
        if not self.nOutputPlane:
            return self.weight.reshape(())
        if x.shape[:2][-1:] != self.weight.shape:
            raise ValueError(f"expected an input of shape ([N,] {len(self.weight)}, ...), got {x.shape}")
        return self.weight.reshape(-1, *[1] * (x.ndim - 2))

    def _forward(self, x: Array) -> Array:
        return each("prelu", x, self._slopes(x))

    def _backward(self, x: Array, dy: Array) -> Array:
        return each("prelu_gradient", x, dy, self._slopes(x))

    def _accumulate(self, x: Array, dy: Array, scale: builtins.float) -> None:
        if self.nOutputPlane:
            gradient = sum_to(each("prelu_slope_gradient", x, dy), self._slopes(x).shape)
            accumulate(self.gradWeight, gradient.reshape(-1), scale)
        else:
            self.gradWeight[0] += scale * total("prelu_slope_gradient", x, dy)


class RReLU(Layer):
    """:math:`x` for :math:`x > 0`, else :math:`x` times a slope.

    In training each element draws its slope uniformly from `l` to `u`. In evaluation the slope is their mean.
    """

    _gradient_is_spare = True

    def __init__(self, l: builtins.float = 1 / 8, u: builtins.float = 1 / 3, inplace: bool = False) -> None:  # noqa: E741
        self.lower, self.upper, self.inplace = l, u, bool(inplace)
        self._bounds()

    def _bounds(self) -> tuple[builtins.float, builtins.float]:
        if not 0 <= number("l", self.lower) <= number("u", self.upper):
            raise ValueError(f"expected 0 <= l <= u, got {self.lower} and {self.upper}")
        return self.lower, self.upper

    def _forward(self, x: Array) -> Array:
        low, high = self._bounds()
        out = x if self._may_overwrite(x) else None
        if self.train:
            self._saved = uniform(x.shape, x.dtype, low, high)
            return each("prelu", x, self._saved, out=out)
        self._saved = (low + high) / 2
        return each("leaky_relu", x, settings=(self._saved,), out=out)

    def _backward(self, x: Array, dy: Array) -> Array:
        # No slope is negative, so the output is positive just where the input was.
        out = dy if self._may_overwrite_gradient(dy) else None
        if isinstance(self._saved, (int, float)):
            return each("leaky_relu_gradient", self._result, dy, settings=(self._saved,), out=out)
        return each("prelu_gradient", self._result, dy, self._saved, out=out)


def _halves(x: Array, axis: int) -> tuple[Array, Array]:
    middle = x.shape[axis] // 2
    return x[along(axis, slice(middle))], x[along(axis, slice(middle, None))]


class CReLU(Layer):
    r""":math:`\max(x, 0)` and then :math:`\max(-x, 0)`, joined along the first of a sample's `nInputDims` dimensions.

    >>> nn.CReLU(1).forward([-1.0, 2.0])
    array([0., 2., 1., 0.])
    """

    _output_is_spare = _gradient_is_spare = True

    def __init__(self, nInputDims: int, inplace: bool = False) -> None:
        self.nInputDims, self.inplace = whole("nInputDims", nInputDims, 1), bool(inplace)

    def _forward(self, x: Array) -> Array:
        self._saved = axis = resolve_axis(x.shape, 1, None, self.nInputDims)
        y = empty_like(x, (*x.shape[:axis], 2 * x.shape[axis], *x.shape[axis + 1 :]))
        for name, half in zip(("relu", "negative_part"), _halves(y, axis), strict=True):
            each(name, x, out=half)
        return y

    def _backward(self, x: Array, dy: Array) -> Array:
        return each("crelu_gradient", x, *_halves(dy, self._saved))


class GatedLinearUnit(AlongDimension, Layer):
    """The first half of a dimension, by default the last, times the sigmoid of the second half."""

    _gradient_is_spare = True

    def __init__(self, dimension: int = -1, *, axis: int | None = None) -> None:
        self._set_dimension(dimension, axis, default=-1)

    def _forward(self, x: Array) -> Array:
        axis = self._axis_in(x.shape)
        if x.shape[axis] % 2:
            raise ValueError(f"expected an even size in dimension {axis + 1}, got shape {x.shape}")
        self._saved = axis
        return each("gated", *_halves(x, axis))

    def _backward(self, x: Array, dy: Array) -> Array:
        dx = empty_like(x)
        of_value, of_gate = _halves(dx, self._saved)
        each("gated", dy, _halves(x, self._saved)[1], out=of_value)
        each("gated_gradient", self._result, dy, of_value, out=of_gate)
        return dx
