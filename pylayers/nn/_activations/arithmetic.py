"""Arithmetic on each element, with no learned parameters."""

from __future__ import annotations

import builtins
from typing import Any

import numpy as np

from ..._graph import Value
from ..._kernels.arrays import as_real
from ..._types import Array
from ...ops._compute import copy, elementwise, power_function, scaled
from .._core.arguments import flag, number
from .._core.layer import Layer
from .._core.ownership import GRAD_INPUT, OUTPUT
from .pointwise import Pointwise

__all__ = ["Abs", "AddConstant", "Exp", "Log", "MulConstant", "Negative", "Power", "Sqrt", "Square"]


class Abs(Pointwise, operator="abs"):
    """:math:`|x|`. The slope is 1 where :math:`x > 0` and -1 everywhere else, 0 included."""


class Exp(Pointwise, operator="exp"):
    """:math:`e^x`."""


class Log(Pointwise, operator="log"):
    r""":math:`\log x`."""


class Square(Pointwise, operator="square"):
    """:math:`x^2`."""


class Sqrt(Pointwise, operator="sqrt"):
    r""":math:`\sqrt{x}`. The slope at 0 is taken as 0. As in Torch7, `b` has no effect."""

    def __init__(self, b: builtins.float = 0) -> None:
        self.eps = number("b", b)


class Power(Layer):
    r""":math:`x^p`. Negative :math:`x` give NaN unless `p` is whole.

    Whole powers from -14 to 14 are multiplied out. Others go through the logarithm, and lose about
    :math:`|p \log x|` units in the last place.
    """

    _donates = OUTPUT | GRAD_INPUT

    def __init__(self, p: builtins.float) -> None:
        self.pow = number("p", p)

    def _forward(self, x: Array) -> Array:
        self._saved = name, settings = power_function(number("p", self.pow))
        return elementwise(name, x, settings=settings)

    def _describe(self, x: Value) -> Value:
        return x ** number("p", self.pow)

    def _backward(self, x: Array, dy: Array) -> Array:
        name, settings = self._saved
        if name == "whole_power":
            settings += (settings[0] and settings[0] - 1,)  # x**0 has no slope, even where 1 / x is infinite
        return elementwise(
            f"{name}_gradient", x, dy, settings=settings, out=dy if self._may_overwrite_gradient(dy) else None
        )


class MulConstant(Layer):
    """:math:`k x`, for a number `k` that is not learned."""

    _donates = OUTPUT | GRAD_INPUT

    def __init__(self, k: builtins.float, inplace: bool = False) -> None:
        self.constant_scalar, self.inplace = number("k", k), flag("inplace", inplace)

    def _forward(self, x: Array) -> Array:
        self._saved = number("k", self.constant_scalar)
        return scaled(x, self._saved, x if self._may_overwrite(x) else None)

    def _describe(self, x: Value) -> Value:
        return x * number("k", self.constant_scalar)

    def _backward(self, x: Array, dy: Array) -> Array:
        return scaled(dy, self._saved, dy if self._may_overwrite_gradient(dy) else None)


class Negative(MulConstant):
    """:math:`-x`."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(-1, inplace)


class AddConstant(Layer):
    """:math:`x + k`, for a `k` that is not learned: a number, or a vector as long as the last dimension."""

    _donates = OUTPUT | GRAD_INPUT

    def __init__(self, k: Any, inplace: bool = False) -> None:
        self.constant_scalar = as_real(k, np.dtype(np.float64)).copy() if np.ndim(k) else number("k", k)
        self.inplace = flag("inplace", inplace)

    def _forward(self, x: Array) -> Array:
        k, out = self.constant_scalar, x if self._may_overwrite(x) else None
        if isinstance(k, (int, float)):
            return elementwise("shift", x, settings=(k,), out=out)
        return elementwise("add", x, self._addend(x), out=out)

    def _describe(self, x: Value) -> Value:
        return x + self._addend(x)

    def _addend(self, x: Array | Value) -> Array:
        k = as_real(self.constant_scalar, x.dtype)
        if k.ndim > x.ndim or k.shape != x.shape[x.ndim - k.ndim :]:
            raise ValueError(f"expected an input whose shape ends in {k.shape}, got {x.shape}")
        return k

    def _backward(self, x: Array, dy: Array) -> Array:
        return dy if self._may_overwrite_gradient(dy) else copy(dy)
