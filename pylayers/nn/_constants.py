"""Layers that multiply by a constant or add one. Their gradients need neither the input nor the output."""

from __future__ import annotations

import builtins
from typing import Any

import numpy as np

from .._kernels.arrays import as_real
from .._types import Array
from ..ops._compute import copy, each, scaled
from ._arguments import number
from ._layer import Layer

__all__ = ["AddConstant", "MulConstant", "Negative"]


class MulConstant(Layer):
    """:math:`k x`, for a number `k` that is not learned."""

    _output_is_spare = _gradient_is_spare = True

    def __init__(self, k: builtins.float, inplace: bool = False) -> None:
        self.constant_scalar, self.inplace = number("k", k), bool(inplace)

    def _forward(self, x: Array) -> Array:
        self._saved = number("k", self.constant_scalar)
        return scaled(x, self._saved, x if self._may_overwrite(x) else None)

    def _backward(self, x: Array, dy: Array) -> Array:
        return scaled(dy, self._saved, dy if self._may_overwrite_gradient(dy) else None)


class Negative(MulConstant):
    """:math:`-x`."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(-1, inplace)


class AddConstant(Layer):
    """:math:`x + k`, for a `k` that is not learned: a number, or a vector as long as the last dimension."""

    _output_is_spare = _gradient_is_spare = True

    def __init__(self, k: Any, inplace: bool = False) -> None:
        self.constant_scalar = as_real(k, np.dtype(np.float64)).copy() if np.ndim(k) else number("k", k)
        self.inplace = bool(inplace)

    def _forward(self, x: Array) -> Array:
        k, out = self.constant_scalar, x if self._may_overwrite(x) else None
        if isinstance(k, (int, float)):
            return each("shift", x, settings=(k,), out=out)
        k = as_real(k, x.dtype)
        if k.shape != x.shape[x.ndim - k.ndim :]:
            raise ValueError(f"expected an input whose shape ends in {k.shape}, got {x.shape}")
        return each("add", x, k, out=out)

    def _backward(self, x: Array, dy: Array) -> Array:
        return dy if self._may_overwrite_gradient(dy) else copy(dy)
