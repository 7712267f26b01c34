"""ReLU and its relatives, which pass positive values and damp negative ones."""

from __future__ import annotations

import builtins
from typing import Self

from ..._graph import Value, concat
from ..._kernels.arrays import empty_like
from ..._types import Array
from ...ops import _operators as op
from ...ops._compute import accumulate, elementwise, elementwise_sum, sum_to
from ...ops._random import uniform
from .._core.arguments import flag, number, resolve_axis, whole
from .._core.layer import Layer
from .._core.ownership import GRAD_INPUT, OUTPUT
from .._core.rearranging import halves
from .pointwise import Pointwise
from .squashing import HardTanh

__all__ = ["ELU", "CReLU", "LeakyReLU", "PReLU", "RReLU", "ReLU", "ReLU6", "SoftPlus", "Threshold"]


class ELU(Pointwise, operator="elu", settings=("alpha",)):
    r""":math:`x` for :math:`x > 0`, else :math:`\alpha (e^x - 1)`, for an `alpha` of at least 0.

    The gradient is computed from the output alone, so both passes can run in place.
    """

    def __init__(self, alpha: builtins.float = 1, inplace: bool = False) -> None:
        self._configure(alpha, inplace=inplace)


class ReLU(Pointwise, operator="relu"):
    r""":math:`\max(x, 0)`. The slope at 0 is 0."""

    def __init__(self, inplace: bool = False) -> None:
        self._configure(inplace=inplace)


class LeakyReLU(Pointwise, operator="leaky_relu", settings=("negval",)):
    """:math:`x` for :math:`x > 0`, else `negval` times :math:`x`. A negative `negval` never runs in place."""

    def __init__(self, negval: builtins.float = 0.01, inplace: bool = False) -> None:
        if isinstance(negval, bool):  # Torch7's LeakyReLU(true)
            negval, inplace = 0.01, bool(negval)
        self._configure(negval, inplace=inplace)


class Threshold(Pointwise, operator="threshold", settings=("threshold", "val")):
    """:math:`x` where it is above `th`, and `v` elsewhere. With `v` above `th` it never runs in place."""

    def __init__(self, th: builtins.float = 1e-6, v: builtins.float = 0, inplace: bool = False) -> None:
        self._configure(th, v, inplace=inplace)


class SoftPlus(Pointwise, operator="softplus", settings=("beta",)):
    r""":math:`\log(1 + e^{\beta x}) / \beta`, without overflow."""

    def __init__(self, beta: builtins.float = 1) -> None:
        self._configure(beta)


class ReLU6(HardTanh):
    """:math:`x` clipped to the range from 0 to 6. The slope at the bounds is 0."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(0, 6, inplace)


class PReLU(Layer):
    """:math:`x` for :math:`x > 0`, else :math:`x` times a learned slope, which starts at 0.25.

    With `nOutputPlane` there is a slope for each `C` of ``(C,)`` or ``(N, C, ...)``; without, one for all.
    """

    parameterNames = ("weight",)
    _donates = OUTPUT | GRAD_INPUT

    def __init__(self, nOutputPlane: int = 0) -> None:
        self.nOutputPlane = whole("nOutputPlane", nOutputPlane, 0)
        self._add_parameter("weight", (self.nOutputPlane or 1,))
        self.reset()

    def reset(self, stdv: builtins.float | None = None) -> Self:
        self._named_parameters()
        self.weight.fill(0.25)
        return self

    def _slopes(self, x: Array | Value) -> Array:
        if not self.nOutputPlane:
            return self.weight.reshape(())
        if x.shape[:2][-1:] != self.weight.shape:
            raise ValueError(f"expected an input of shape ([N,] {len(self.weight)}, ...), got {x.shape}")
        return self.weight.reshape(-1, *[1] * (x.ndim - 2))

    def _forward(self, x: Array) -> Array:
        return elementwise("prelu", x, self._slopes(x))

    def _describe(self, x: Value) -> Value:
        if not self.nOutputPlane:
            return x.apply("leaky_relu", self.weight[0])
        return op.Binary("prelu")(x, self._slopes(x))

    def _backward(self, x: Array, dy: Array) -> Array:
        return elementwise("prelu_gradient", x, dy, self._slopes(x))

    def _accumulate(self, x: Array, dy: Array, scale: builtins.float) -> None:
        if self.nOutputPlane:
            gradient = sum_to(elementwise("prelu_slope_gradient", x, dy), self._slopes(x).shape)
            accumulate(self.gradWeight, gradient.reshape(-1), scale)
        else:
            self.gradWeight[0] += scale * elementwise_sum("prelu_slope_gradient", x, dy)


class RReLU(Layer):
    """:math:`x` for :math:`x > 0`, else :math:`x` times a slope.

    In training each element draws its slope uniformly from `l` to `u`. In evaluation the slope is their mean.
    """

    _donates = GRAD_INPUT

    def __init__(self, l: builtins.float = 1 / 8, u: builtins.float = 1 / 3, inplace: bool = False) -> None:  # noqa: E741
        self.lower, self.upper, self.inplace = l, u, flag("inplace", inplace)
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
            return elementwise("prelu", x, self._saved, out=out)
        self._saved = (low + high) / 2
        return elementwise("leaky_relu", x, settings=(self._saved,), out=out)

    def _describe(self, x: Value) -> Value:
        return x.apply("leaky_relu", sum(self._bounds()) / 2)

    def _backward(self, x: Array, dy: Array) -> Array:
        # No slope is negative, so the output has the input's sign, and can stand in for it.
        out = dy if self._may_overwrite_gradient(dy) else None
        if isinstance(self._saved, (int, float)):
            return elementwise("leaky_relu_gradient", self._result, dy, settings=(self._saved,), out=out)
        return elementwise("prelu_gradient", self._result, dy, self._saved, out=out)


class CReLU(Layer):
    r""":math:`\max(x, 0)` and then :math:`\max(-x, 0)`, joined along the first of a sample's `nInputDims` dimensions.

    >>> nn.CReLU(1).forward([-1.0, 2.0])
    array([0., 2., 1., 0.])
    """

    _donates = OUTPUT | GRAD_INPUT

    def __init__(self, nInputDims: int, inplace: bool = False) -> None:
        self.nInputDims, self.inplace = whole("nInputDims", nInputDims, 1), flag("inplace", inplace)

    def _forward(self, x: Array) -> Array:
        self._saved = axis = resolve_axis(x.shape, 1, None, self.nInputDims)
        y = empty_like(x, (*x.shape[:axis], 2 * x.shape[axis], *x.shape[axis + 1 :]))
        for name, half in zip(("relu", "negative_part"), halves(y, axis), strict=True):
            elementwise(name, x, out=half)
        return y

    def _describe(self, x: Value) -> Value:
        return concat([x, -x], resolve_axis(x.shape, 1, None, self.nInputDims)).apply("relu")

    def _backward(self, x: Array, dy: Array) -> Array:
        return elementwise("crelu_gradient", x, *halves(dy, self._saved))
