"""Resizing."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..._types import Array
from .._compute import fill
from .._interpolation import COORDINATES, REACH, ROUNDINGS, Interpolation, as_fraction, interpolated
from .._resampling import Rule, resample_axes
from .._sizes import Dimension, Dimensions, same
from .operator import Gradients, Operator, Type, float_type


class Resize(Operator):
    """Interpolate to `shape`. `scales` and `roi`, if given, have an entry for each axis too.

    `scales` decide only where the outputs lie, so they must agree with `shape`: see `scaled`. `roi` has pairs of a
    start and an end, for "tf_crop_and_resize". `ops/_interpolation.py` lists the choices of the other attributes.
    """

    shape: Dimensions
    mode: str = "nearest"
    coordinates: str = "half_pixel"
    scales: tuple[float, ...] | None = None
    roi: tuple[tuple[float, float], ...] | None = None
    rounding: str = "round_prefer_floor"
    cubic_coefficient: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False
    extrapolation_value: float = 0

    @staticmethod
    def scaled(size: Dimension, scale: float) -> Dimension:
        """``floor(size * scale)``, for a size that may be a symbol."""
        if not 0 < scale < math.inf:
            raise ValueError(f"expected a positive scale, got {scale}")
        up, down = as_fraction(float(scale)).as_integer_ratio()
        return size * up // down

    def interpolations(self, shape: Dimensions) -> dict[int, Interpolation]:
        """For each axis of an input of `shape` that changes."""
        found, shared = {}, (self.rounding, self.cubic_coefficient, self.exclude_outside, self.antialias)
        for axis, (size, length) in enumerate(zip(shape, self.shape, strict=True)):
            scale, roi = self.scales[axis] if self.scales else None, self.roi[axis] if self.roi else (0.0, 1.0)
            if not same(size, length) or scale not in (None, 1) or roi != (0, 1):
                found[axis] = Interpolation(length, self.mode, self.coordinates, scale, roi, *shared)
        return found

    def rules(self, shape: Dimensions) -> dict[int, Rule]:
        return {axis: (interpolated, how) for axis, how in self.interpolations(shape).items()}

    def margins(self, shape: Dimensions) -> list[tuple[int, int, int]]:
        """The axis, start and length of each part of the result that must be filled with the extrapolation value."""
        found = []
        for axis, how in self.interpolations(shape).items() if self.extrapolation_value else ():
            edges = np.flatnonzero(np.diff(how.outside(shape[axis]), prepend=False, append=False)).tolist()
            found += [(axis, start, end - start) for start, end in zip(edges[::2], edges[1::2], strict=True)]
        return found

    def infer(self, x: Any) -> Type:
        for name, choices in ("mode", REACH), ("coordinates", COORDINATES), ("rounding", ROUNDINGS):
            if getattr(self, name) not in choices:
                raise ValueError(f"expected {name} to be one of {', '.join(choices)}, got {getattr(self, name)!r}")
        if any(part is not None and len(part) != len(x.shape) for part in (self.shape, self.scales, self.roi)):
            raise ValueError(f"expected sizes, scales and regions for each axis of {x.shape}, got {self}")
        if not all(0 < scale < math.inf for scale in self.scales or ()) or not np.isfinite(self.roi or ()).all():
            raise ValueError(f"expected positive scales and a finite region, got {self.scales} and {self.roi}")
        if any(x.shape[axis] < 1 or how.length < 0 for axis, how in self.interpolations(x.shape).items()):
            raise ValueError(f"cannot resize {x.shape} to {self.shape}")
        return Type(self.shape, float_type(x))

    def compute(self, x: Array) -> Array:
        if not math.prod(self.shape):
            return np.empty(self.shape, x.dtype)
        y = resample_axes(x, self.rules(x.shape))
        for axis, start, count in self.margins(x.shape):
            fill(y[*[slice(None)] * axis, start : start + count], self.extrapolation_value)
        return y

    def gradient(self, dy: Array, y: Array, x: Array) -> Gradients:
        return [resample_axes(dy, self.rules(x.shape), x.shape) if dy.size else np.zeros_like(x)]

    def flops(self, y: Any, x: Any) -> Dimension:
        """For each axis in turn, as if it had the result's size already, and without the wider antialiasing filters."""
        return 4 * REACH[self.mode] * len(self.interpolations(x.shape)) * math.prod(y.shape)
