"""Views cost nothing, and the rest are copies into views."""

import numpy as np

from ..._kernels.tensors import Tensor
from ...ops import _operators as op
from ..planner import Planner, lowers
from .indexing import gather_along


@lowers(op.Reshape)
def _reshape(planner: Planner, operator: op.Reshape, x: Tensor) -> Tensor:
    if view := x.reshape(operator.shape):
        return view
    y = planner.result()
    planner.copy(x, planner.reshape(y, x.shape))
    return y


@lowers(op.Transpose)
def _transpose(planner: Planner, operator: op.Transpose, x: Tensor) -> Tensor:
    return x.transpose(operator.order)


@lowers(op.Slice)
def _slice(planner: Planner, operator: op.Slice, x: Tensor) -> Tensor:
    return x.narrow(operator.axis, operator.start, operator.count, operator.step)


@lowers(op.Expand)
def _expand(planner: Planner, operator: op.Expand, x: Tensor) -> Tensor:
    return x.expand(operator.shape)


@lowers(op.Sizes, op.Range)
def _known_from_sizes(planner: Planner, operator: op.Operator) -> Tensor:
    return planner.constant(operator.compute())


@lowers(op.Concat)
def _concat(planner: Planner, operator: op.Concat, *parts: Tensor) -> Tensor:
    y, start = planner.result(max(parts, key=lambda part: part.size).order()), 0
    for part in parts:
        planner.copy(part, y.narrow(operator.axis, start, part.shape[operator.axis]))
        start += part.shape[operator.axis]
    return y


@lowers(op.Pad)
def _pad(planner: Planner, operator: op.Pad, x: Tensor) -> Tensor:
    if operator.mode != "constant":
        for axis in operator.axes():
            x = gather_along(
                planner, x, planner.constant(operator.sources(axis, x.shape[axis])), axis, planner.temporary
            )
        return x
    y = inside = planner.result(x.order())
    value = planner.constant(np.full((), operator.value, x.dtype))
    for axis in operator.axes():
        before, size = operator.before[axis], x.shape[axis]
        planner.copy(value, inside.narrow(axis, 0, before))
        planner.copy(value, inside.narrow(axis, before + size, operator.after[axis]))
        inside = inside.narrow(axis, before, size)
    planner.copy(x, inside)
    return y
