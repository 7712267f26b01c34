"""The bases of layers that map each axis of a plane to a new length."""

from __future__ import annotations

from typing import ClassVar

from ..._graph import Value
from ..._types import Array, Shape
from ...ops import _operators as op
from ...ops._interpolation import Interpolation, interpolated
from ...ops._resampling import Rule, reflected, replicated, resample, zero_padded
from ...ops._sizes import Dimensions
from .._core.planar import PlanarLayer

_PADDING_RULES = {"constant": zero_padded, "edge": replicated, "reflect": reflected}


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


class PlanePadding(Resampling):
    _mode: ClassVar[str] = "constant"

    def _margins(self) -> list[tuple[int, int]]:
        """What is added before and after each axis. Negative amounts crop."""
        raise NotImplementedError

    def _rules(self, sizes: Shape) -> list[Rule]:
        return [(_PADDING_RULES[self._mode], *pair) for pair in self._margins()]

    def _describe_planes(self, x: Value) -> Value:
        for size, pair in zip(x.shape[2:], self._margins(), strict=True):
            if size < 1 or size + sum(pair) < 1 or (self._mode == "reflect" and size <= max(pair)):
                raise ValueError(f"cannot pad a size of {size} by {pair}")
        before, after = zip((0, 0), (0, 0), *self._margins(), strict=True)
        return x.pad(before, after, self._mode)


class Resizing(Resampling):
    def _lengths(self, sizes: Dimensions) -> Dimensions:
        """The output's sizes."""
        raise NotImplementedError

    def _interpolation(self) -> tuple[str, str]:
        """The `mode` and `coordinates` of the Resize operator."""
        return "nearest", "half_pixel"

    def _rules(self, sizes: Shape) -> list[Rule]:
        return [(interpolated, Interpolation(length, *self._interpolation())) for length in self._lengths(sizes)]

    def _describe_planes(self, x: Value) -> Value:
        lengths = self._lengths(x.shape[2:])
        if any(size < 1 for size in (*x.shape[2:], *lengths)):
            raise ValueError(f"cannot resize planes of {x.shape[2:]} to {lengths}")
        return op.Resize((*x.shape[:2], *lengths), *self._interpolation())(x)
