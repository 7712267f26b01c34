"""Checks that the layers and criteria over vectors have in common."""

from typing import Any

import numpy as np

from ..._graph import Value
from ..._kernels.arrays import as_real, shape_of
from ..._types import Activity, Array
from ...ops._product import as_table
from .description import as_values


def expect_features(x: Array | Value, count: int) -> None:
    if x.shape[-1:] != (count,):
        raise ValueError(f"expected an input of shape (..., {count}), got {x.shape}")


def as_pair(table: Activity, dtype: np.dtype[Any] | None = None) -> list[Array]:
    """A table of two arrays, in one type."""
    if not isinstance(table, (list, tuple)):
        raise TypeError(f"expected a table of two arrays, got an array of shape {shape_of(table)}")
    if len(table) != 2:
        raise ValueError(f"expected a table of two arrays, got one of {len(table)}")
    return as_table(table) if dtype is None else [as_real(item, dtype) for item in table]


def as_vector_pair(table: Activity) -> list[Array]:
    """Two vectors, or two batches of them."""
    return _vector_pair(*as_pair(table))


def as_vector_values(table: Activity) -> list[Value]:
    """`as_vector_pair` for a description. Single vectors become batches of one."""
    return [value.unsqueeze(0) if value.ndim == 1 else value for value in _vector_pair(*as_values(table, 2))]


def _vector_pair(a: Any, b: Any) -> list[Any]:
    if a.ndim not in (1, 2) or a.ndim != b.ndim or a.shape != b.shape:
        raise ValueError(f"expected two arrays of one shape ([N,] D), got {a.shape} and {b.shape}")
    return [a, b]
