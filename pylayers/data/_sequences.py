"""Sequences of different lengths, as one array."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from .._checks import number, whole
from .._hints import checks_keywords
from .._types import Array
from ..nn._core.arguments import one_of

__all__ = ["pad_sequences"]


@checks_keywords
def pad_sequences(
    sequences: Iterable[Any], length: int | None = None, *, value: float = 0, side: Literal["right", "left"] = "right"
) -> tuple[Array, Array]:
    """Stack sequences ``(T, ...)`` of different lengths into ``(N, length, ...)``, and return that with its mask.

    The mask ``(N, length)`` is True at the real steps. The others hold `value`, and are on that `side`. By default
    `length` is that of the longest sequence. Any that is longer loses its steps on the same side.

    >>> padded, mask = pylayers.data.pad_sequences([[5, 6, 7], [8]])
    >>> padded.tolist(), mask.tolist()
    ([[5, 6, 7], [8, 0, 0]], [[True, True, True], [True, False, False]])
    """
    is_left = one_of("side", side, "right", "left") == "left"
    arrays = [np.asarray(sequence) for sequence in sequences]
    for position, array in enumerate(arrays):
        if not array.ndim or array.dtype.kind not in "biuf":
            raise TypeError(f"expected sequences of numbers, got {array.tolist()!r:.60} at position {position}")
    # An empty list says nothing of a step's type or shape.
    real = [array for array in arrays if len(array)] or [array for array in arrays if array.ndim > 1]
    if len(shapes := {array.shape[1:] for array in real}) > 1:
        raise ValueError(f"expected steps of one shape in all the sequences, got {sorted(shapes)!s:.100}")
    length = max(map(len, arrays), default=0) if length is None else whole("length", length, 0)
    dtype = type_holding(
        number("value", value), np.result_type(*{array.dtype for array in real} or {np.dtype(np.int64)})
    )
    padded = np.full((len(arrays), length, *next(iter(shapes), ())), value, dtype)
    mask = np.zeros((len(arrays), length), bool)
    for row, array in enumerate(arrays):
        if kept := min(len(array), length):
            steps = slice(-kept, None) if is_left else slice(kept)
            padded[row, steps], mask[row, steps] = array[steps], True
    return padded, mask


def type_holding(value: float, dtype: np.dtype[Any]) -> np.dtype[Any]:
    """`dtype`, or a wider one if `value` does not fit in it, as -100 does not in uint8."""
    if dtype.kind == "f":
        return dtype
    if not value.is_integer():
        return np.dtype(np.float64)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return dtype if low <= value <= high else np.result_type(dtype, np.min_scalar_type(int(value)))
