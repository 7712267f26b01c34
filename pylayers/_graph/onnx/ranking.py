"""Operators that choose positions by the elements there."""

from __future__ import annotations

import math

from ...ops import _operators as op
from ...ops._operators.operator import float_type
from ..value import Value, concat
from .activations import define_along_axis
from .constants import positions
from .table import Context, defines, one_of, single, with_rank


def _define_position_of_extreme(name: str, largest: bool) -> None:
    @defines(name)
    def position(context: Context, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
        first = op.TopK(x.axis(axis), 1, largest)
        y = x.shape[axis] - 1 - first(x.flip(axis)) if select_last_index else first(x)
        return y if keepdims else y.squeeze(axis)


def _hardmax(x: Value, axis: int) -> Value:
    return op.TopK(axis, 1)(x).equal(positions(x.graph, x.shape[axis], x.ndim - axis - 1)).astype(x.dtype)


_define_position_of_extreme("ArgMax", largest=True)
_define_position_of_extreme("ArgMin", largest=False)
define_along_axis("Hardmax", _hardmax)


@defines("TopK")
def _top_k(
    context: Context, x: Value, k: Value | int = -1, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Value]:
    indices = op.TopK(x.axis(axis), context.integer(k), bool(largest))(x)
    return [op.GatherElements(x.axis(axis))(x, indices), indices]


@defines("NonZero")
def _non_zero(context: Context, x: Value) -> Value:
    y = op.NonZero()(x if x.ndim else x.reshape(1))
    return y.narrow(0, 0, x.ndim)


@defines("Compress")
def _compress(context: Context, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    chosen = op.NonZero()(with_rank("the condition", condition, 1)).squeeze(0)
    return x.reshape(x.size).take(chosen) if axis is None else x.take(chosen, axis)


@defines("NonMaxSuppression")
def _non_max_suppression(
    context: Context,
    boxes: Value,
    scores: Value,
    limit: Value | None = None,
    overlap: Value | None = None,
    least_score: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    dtype = float_type(boxes, scores, overlap, least_score)
    if scores.ndim != 3 or boxes.ndim != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise ValueError(f"boxes of shape {boxes.shape} do not fit scores of shape {scores.shape}")
    a, b = boxes.split(2, 2)
    if one_of("center_point_box", center_point_box, (0, 1)):
        a, b = a - b * 0.5, a + b * 0.5
    settings = (
        context.graph.as_value(default, kind) if given is None else single(given).astype(kind)
        for given, default, kind in ((limit, 0, op.INT64), (overlap, 0, dtype), (least_score, -math.inf, dtype))
    )
    y = op.NonMaxSuppression()(concat([a.minimum(b), a.maximum(b)], 2), scores, *settings)
    return y.reshape(y.shape[0], 3)
