"""Operators along whole axes. They take a dense input in whatever order it has."""

import itertools

import numpy as np

from ..._kernels import program
from ..._kernels.tensors import Tensor
from ...ops import _operators as op
from ...ops._operators.stepping import number_type
from ..planner import Planner, lowers, sides_of
from .pointwise import converted

_FUNCTIONS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


@lowers(op.Softmax)
def _softmax(planner: Planner, operator: op.Softmax, x: Tensor) -> Tensor:
    order = x.order()
    x, y = planner.dense(x, order), planner.result(order)
    planner.emit(planner.kernels(x).Softmax(x, y, sides_of(x, order, operator.axis), operator.logarithm))
    return y


@lowers(op.Reduce)
def _reduce(planner: Planner, operator: op.Reduce, x: Tensor) -> Tensor:
    """One step for each run of reduced axes that are neighbours in memory."""
    if not x.size:
        return planner.constant(operator.compute(np.empty(x.shape, x.dtype)))
    order, dtype = x.order(), x.dtype
    x = converted(planner, x, number_type(dtype), order)
    runs = [list(axes) for is_reduced, axes in itertools.groupby(order, operator.axes.__contains__) if is_reduced]
    for axes in runs:
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        y = planner.result(order) if axes is runs[-1] and x.dtype == dtype else planner.temporary(shape, x.dtype, order)
        sides = sides_of(x, order, axes[0], axes[-1])
        if dtype.kind != "f" or operator.kind == "prod":
            planner.emit(program.Accumulate(_FUNCTIONS[operator.kind], x, y, sides))
        elif operator.kind in ("sum", "mean"):
            planner.emit(planner.kernels(x).Sum(x, y, sides, 1 / sides[1] if operator.kind == "mean" else 1))
        else:
            planner.emit(planner.kernels(x).Extreme(x, y, sides, 1 if operator.kind == "max" else -1))
        x = y
    return x if x.dtype == dtype else planner.copy(x, planner.result(order))


@lowers(op.CumSum)
def _cumulative_sum(planner: Planner, operator: op.CumSum, x: Tensor) -> Tensor:
    order, dtype = x.order(), x.dtype
    x = converted(planner, x, number_type(dtype), order)
    y = planner.result(order) if x.dtype == dtype else planner.temporary(x.shape, x.dtype, order)
    planner.emit(program.Accumulate("add", x, y, sides_of(x, order, operator.axis)))
    return y if x.dtype == dtype else planner.copy(y, planner.result(order))


@lowers(op.TopK)
def _top_k(planner: Planner, operator: op.TopK, x: Tensor) -> Tensor:
    order = x.order()
    x, y = converted(planner, x, number_type(x.dtype), order), planner.result(order)
    planner.emit(program.Rank(x, y, sides_of(x, order, operator.axis), operator.largest))
    return y
