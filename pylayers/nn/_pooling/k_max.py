"""Pooling that keeps the k largest values of a sequence, in their order."""

from __future__ import annotations

import builtins
import math

from ..._kernels.arrays import empty
from ..._runtime.dispatch import kernels
from ..._types import Array
from ...ops._pooling import POSITION_TYPES, pixel_rows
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

    def _forward_planes(self, x: Array) -> Array:
        batch, features, frames = x.shape
        k = max(self.minK, math.ceil(self.factor * frames))
        if frames < k:
            raise ValueError(f"expected at least {k} frames, got {frames}")
        y = empty((batch, k, features), x.dtype)
        self._saved = empty(y.shape, POSITION_TYPES[x.itemsize])
        if y.size:
            kernels[x.itemsize].argmax.largest(pixel_rows(x), y, self._saved)
        return y.swapaxes(1, 2)

    def _backward_planes(self, x: Array, dy: Array) -> Array:
        dx = empty(x.shape, x.dtype, True)
        if dx.size:
            kernels[x.itemsize].argmax.scatter(pixel_rows(dx), pixel_rows(dy), self._saved)
        return dx
