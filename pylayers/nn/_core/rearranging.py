"""What the layers that only move elements have in common."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._kernels.arrays import as_real, empty_like, shape_of
from ..._trees import map_leaves
from ..._types import Activity, Array, Shape
from ...ops._compute import copy, fill
from .arguments import check_dimension, resolve_axis, warn_of_ignored_dimension, whole
from .layer import Layer

Window = tuple[Any, ...]  # an index that gives a view


class Rearranging(Layer):
    """A layer that may carry indices. Those have no gradient, so a gradOutput of None gives None."""

    def _accept_gradient(self, gradOutput: Activity, x: Activity) -> Activity:
        return None if gradOutput is None else super()._accept_gradient(gradOutput, x)

    def _gradients(self, x: Activity, dy: Activity, scale: builtins.float | None, propagate: bool) -> Activity:
        return self._backward(x, dy) if propagate and dy is not None else None


class AlongDimension:
    """The settings of a layer that works along one dimension."""

    def _set_dimension(self, dimension: Any, axis: Any, nInputDims: Any = None, default: int | None = None) -> None:
        self.dimension, self.axis = check_dimension(dimension, axis, default)
        warn_of_ignored_dimension(self)
        self.nInputDims = None if nInputDims is None else whole("nInputDims", nInputDims)

    def _axis_in(self, shape: Shape) -> int:
        return resolve_axis(shape, self.dimension, self.axis, self.nInputDims)


def along(axis: int, index: int | slice | None) -> Window:
    return (*(slice(None),) * axis, index, ...)


def new_axis(shape: Shape, dimension: int, axis: int | None) -> int:
    """The axis, from 0, of a new dimension whose place in the result is given as `dimension` or as `axis`."""
    try:
        return resolve_axis((*shape, 1), dimension, axis)
    except ValueError:
        place = f"dimension {dimension}" if axis is None else f"axis {axis}"
        raise ValueError(f"expected an input with room for a new {place}, got shape {shape}") from None


def check_index(name: str, index: Any, zeroBased: bool) -> int:
    if whole(name, index) == 0 and not zeroBased:
        raise ValueError(f"expected {name} to count from 1, got 0; pass zeroBased=True if yours counts from 0")
    return int(index)


def position_of(index: int, count: int, zeroBased: bool, what: str) -> int:
    """Where `index`, which counts from the end if negative, lies among `count` of `what`, counted from 0."""
    position = index + count if index < 0 else index - (not zeroBased)
    if not 0 <= position < count:
        raise ValueError(f"expected enough {what} for index {index}, got {count}")
    return position


def join(arrays: Sequence[Array], axis: int, *, centred: bool = False) -> tuple[Array, list[Window]]:
    """The arrays end to end, in the memory order of the largest, and where each one lies.

    With `centred` their other sizes may differ, and the smaller ones are surrounded by zeros.
    """
    shapes = [array.shape for array in arrays]
    others = {shape[:axis] + shape[axis + 1 :] for shape in shapes}
    if len(set(map(len, shapes))) > 1 or (len(others) > 1 and not centred):
        wanted = "one rank" if centred else f"shapes that differ only in dimension {axis + 1}"
        raise ValueError(f"expected arrays of {wanted}, got {shapes}")
    size = [max(sizes) for sizes in zip(*shapes, strict=True)]
    size[axis] = sum(shape[axis] for shape in shapes)
    out, windows, end = empty_like(max(arrays, key=lambda array: array.size), size), [], 0
    if len(others) > 1:
        fill(out, 0)
    for array, shape in zip(arrays, shapes, strict=True):
        window = [slice((full - own) // 2, (full + own) // 2) for full, own in zip(size, shape, strict=True)]
        window[axis] = slice(end, end := end + shape[axis])
        windows.append(tuple(window))
        copy(array, out[windows[-1]])
    return out, windows


def stack(arrays: Sequence[Array], axis: int) -> Array:
    if len({array.shape for array in arrays}) > 1:
        raise ValueError(f"expected arrays of one shape, got {shape_of(arrays)}")
    return join([array[along(axis, None)] for array in arrays], axis)[0]


def unstack(array: Array, axis: int) -> list[Array]:
    return [array[along(axis, position)] for position in range(array.shape[axis])]


def assemble(out: Array, windows: list[Window], pieces: list[Array | None]) -> Array:
    """Fill each window with its piece. None counts as zeros."""
    for window, piece in zip(windows, pieces, strict=True):
        if piece is None:
            fill(out[window], 0)
        else:
            copy(as_real(piece, out.dtype), out[window])
    return out


def zeros_like(value: Activity) -> Activity:
    """The gradient of an array or table that had no effect."""
    return map_leaves(lambda leaf: fill(empty_like(as_real(leaf)), 0), value)


def expect_table(value: Activity, length: int | None = None) -> None:
    if not isinstance(value, (list, tuple)):
        found = f"an array of shape {shape_of(value)}" if isinstance(value, np.ndarray) else type(value).__name__
        raise TypeError(f"expected a table, got {found}")
    if length is not None and len(value) != length:
        raise ValueError(f"expected a table of {length} items, got one of {len(value)}")


def halves(x: Array, axis: int) -> tuple[Array, Array]:
    middle = x.shape[axis] // 2
    return x[along(axis, slice(middle))], x[along(axis, slice(middle, None))]
