"""Limits on a gradient, applied in place."""

import math
from collections.abc import Sequence

import numpy as np

from .._checks import number
from .._kernels.arrays import as_real
from .._types import Array
from ..ops._compute import elementwise, elementwise_sum, scaled

__all__ = ["clip_by_norm", "clip_by_value"]


def clip_by_norm(gradients: Array | Sequence[Array], max_norm: float) -> float:
    """Scale an array, or a list of them, down to a joint Euclidean norm of `max_norm`. Return the norm it had.

    If that norm is not finite, nothing changes.

    >>> gradient = np.array([3.0, 4.0])
    >>> optim.clip_by_norm(gradient, 1), gradient
    (5.0, array([0.6, 0.8]))
    """
    if not number("max_norm", max_norm) > 0:
        raise ValueError(f"expected max_norm above 0, got {max_norm}")
    arrays = _writable(gradients)
    found = math.hypot(*map(_norm, arrays))
    if max_norm < found < math.inf:
        for array in arrays:
            scaled(array, max_norm / found, array)
    return found


def clip_by_value(gradients: Array | Sequence[Array], low: float, high: float | None = None) -> None:
    """Bring each element between `low` and `high`, or with one limit between it and its negative. NaN stays."""
    low = number("low", low)
    bounds = (-low, low) if high is None else (low, number("high", high))
    if not bounds[0] <= bounds[1]:
        raise ValueError(f"expected a lower limit that is at most the upper, got {bounds[0]} and {bounds[1]}")
    for array in _writable(gradients):
        elementwise("gradient_within", array, settings=bounds, out=array)


def _norm(x: Array) -> float:
    squares = elementwise_sum("multiply", x, x)
    if squares != math.inf:
        return math.sqrt(squares)
    factor = float(np.finfo(x.dtype).max) ** -0.75  # an exploding gradient's squares overflow before it does
    small = scaled(x, factor)
    return math.sqrt(elementwise_sum("multiply", small, small)) / factor


def _writable(gradients: Array | Sequence[Array]) -> list[Array]:
    arrays = list(gradients) if isinstance(gradients, (list, tuple)) else [gradients]
    for array in arrays:
        if type(array) is not np.ndarray or as_real(array) is not array:
            found = f"an array of {array.dtype}" if isinstance(array, np.ndarray) else type(array).__name__
            raise TypeError(f"expected aligned arrays of float32 or float64 to clip, got {found}")
        if not array.flags.writeable:
            raise ValueError("the gradients are read-only; if they have moved, call getParameters() again")
    return arrays  # type: ignore[return-value]
