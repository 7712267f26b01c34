"""The sum and the mean over axes."""

import math
from collections.abc import Sequence
from typing import Any

from .._checks import whole
from .._kernels.arrays import as_real, empty
from .._types import Array, Shape
from ._compute import copy, scaled, sum_axis
from ._schema import Schema, check_out, register

Axes = int | Sequence[int] | None


def _resolve(axis: Axes, rank: int) -> list[int]:
    given = range(rank) if axis is None else axis if isinstance(axis, (tuple, list)) else [axis]
    axes = [one if type(one) is int else whole("axis", one) for one in given]
    if not all(-rank <= one < rank for one in axes) or len({one % rank for one in axes}) < len(axes):
        raise ValueError(f"expected distinct axes of an input of {rank} dimensions, got axis={axis}")
    return [one % rank for one in axes]


def _summed_shape(shape: Shape, axis: Axes = None, keepdims: bool = False, average: bool = False) -> Shape:
    axes = _resolve(axis, len(shape))
    return tuple([1 if i in axes else size for i, size in enumerate(shape) if keepdims or i not in axes])


def mean_factor(count: int) -> float:
    return 1 / count if count else math.nan


def sum(x: Any, axis: Axes = None, *, keepdims: bool = False, average: bool = False, out: Array | None = None) -> Array:
    """The sum, or with `average` the mean, over one axis, several or all of them, counted as NumPy does."""
    y = x = as_real(x)
    shape, axes = _summed_shape(x.shape, axis, keepdims), _resolve(axis, x.ndim)
    if out is not None:
        check_out(_SUM, out, (x,), shape, x.dtype)
    for one in axes:
        y = sum_axis(y, one, mean_factor(x.shape[one]) if average else 1)
    return y.reshape(shape) if out is None and axes else copy(y.reshape(shape), out)


def sum_gradient(
    x: Any, dy: Any, axis: Axes = None, *, keepdims: bool = False, average: bool = False, out: Array | None = None
) -> Array:
    """The gradient of :func:`sum`, in the shape of `x`, from a `dy` with or without the summed axes."""
    x = as_real(x)
    dy = as_real(dy, x.dtype)
    _gradient_shape(x.shape, dy.shape, axis)
    if out is not None:
        check_out(_SUM_GRADIENT, out, (x, dy), x.shape, x.dtype)
    factor = mean_factor(math.prod([x.shape[one] for one in _resolve(axis, x.ndim)])) if average else 1
    return scaled(
        dy.reshape(_summed_shape(x.shape, axis, True)), factor, empty(x.shape, x.dtype) if out is None else out
    )


def _gradient_shape(shape: Shape, gradient_shape: Shape, axis: Axes = None, **arguments: bool) -> Shape:
    if gradient_shape != _summed_shape(shape, axis) and gradient_shape != _summed_shape(shape, axis, True):
        raise ValueError(f"sum_gradient: expected dy of shape {_summed_shape(shape, axis)}, got {gradient_shape}")
    return shape


_ARGUMENTS = {"axis": None, "keepdims": False, "average": False}
_SUM = register(Schema("sum", ("x",), ("y",), str(sum.__doc__), _summed_shape, _ARGUMENTS, (), "sum_gradient", "shape"))
_SUM_GRADIENT = register(
    Schema("sum_gradient", ("x", "dy"), ("dx",), str(sum_gradient.__doc__), _gradient_shape, _ARGUMENTS, (("x", "dx"),))
)
