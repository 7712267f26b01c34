"""Layers that only Torch7's files need: where our class of that name means something else, or we have none.

Pickles of the first release name this module, so these classes must stay importable from it.
"""

from __future__ import annotations

import builtins
import math
from typing import Any

from ... import nn
from ..._graph import Value
from ..._names import public
from ..._types import Array
from ...nn._core.arguments import number
from ...nn._core.layer import Layer, expect_rank
from ...ops._compute import accumulate, copy, elementwise, scaled, softmax, softmax_gradient


@public("pylayers.torch7")
class Sum(nn.Sum):
    """Torch7's Sum, which counts dimensions as :class:`~pylayers.nn.Mean` does. The result keeps at least one."""

    _axis_of, _squeezed = nn.Mean._axis_of, nn.Mean._squeezed


@public("pylayers.torch7")
class Abs(nn.Abs):
    """Torch7's Abs, whose slope at 0 is 1."""

    def _gradients(self, x: Array, dy: Array, scale: builtins.float | None, propagate: bool) -> Array | None:
        # The slope of nn.Abs at 0 is -1, so take the gradient of the mirror image.
        return super()._gradients(scaled(x, -1), scaled(dy, -1), scale, propagate)


@public("pylayers.torch7")
class SoftMax(nn.SoftMax):
    """cuDNN's instance mode: over the whole of each sample of ``([N,] C)`` or ``([N,] C, H, W)``."""

    def _rows(self, x: Any) -> Any:
        batch = self._axis_of(x)
        return x.reshape(math.prod(x.shape[:batch]), math.prod(x.shape[batch:]))

    def _forward(self, x: Array) -> Array:
        return softmax(self._rows(x), 1, self._logarithm).reshape(x.shape)

    def _describe(self, x: Value) -> Value:
        return self._rows(x).softmax(1, self._logarithm).reshape(x.shape)

    def _backward(self, x: Array, dy: Array) -> Array:
        return softmax_gradient(self._rows(self._result), self._rows(dy), 1, self._logarithm).reshape(x.shape)


@public("pylayers.torch7")
class LogSoftMax(nn.LogSoftMax, SoftMax):
    """The logarithm of cuDNN's instance-mode :class:`SoftMax`."""


@public("pylayers.torch7")
class TotalVariation(Layer):
    """Passes images on, and adds the gradient of ``strength / 2`` times the squared differences between neighbours."""

    def __init__(self, strength: builtins.float) -> None:
        self.strength = number("strength", strength)

    def _forward(self, x: Array) -> Array:
        expect_rank(x, 3, 4, form="([N,] C, H, W)")
        return x

    def _describe(self, x: Value) -> Value:
        expect_rank(x, 3, 4, form="([N,] C, H, W)")
        return x

    def _backward(self, x: Array, dy: Array) -> Array:
        dx, but_last, but_first = copy(dy), slice(-1), slice(1, None)
        pixel, right, below = (..., but_last, but_last), (..., but_last, but_first), (..., but_first, but_last)
        for neighbour in right, below:
            difference = elementwise("add", x[pixel], scaled(x[neighbour], -1))
            accumulate(dx[pixel], difference, self.strength)
            accumulate(dx[neighbour], difference, -self.strength)
        return dx
