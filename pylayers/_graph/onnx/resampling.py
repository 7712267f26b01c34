"""Resizing."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

from ...ops import _operators as op
from ...ops._sizes import Dimensions
from ..value import Value
from .shape import chosen_axes
from .table import Context, Floats, Ints, apply_bounded, defines, one_of


def _floats(context: Context, name: str, given: Value | Floats, count: int) -> list[float]:
    found = given.size if isinstance(given, Value) else len(given)
    if found != count:
        raise ValueError(f"expected {count} numbers as {name}, got {found}")
    return list(map(float, context.graph.read_constant(given).flat if isinstance(given, Value) else given))


def _for_each_axis(axes: list[int], given: Any, others: Any) -> tuple[Any, ...]:
    chosen = dict(zip(axes, given, strict=True))
    return tuple(chosen.get(axis, other) for axis, other in enumerate(others))


def _resized(x: Value, resize: op.Resize) -> Value:
    if x.dtype.kind == "f":
        return apply_bounded(resize, x)
    if resize.mode != "nearest" or x.dtype.itemsize > 4:
        raise ValueError(f"expected floats, or for the mode 'nearest' integers of up to 32 bits, got {x.dtype}")
    return apply_bounded(resize, x.astype(op.FLOAT64 if x.dtype.itemsize == 4 else op.FLOAT32)).astype(x.dtype)


def _scaled(x: Value, scales: tuple[float, ...]) -> Dimensions:
    return tuple(map(op.Resize.scaled, x.shape, scales))


@defines("Upsample")
def _upsample(context: Context, x: Value, scales: Value | Floats | None = None, *, mode: str = "nearest") -> Value:
    factors = tuple(_floats(context, "scales", () if scales is None else scales, x.ndim))
    mode = one_of("mode", mode, {"nearest": "nearest", "linear": "linear", "bilinear": "linear"})
    if mode == "nearest" and any(factor < 1 for factor in factors):  # an axis that shrinks rounds the other way
        shrinking = tuple(min(factor, 1) for factor in factors)
        x = _resized(x, op.Resize(_scaled(x, shrinking), mode, "asymmetric", shrinking, rounding="ceil"))
        factors = tuple(max(factor, 1) for factor in factors)
    return _resized(x, op.Resize(_scaled(x, factors), mode, "asymmetric", factors, rounding="floor"))


@defines("Resize")
def _resize(
    context: Context,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: Ints | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    """It takes integers only with the mode ``nearest``."""
    if context.opset < 11:
        return _upsample(context, x, roi, mode=mode)  # the scales were the second input
    roi, scales, sizes = (None if given is None or given.size == 0 else given for given in (roi, scales, sizes))
    along, factors, regions = chosen_axes(x, axes), None, None
    if scales is not None and sizes is None:
        factors = _for_each_axis(along, _floats(context, "scales", scales, len(along)), [1.0] * x.ndim)
        shape = _scaled(x, factors)
    elif sizes is not None and scales is None and sizes.size == len(along):
        shape = _for_each_axis(along, context.integers(sizes), x.shape)
        policies = {"stretch": None, "not_larger": min, "not_smaller": max}
        if choose := one_of("keep_aspect_ratio_policy", keep_aspect_ratio_policy, policies):
            ratio = choose(Fraction(int(shape[axis]), int(x.shape[axis])) for axis in along)
            shape = _for_each_axis(along, [int(ratio * int(x.shape[axis]) + Fraction(1, 2)) for axis in along], x.shape)
            factors = _for_each_axis(along, [float(ratio)] * len(along), [1.0] * x.ndim)
    else:
        raise ValueError(f"expected either scales or sizes, for {len(along)} axes")
    if coordinate_transformation_mode == "tf_crop_and_resize" and roi is not None:
        ends = _floats(context, "roi", roi, 2 * len(along))
        regions = _for_each_axis(along, zip(ends, ends[len(along) :], strict=False), [(0.0, 1.0)] * x.ndim)
    filtering = cubic_coeff_a, bool(exclude_outside), bool(antialias), extrapolation_value
    resize = op.Resize(shape, mode, coordinate_transformation_mode, factors, regions, nearest_mode, *filtering)
    return _resized(x, resize)
