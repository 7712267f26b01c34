"""Operators that make tensors out of attributes and sizes."""

from __future__ import annotations

import numpy as np

from ..._types import Array
from ...ops import _operators as op
from ...ops._operators.operator import common_type
from ...ops._sizes import Dimension, is_static, maximum, same
from ..graph import Graph
from ..value import Value
from .table import Context, Floats, Ints, bounded, defines, single, with_rank


def positions(graph: Graph, count: Dimension, later_axes: int = 0) -> Value:
    """0, 1, 2... along one axis, for broadcasting against a tensor that has so many more after it."""
    return graph.arange(count).reshape(count, *[1] * later_axes)


@defines("Constant")
def _constant(
    context: Context,
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: Floats | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
) -> Value:
    """It cannot hold strings or a sparse tensor."""
    arrays = [] if value is None else [value]
    arrays += [np.array(given, np.float32) for given in (value_float, value_floats) if given is not None]
    arrays += [np.array(given, np.int64) for given in (value_int, value_ints) if given is not None]
    if len(arrays) != 1:
        raise ValueError(f"expected exactly one attribute with the value, got {len(arrays)}")
    return context.constant(arrays[0])


@defines("ConstantOfShape")
def _constant_of_shape(context: Context, shape: Value, *, value: Array | None = None) -> Value:
    element = single(context.constant(np.zeros((), np.float32) if value is None else value))
    return element.expand(bounded(context.integers(shape)))


@defines("Shape")
def _shape(context: Context, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return context.graph.sizes(x.shape[start:end])


@defines("Size")
def _size(context: Context, x: Value) -> Value:
    return context.graph.sizes(x.size)


@defines("Range")
def _range(context: Context, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    dtype = common_type(start, limit, delta)
    if dtype.kind == "f":
        start, limit, delta = map(single, (start, limit, delta))
        # An endless or undefined count becomes the lowest integer, which is refused.
        count = context.integer(((limit - start) / delta).apply("ceiling_of").maximum(0).astype(op.INT64))
        return context.graph.arange(*bounded([count])).astype(dtype) * delta + start
    first, end, step = (context.integer(given) for given in (start, limit, delta))
    if step == 0:
        raise ValueError("expected a delta other than 0")
    count = -((first - end) // step)
    y = context.graph.arange(*bounded([maximum(count, 0) if is_static(count) or count < 0 else count]))
    y = y if same(step, 1) else y * step
    return (y if same(first, 0) else y + first).astype(dtype)


@defines("EyeLike")
def _eye_like(context: Context, x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    rows, columns = with_rank("the input", x, 2).shape
    ones = (positions(x.graph, columns) - positions(x.graph, rows, 1)).equal(k)
    return ones.astype(x.dtype if dtype is None else context.dtype(dtype))


@defines("OneHot")
def _one_hot(context: Context, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    count, axis = context.integer(depth.astype(op.INT64)), indices.axis(axis, 1)
    bounded([*indices.shape, count])
    if values.shape != (2,):
        raise ValueError(f"expected the two values for off and on, got shape {values.shape}")
    chosen = indices.astype(op.INT64).unsqueeze(axis)
    if context.opset >= 11:
        chosen = (chosen < 0).where(chosen + count, chosen)
    return chosen.equal(positions(context.graph, count, indices.ndim - axis)).where(values[1], values[0])
