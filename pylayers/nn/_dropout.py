"""Layers that are random in training mode. They follow `pylayers.manual_seed`."""

from __future__ import annotations

import builtins
from typing import Self

from .._types import Array, Shape
from ..ops._compute import bernoulli, each, scaled
from ._arguments import number
from ._layer import Layer

__all__ = ["Dropout"]


class Dropout(Layer):
    """In training, zeroes each element with probability `p` and divides the others by ``1 - p``.

    With `v1`, nothing is divided, and evaluation multiplies by ``1 - p`` instead. `stochasticInference` keeps dropping
    in evaluate mode.
    """

    _output_is_spare = _gradient_is_spare = True

    def __init__(
        self, p: builtins.float = 0.5, v1: bool = False, inplace: bool = False, stochasticInference: bool = False
    ) -> None:
        self.setp(p)
        self.v2, self.inplace, self.stochastic_inference = not v1, bool(inplace), bool(stochasticInference)

    def setp(self, p: builtins.float) -> Self:
        """Change the probability of dropping."""
        if not 0 <= number("p", p) < 1:
            raise ValueError(f"expected p of at least 0 and below 1, got {p}")
        self.p = float(p)
        return self

    def _mask_shape(self, x: Array) -> Shape:
        return x.shape

    def _forward(self, x: Array) -> Array:
        kept, shape = 1 - self.setp(self.p).p, self._mask_shape(x)
        factor: Array | builtins.float = 1 if self.v2 else kept
        if kept < 1 and (self.train or self.stochastic_inference):
            factor = bernoulli(shape, x.dtype, kept, 1 / kept if self.v2 else 1)
        y = _times(x, factor, self._may_overwrite(x))
        self._saved = factor
        return y

    def _backward(self, x: Array, dy: Array) -> Array:
        return _times(dy, self._saved, self._may_overwrite_gradient(dy))


def _times(x: Array, factor: Array | float, in_place: bool) -> Array:
    out = x if in_place else None
    if isinstance(factor, (int, float)):
        return x if in_place and factor == 1 else scaled(x, factor, out)
    return each("multiply", x, factor, out=out)
