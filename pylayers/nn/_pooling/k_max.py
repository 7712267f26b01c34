"""Pooling that keeps the k largest values of a sequence, in their order."""

from __future__ import annotations

import builtins
import math

from ..._graph import Value
from ..._types import Array
from ...ops import _operators as op
from ...ops._pooling import largest, largest_gradient
from ...ops._sizes import Dimension
from .._core.arguments import number, whole
from .._core.planar import PlanarLayer

__all__ = ["TemporalDynamicKMaxPooling"]


class TemporalDynamicKMaxPooling(PlanarLayer):
    """The ``max(minK, ceil(factor * frames))`` largest values of each feature of ``([batch,] frames, features)``.

    They keep their order. Of equal values the earlier wins, and NaN counts as the largest.
    """

    _rank = 1

    def __init__(self, minK: int, factor: builtins.float | None = 0) -> None:
        self.minK, self.factor = whole("minK", minK, 1), number("factor", factor or 0)

    def _count(self, frames: Dimension) -> int:
        count = max(self.minK, math.ceil(self.factor * frames)) if self.factor else self.minK
        if frames < count:
            raise ValueError(f"expected at least {count} frames, got {frames}")
        return count

    def _forward_planes(self, x: Array) -> Array:
        y, self._saved = largest(x, self._count(x.shape[2]))
        return y

    def _describe_planes(self, x: Value) -> Value:
        return op.KMaxPool(self._count(x.shape[2]))(x)

    def _backward_planes(self, x: Array, dy: Array) -> Array:
        return largest_gradient(dy, self._saved, x.shape[2])
