"""Operators along whole axes. They take a dense input in whatever order it has."""

import itertools

from ..._kernels.tensors import Tensor
from ...ops import _operators as op
from ..planner import Planner, lowers, sides_of


@lowers(op.Softmax)
def _softmax(planner: Planner, operator: op.Softmax, x: Tensor) -> Tensor:
    order = x.order()
    x, y = planner.dense(x, order), planner.result(order)
    planner.emit(planner.kernels(x).Softmax(x, y, sides_of(x, order, operator.axis), operator.logarithm))
    return y


@lowers(op.Reduce)
def _reduce(planner: Planner, operator: op.Reduce, x: Tensor) -> Tensor | None:
    """One step for each run of reduced axes that are neighbours in memory."""
    if x.dtype.kind != "f" or not x.size:
        return None
    order, steps = x.order(), planner.kernels(x)
    x = planner.dense(x, order)
    runs = [list(axes) for is_reduced, axes in itertools.groupby(order, operator.axes.__contains__) if is_reduced]
    for axes in runs:
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        y = planner.result(order) if axes is runs[-1] else planner.temporary(shape, x.dtype, order)
        sides = sides_of(x, order, axes[0], axes[-1])
        if operator.kind in ("sum", "mean"):
            planner.emit(steps.Sum(x, y, sides, 1 / sides[1] if operator.kind == "mean" else 1))
        else:
            planner.emit(steps.Extreme(x, y, sides, 1 if operator.kind == "max" else -1))
        x = y
    return x
