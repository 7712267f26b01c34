"""Operators that work along whole axes."""

from __future__ import annotations

import math
from collections.abc import Callable

from ...ops import _operators as op
from ..value import Value
from .arithmetic import absolute
from .table import Context, Integers, defines

Axes = tuple[int, ...]
Reduction = Callable[[Value, Axes], Value]  # which keeps the axes


def _define_reduction(name: str, function: Reduction) -> None:
    @defines(name)
    def reduction(
        context: Context, x: Value, axes: Integers = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value:
        given = context.fixed_integers(axes, ())
        chosen = x.axes({x.axis(axis) for axis in given} if given or noop_with_empty_axes else None)
        y = function(x, chosen)
        return y if keepdims else y.squeeze(*chosen)


def _plain(kind: str) -> Reduction:
    return lambda x, axes: x.reduce(kind, axes, keepdims=True)


def _of_floats(function: Reduction) -> Reduction:
    """Integers go through float64, and the result is rounded towards zero."""
    return lambda x, axes: function(x if x.dtype.kind == "f" else x.astype(op.FLOAT64), axes).astype(x.dtype)


def _sum_of_squares(x: Value, axes: Axes) -> Value:
    return (x.apply("square") if x.dtype.kind == "f" else x * x).sum(axes, keepdims=True)


def _log_sum_exp(x: Value, axes: Axes) -> Value:
    largest = x.reduce("max", axes, keepdims=True)
    largest = (largest.apply("abs") < math.inf).where(largest, 0)
    return (x - largest).apply("exp").sum(axes, keepdims=True).apply("log") + largest


_define_reduction("ReduceSum", _plain("sum"))
_define_reduction("ReduceProd", _plain("prod"))
_define_reduction("ReduceMax", _plain("max"))
_define_reduction("ReduceMin", _plain("min"))
_define_reduction("ReduceMean", _of_floats(_plain("mean")))
_define_reduction("ReduceSumSquare", _sum_of_squares)
_define_reduction("ReduceL1", lambda x, axes: absolute(x).sum(axes, keepdims=True))
_define_reduction("ReduceL2", _of_floats(lambda x, axes: _sum_of_squares(x, axes).apply("sqrt")))
_define_reduction("ReduceLogSum", _of_floats(lambda x, axes: x.sum(axes, keepdims=True).apply("log")))
_define_reduction("ReduceLogSumExp", _of_floats(_log_sum_exp))


@defines("CumSum")
def _cumulative_sum(context: Context, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    along = x.axis(int(context.integer(axis)))
    y = x.flip(along) if reverse else x
    if exclusive:
        shift = [int(other == along) for other in range(x.ndim)]
        y = y.pad(shift, [-amount for amount in shift])
    y = op.CumSum(along)(y)
    return y.flip(along) if reverse else y
