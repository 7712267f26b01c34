"""Checks of constructor arguments, and the conventions for dimensions and labels."""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._checks import flag as flag
from ..._checks import number as number
from ..._checks import positive as positive
from ..._checks import warn
from ..._checks import whole as whole
from ..._kernels.arrays import as_real
from ..._runtime.dispatch import kernels
from ..._types import Array, Shape

_INT64, _FLOAT64 = np.dtype(np.int64), np.dtype(np.float64)


def between(name: str, value: Any, low: float, high: float = math.inf) -> float:
    """A finite number from `low` to `high`, both included."""
    checked = number(name, value)
    if not (low <= checked <= high and math.isfinite(checked)):
        bounds = f"from {low} to {high}" if high < math.inf else f"finite and at least {low}"
        raise ValueError(f"expected {name} to be {bounds}, got {value}")
    return checked


def sizes(name: str, values: tuple[Any, ...], minimum: int = 0) -> Shape:
    """Sizes given one by one, or as a single sequence."""
    if len(values) == 1 and np.ndim(values[0]) == 1:
        values = tuple(values[0])
    return tuple(whole(name, value, minimum) for value in values)


def check_dimension(dimension: Any, axis: Any, default: int | None = None) -> tuple[Any, int | None]:
    """The checked pair for a `dimension`, which counts from 1, and its twin `axis`, which counts as NumPy does."""
    if axis is not None:
        if dimension != default:
            raise ValueError(f"expected either dimension or axis, got dimension={dimension} and axis={axis}")
        return default, whole("axis", axis)
    if dimension is None:
        raise TypeError("expected a dimension or an axis")
    if whole("dimension", dimension) == 0:
        raise ValueError("dimensions count from 1; for the first one as NumPy counts, use axis=0")
    return int(dimension), None


def warn_of_ignored_dimension(layer: Any) -> None:
    """Where `dimension` has a default, only the recorded call shows that it was passed beside an `axis`."""
    if layer.axis is None or layer.dimension is None:
        return
    args, kwargs = layer._arguments
    positional = list(inspect.signature(layer.__init__).parameters)[: len(args)]
    if "dimension" in kwargs or "dimension" in positional:
        ignored = f"dimension={layer.dimension} is ignored for axis={layer.axis}"
        warn(f"{type(layer).__name__}: expected either dimension or axis, got both; {ignored}")


def resolve_axis(shape: Shape, dimension: int, axis: int | None = None, nInputDims: int | None = None) -> int:
    """The axis of `shape`, from 0, that `dimension` or `axis` names.

    A `dimension` counts within one sample: it moves up by one if `shape` has more than `nInputDims` dimensions.
    """
    rank = len(shape)
    if axis is not None:
        found = operator.index(axis + rank if axis < 0 else axis)
    elif dimension < 0:
        found = dimension + rank
    else:
        found = dimension - 1 + (nInputDims is not None and 0 < nInputDims == rank - 1) if dimension else -1
    if not 0 <= found < rank:
        wanted = f"dimension {dimension}" if axis is None else f"axis {axis}"
        raise ValueError(f"expected an input with a {wanted}, got shape {shape}")
    return found


def as_indices(labels: Any, count: int, zeroBased: bool, *, what: str = "label", ignored: float | None = None) -> Array:
    """Labels or indices among `count` as a C-order array of intp that counts from 0, with -1 for `ignored`."""
    given = np.asarray(labels)
    if given.dtype != _INT64 or not given.flags.carray:
        given = np.require(given if given.dtype == _INT64 else as_real(given, _FLOAT64), None, ("C", "A"))
    first = 0 if zeroBased else 1
    indices, bad = kernels[8].class_losses.check_labels(given, first, count, np.nan if ignored is None else ignored)
    if bad >= 0:
        hint = "; pass zeroBased=True if yours count from 0" if given.flat[bad] == 0 and not zeroBased else ""
        found = f"{given.flat[bad]:.15g} at position {bad}"
        raise ValueError(
            f"expected each {what} to be a whole number from {first} to {first + count - 1}, got {found}{hint}"
        )
    return indices


def whole_numbers(name: str, values: Sequence[int], count: int, minimum: int) -> Shape:
    if not hasattr(values, "__len__") or len(values) != count:
        raise ValueError(f"expected {name} to hold {count} numbers, got {values!r}")
    return tuple(whole(name, value, minimum) for value in values)


def one_of(name: str, value: str, *choices: str) -> str:
    if value not in choices:
        raise ValueError(f"expected {name} to be one of {', '.join(map(repr, choices))}, got {value!r}")
    return value
