"""The base of layers that map each axis of a plane to a new length."""

from __future__ import annotations

from ..._types import Array, Shape
from ...ops._resampling import Rule, resample
from .._core.planar import PlanarLayer


class Resampling(PlanarLayer):
    """A subclass gives a rule for each axis of a plane."""

    def _rules(self, sizes: Shape) -> list[Rule]:
        raise NotImplementedError

    def _forward_planes(self, x: Array) -> Array:
        rules = self._rules(x.shape[2:])
        y = resample(x, rules)
        self._saved = rules
        return y

    def _backward_planes(self, x: Array, dy: Array) -> Array:
        return resample(dy, self._saved, x.shape[2:])
