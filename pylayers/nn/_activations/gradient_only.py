"""Layers that pass their input on unchanged, and act on the gradient."""

from __future__ import annotations

import builtins
from typing import Self

from ..._graph import Value
from ..._types import Activity, Array
from ...ops._compute import elementwise, elementwise_sum, scaled
from .._core.arguments import flag, number
from .._core.layer import Layer
from .._core.ownership import GRAD_INPUT
from .._core.rearranging import zeros_like
from .._shape.reshaping import Identity

__all__ = ["GradientReversal", "L1Penalty", "ZeroGrad"]


class GradientReversal(Layer):
    r"""Multiplies the gradient by :math:`-\lambda`."""

    _donates = GRAD_INPUT

    def __init__(self, lambda_: builtins.float = 1) -> None:
        self.setLambda(lambda_)

    def setLambda(self, lambda_: builtins.float) -> Self:
        """Change the factor."""
        self.lambda_ = number("lambda_", lambda_)
        return self

    def _forward(self, x: Array) -> Array:
        return x

    def _describe(self, x: Value) -> Value:
        return x

    def _backward(self, x: Array, dy: Array) -> Array:
        return scaled(dy, -self.lambda_, dy if self._may_overwrite_gradient(dy) else None)


class ZeroGrad(Identity):
    """Stops the gradient of an array or a table: it becomes zero."""

    def _backward(self, x: Activity, dy: Activity) -> Activity:
        return zeros_like(x)


class L1Penalty(Layer):
    r"""Adds the gradient of the penalty :math:`w \sum |x|`, whose value is kept in `loss`.

    :math:`w` is `L1weight`, with `sizeAverage` divided by the number of elements. Without `provideOutput`, the gradient
    is that of the penalty alone.
    """

    _donates = GRAD_INPUT

    def __init__(self, L1weight: builtins.float, sizeAverage: bool = False, provideOutput: bool = True) -> None:
        self.l1weight, self.loss = number("L1weight", L1weight), 0.0
        self.sizeAverage, self.provideOutput = flag("sizeAverage", sizeAverage), flag("provideOutput", provideOutput)

    def _forward(self, x: Array) -> Array:
        self._saved = self.l1weight / (max(x.size, 1) if self.sizeAverage else 1)
        self.loss = self._saved * elementwise_sum("abs", x)
        return x

    def _describe(self, x: Value) -> Value:
        return x

    def _backward(self, x: Array, dy: Array) -> Array:
        return elementwise("add_sign", dy if self.provideOutput else zeros_like(x), x, settings=(self._saved,))
