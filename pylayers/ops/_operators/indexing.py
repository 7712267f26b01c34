"""Operators that pick elements by their positions. Indices are int64; negative ones count from the end."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..._kernels import program
from ..._types import Array
from .._compute import contiguous, elementwise, zeros
from .._rows import scatter_add
from .._sizes import Dimension
from .operator import INT64, Gradients, Movement, Operator, Type, check_axis, check_shape, common_type, with_size
from .reductions import product_of_others, split_zeros
from .stepping import as_numbers, run_step


def _check_index_type(indices: Any) -> None:
    if indices.dtype != INT64:
        raise TypeError(f"expected indices of int64, got {indices.dtype}")


def _from_start(indices: Array, size: int) -> Array:
    indices = indices.astype(np.intp, copy=False)
    if (outside := (indices < -size) | (indices >= size)).any():
        raise ValueError(f"expected indices from {-size} to {size - 1}, got {indices[outside][0]}")
    return np.where(indices < 0, indices + size, indices)


def _added_at(shape: tuple[int, ...], rows: Array, values: Array) -> Array:
    """Zeros of `shape`, seen as a matrix as wide as `values`, with each row of `values` added to one of its rows."""
    total = zeros(shape, values.dtype)
    if total.size and values.size:
        scatter_add(total.reshape(-1, values.shape[1]), rows.ravel(), values)
    return total


class Indices(Movement):
    """A layer's indices of any type, which count from `first`, as int64 that count from 0. Others are refused."""

    first: Dimension
    count: Dimension

    def infer(self, given: Any) -> Type:
        common_type(given)
        return Type(given.shape, INT64)

    def compute(self, given: Array) -> Array:
        last = self.first + self.count - 1
        if not (valid := (given >= self.first) & (given <= last) & (given == np.floor(given))).all():
            raise ValueError(f"expected whole numbers from {self.first} to {last}, got {given[~valid][0]}")
        return np.asarray(given.astype(INT64) - self.first)


class Gather(Movement):
    """``np.take``"""

    folds_sizes = True
    axis: int

    def infer(self, x: Any, indices: Any) -> Type:
        check_axis(self.axis, x)
        _check_index_type(indices)
        return Type((*x.shape[: self.axis], *indices.shape, *x.shape[self.axis + 1 :]), x.dtype)

    def compute(self, x: Array, indices: Array) -> Array:
        return np.asarray(x.take(_from_start(indices, x.shape[self.axis]), self.axis), x.dtype)

    def gradient(self, dy: Array, y: Array, x: Any, indices: Array) -> Gradients:
        outer, size = math.prod(x.shape[: self.axis]), x.shape[self.axis]
        rows = np.arange(outer)[:, None] * size + _from_start(indices, size).ravel()
        return [_added_at(x.shape, rows, contiguous(dy).reshape(rows.size, math.prod(x.shape[self.axis + 1 :]))), None]


class ByElement(Movement):
    """An operator with an index along `axis` for each element, which keeps its place along the other axes."""

    axis: int

    def _check(self, x: Any, indices: Any) -> None:
        check_axis(self.axis, x)
        _check_index_type(indices)
        others = zip(with_size(indices.shape, self.axis, 0), x.shape, strict=False)
        if len(indices.shape) != len(x.shape) or any(count > size for count, size in others):
            raise ValueError(f"expected indices that fit within {x.shape}, got shape {indices.shape}")

    def _positions(self, x: Array, indices: Array) -> Array:
        """In `x`, flattened in C order."""
        places: list[Array] = list(np.indices(indices.shape, sparse=True))
        places[self.axis] = _from_start(indices, x.shape[self.axis])
        return sum(place * math.prod(x.shape[axis + 1 :]) for axis, place in enumerate(places))  # type: ignore[return-value]


class GatherElements(ByElement):
    """``np.take_along_axis``, without broadcasting."""

    def infer(self, x: Any, indices: Any) -> Type:
        self._check(x, indices)
        return Type(indices.shape, x.dtype)

    def compute(self, x: Array, indices: Array) -> Array:
        return x.take(self._positions(x, indices))

    def gradient(self, dy: Array, y: Array, x: Array, indices: Array) -> Gradients:
        return [_added_at(x.shape, self._positions(x, indices), contiguous(dy).reshape(-1, 1)), None]


class Scatter(Operator):
    """A copy of `x` in which each row of `updates` replaces the row at its index. Of several, the last stays.

    With a `function`, which is "add", "multiply", "maximum" or "minimum", all of them are combined with that row.
    """

    function: str | None = None

    def infer(self, x: Any, indices: Any, updates: Any) -> Type:
        check_axis(0, x)
        _check_index_type(indices)
        check_shape("indices", indices, updates.shape[:1])
        check_shape("updates", updates, (*indices.shape, *x.shape[1:]))
        return Type(x.shape, common_type(x, updates))

    def compute(self, x: Array, indices: Array, updates: Array) -> Array:
        updates = as_numbers(updates)
        y = np.array(x, updates.dtype, order="C")
        run_step(program.Scatter, self.function, as_numbers(indices), updates, y)
        return y.astype(x.dtype, copy=False)

    def gradient(self, dy: Array, y: Array, x: Array, indices: Array, updates: Array) -> Gradients:
        shares: Any
        match self.function:
            case "add":
                return [dy, None, dy[indices]]
            case None:
                order = np.arange(len(indices))
                writers = self.compute(np.full(len(x), -1), indices, order).reshape(-1, *[1] * (x.ndim - 1))
                shares = writers < 0, writers[indices] == order.reshape(-1, *[1] * (x.ndim - 1))
            case "multiply":
                (factors, is_zero), (others, are_zero) = split_zeros(x), split_zeros(updates)
                product, count = (
                    self.compute(factors, indices, others),
                    Scatter("add").compute(is_zero, indices, are_zero),
                )
                shares = (
                    product_of_others(x, product, count),
                    product_of_others(updates, product[indices], count[indices]),
                )
            case _:  # tied extremes share it
                shares = (x == y).astype(x.dtype), (updates == y[indices]).astype(x.dtype)
                dy = elementwise("quotient", dy, Scatter("add").compute(shares[0], indices, shares[1]))
        dx, dupdates = (
            elementwise("multiply", d, s.astype(x.dtype)) for d, s in zip((dy, dy[indices]), shares, strict=True)
        )
        return [dx, None, dupdates]

    def flops(self, y: Any, x: Any, indices: Any, updates: Any) -> Dimension:
        return math.prod(updates.shape) if self.function else 0
