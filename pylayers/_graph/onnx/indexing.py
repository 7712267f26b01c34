"""Operators that read and write elements at given positions."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...ops import _operators as op
from ...ops._operators.operator import check_shape, with_size
from ...ops._sizes import Dimension
from ..value import Value
from .constants import positions
from .table import Context, defines, one_of, with_rank

_REDUCTIONS = {"none": None, "add": "add", "mean": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}


def _as_indices(given: Value) -> Value:
    if given.dtype.kind != "i":
        raise TypeError(f"expected indices that are signed integers, got {given.dtype}")
    return given.astype(op.INT64)


def _from_start(indices: Value, size: Dimension) -> Value:
    """Indices along an axis of `size`, none of them negative. Any that is out of range is refused when it is met."""
    return op.Binary("modulo")(op.Indices(-size, 2 * size)(_as_indices(indices)), size)


def flat_positions(places: Sequence[Value], shape: Sequence[Dimension]) -> Value:
    """From a position along each axis of `shape` to the one in C order."""
    flat = places[0]
    for place, size in zip(places[1:], shape[1:], strict=True):
        flat = flat * size + place
    return flat


@defines("Gather")
def _gather(context: Context, x: Value, indices: Value, *, axis: int = 0) -> Value:
    indices, axis = _as_indices(indices), x.axis(axis)
    if indices.ndim == 0 and (indices.array is not None or indices.sizes is not None):
        index, size = context.integer(indices), x.shape[axis]
        if not -size <= index < size:
            raise ValueError(f"expected indices from {-size} to {size - 1}, got {index}")
        return x.select(axis, index)  # a view
    return x.take(indices, axis)


@defines("GatherElements")
def _gather_elements(context: Context, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return op.GatherElements(x.axis(axis))(x, _as_indices(indices))


def _rows_at(x: Value, indices: Value, batch_dims: int = 0) -> tuple[Value, Value]:
    """`x` with the axes that tuples of `indices` address merged into its first, and the positions along that."""
    depth = batch_dims + int(with_rank("the indices", indices, 1, math.inf).shape[-1])
    if not 0 <= batch_dims < indices.ndim or depth > x.ndim or indices.shape[:batch_dims] != x.shape[:batch_dims]:
        raise ValueError(f"indices of shape {indices.shape} do not fit {x.shape} with {batch_dims} batch axes")
    places = [positions(x.graph, x.shape[axis], indices.ndim - 2 - axis) for axis in range(batch_dims)]
    places += [_from_start(indices[..., i], size) for i, size in enumerate(x.shape[batch_dims:depth])]
    flat = flat_positions(places, x.shape[:depth]) if places else x.graph.sizes(0)
    return x.reshape(math.prod(x.shape[:depth]), *x.shape[depth:]), flat.expand(indices.shape[:-1])


@defines("GatherND")
def _gather_nd(context: Context, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    rows, flat = _rows_at(x, indices, batch_dims)
    return rows.take(flat)


def _scattered(rows: Value, places: Value, updates: Value, reduction: str) -> Value:
    places = places.reshape(places.size)
    updates = updates.reshape(places.size, *rows.shape[1:])
    y = op.Scatter(one_of("reduction", reduction, _REDUCTIONS))(rows, places, updates)
    if reduction != "mean":
        return y
    one = rows.graph.as_value(1, op.INT64)
    counts = op.Scatter("add")(one.expand(rows.shape[0]), places, one.expand(places.size))
    counts = counts.reshape(rows.shape[0], *[1] * (rows.ndim - 1))
    if y.dtype.kind == "f":
        return y / counts.astype(y.dtype)
    totals = op.Scatter("add")(rows.astype(op.INT64), places, updates.astype(op.INT64))  # which do not wrap around
    return ((totals - op.Binary("modulo")(totals, counts)) / counts).astype(y.dtype)


@defines("ScatterND")
def _scatter_nd(context: Context, x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    """The reductions ``max`` and ``min`` cannot be exported."""
    rows, places = _rows_at(x, indices)
    check_shape("updates", updates, places.shape + rows.shape[1:])
    return _scattered(rows, places, updates, reduction).reshape(x.shape)


@defines("Scatter")
@defines("ScatterElements")
def _scatter_elements(
    context: Context, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    """The reductions ``max`` and ``min`` cannot be exported."""
    axis = x.axis(axis)
    check_shape("updates", updates, op.GatherElements(axis).infer(x, _as_indices(indices)).shape)
    places = [positions(x.graph, count, x.ndim - other - 1) for other, count in enumerate(indices.shape)]
    places[axis] = _from_start(indices, x.shape[axis])
    return _scattered(x.reshape(x.size), flat_positions(places, x.shape), updates, reduction).reshape(x.shape)


@defines("ReverseSequence")
def _reverse_sequence(context: Context, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    one_of("batch_axis and time_axis", (batch_axis, time_axis), ((0, 1), (1, 0)))
    if lengths.shape != (with_rank("the input", x, 2, math.inf).shape[batch_axis],):
        raise ValueError(f"expected a length for each sample of {x.shape}, got shape {lengths.shape}")
    return reversed_within(x.swapaxes(0, time_axis), lengths).swapaxes(0, time_axis)


def reversed_within(x: Value, lengths: Value) -> Value:
    """Each sequence of (time, batch, ...) backwards, with what follows its length left in place."""
    steps, samples = x.shape[:2]
    ends, times = op.Indices(0, steps + 1)(lengths), positions(x.graph, steps, 1)
    sources = (times < ends).where(ends - 1 - times, times)
    return x.reshape(steps * samples, *x.shape[2:]).take(sources * samples + positions(x.graph, samples))


@defines("TensorScatter")
def _tensor_scatter(
    context: Context, cache: Value, update: Value, starts: Value | None = None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    if (axis := cache.axis(axis)) == 0:
        raise ValueError("expected an axis after the batch's")
    y, rows = cache.moveaxis(axis, 1), with_rank("the update", update, cache.ndim).moveaxis(axis, 1)
    (samples, length), count = y.shape[:2], rows.shape[1]
    check_shape("an update", update, with_size(cache.shape, axis, count))
    check_shape("write_indices", starts, (samples,))
    places = positions(y.graph, count) + (0 if starts is None else _as_indices(starts).unsqueeze(1))
    is_circular = one_of("mode", mode, {"linear": False, "circular": True})
    places = op.Binary("modulo")(places, length) if is_circular else op.Indices(0, length)(places)
    flat = flat_positions([positions(y.graph, samples, 1), places], (samples, length))
    return _scattered(y.reshape(samples * length, *y.shape[2:]), flat, rows, "none").reshape(y.shape).moveaxis(1, axis)
