"""Losses that add up a function of each element and its target."""

from __future__ import annotations

import builtins
from typing import Any, ClassVar

from .._kernels.arrays import as_real
from .._types import Activity, Array
from ..ops._compute import each, total
from ._criterion import Criterion, paired

__all__ = ["BCECriterion", "MSECriterion"]


class PointwiseCriterion(Criterion):
    """The criterion for a pair of functions in pyx/scalar/losses.pxi."""

    _loss: ClassVar[str]

    def __init__(self, sizeAverage: bool = True) -> None:
        self.sizeAverage = bool(sizeAverage)

    def _settings(self) -> tuple[builtins.float, ...]:
        return ()

    def _accept(self, input: Activity, target: Activity) -> tuple[Array, Array]:
        x = as_real(input)
        return x, paired(x, target)

    def _weights_for(self, x: Array) -> Array | None:
        return None

    def _factor(self, x: Array) -> builtins.float:
        return 1 / x.size if self.sizeAverage and x.size else 1

    def updateOutput(self, input: Activity, target: Activity) -> builtins.float:
        x, target = self._accept(input, target)
        weights = self._weights_for(x)
        if weights is None:
            return total(self._loss, x, target, settings=self._settings()) * self._factor(x)
        return total("multiply", each(self._loss, x, target, settings=self._settings()), weights) * self._factor(x)

    def updateGradInput(self, input: Activity, target: Activity) -> Array:
        x, target = self._accept(input, target)
        weights = self._weights_for(x)
        dx = each(f"{self._loss}_gradient", x, target, settings=(self._factor(x), *self._settings()))
        return dx if weights is None else each("multiply", dx, weights, out=dx)


class MSECriterion(PointwiseCriterion):
    """The mean of :math:`(x - t)^2`, or without `sizeAverage` the sum."""

    _loss = "squared_error"


class BCECriterion(PointwiseCriterion):
    r"""The mean of :math:`-w (t \log x + (1 - t) \log(1 - x))`, or without `sizeAverage` the sum.

    The input holds probabilities; :math:`10^{-12}` is added under each logarithm. `weights` has one value for each
    element of a sample, or for each element of the input.
    """

    _loss = "binary_cross_entropy"

    def __init__(self, weights: Any = None, sizeAverage: bool = True) -> None:
        super().__init__(sizeAverage)
        self.weights = None if weights is None else as_real(weights).copy()

    def _accept(self, input: Activity, target: Activity) -> tuple[Array, Array]:
        x, target = super()._accept(input, target)
        if total("outside", x, settings=(0, 1)):
            raise ValueError(f"expected probabilities between 0 and 1, got values from {x.min():g} to {x.max():g}")
        return x, target

    def _weights_for(self, x: Array) -> Array | None:
        if self.weights is None:
            return None
        weights = as_real(self.weights, x.dtype)
        return weights if weights.shape == x.shape[1:] else paired(x, weights, "weights for a sample or")
