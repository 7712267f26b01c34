"""Resizing, in whatever memory order the input has."""

import math
from collections.abc import Mapping

import numpy as np

from ..._kernels.tensors import Tensor
from ...ops import _operators as op
from ...ops._resampling import Rule, compile_rule, unchanged
from ..planner import Planner, lowers

_AXES_AT_ONCE = 3  # that the kernel maps


def resample(planner: Planner, x: Tensor, rules: Mapping[int, Rule]) -> Tensor:
    """The node's result, with a rule applied to some axes. Those that lie close in memory share a step."""
    order = x.order()
    if not rules:
        return planner.copy(x, planner.result(order))
    x, left = planner.dense(x, order), sorted(map(order.index, rules))
    unused = compile_rule((unchanged,), 1, x.dtype.itemsize, False)
    while left:
        end = 1 + max(place for place in left if place < left[0] + _AXES_AT_ONCE)
        axes, left = order[left[0] : end], [place for place in left if place >= end]
        maps = {
            axis: compile_rule(rules.get(axis, (unchanged,)), x.shape[axis], x.dtype.itemsize, False) for axis in axes
        }
        shape = tuple(maps[axis].length if axis in maps else size for axis, size in enumerate(x.shape))
        y = planner.temporary(shape, x.dtype, order) if left else planner.result(order)
        inner = math.prod(shape[axis] for axis in order[end:])
        planner.emit(planner.kernels(x).Resample(x, y, inner, *[unused] * (_AXES_AT_ONCE - len(maps)), *maps.values()))
        x = y
    return x


@lowers(op.Resize)
def _resize(planner: Planner, operator: op.Resize, x: Tensor) -> Tensor:
    y = resample(planner, x, operator.rules(x.shape))
    for margin in operator.margins(x.shape):
        planner.copy(planner.constant(np.full((), operator.extrapolation_value, x.dtype)), y.narrow(*margin))
    return y
