"""Masks that are true at the real steps of padded sequences."""

from ..._graph import Value
from ..._types import Array
from ...ops import _operators as op


def as_mask(mask: Array) -> Array:
    """Booleans, from those or from the integers 0 and 1, which is how tokenizers give a mask."""
    if mask.dtype.kind not in "biu":
        raise ValueError(f"expected a mask of booleans or of the integers 0 and 1, got an array of {mask.dtype}")
    if mask.dtype.kind != "b" and (others := mask[(mask < 0) | (mask > 1)]).size:
        raise TypeError(
            f"expected an array of {mask.dtype} to be a mask of 0 and 1, got {others[0]}; a bias has floats"
        )
    return mask.astype(bool, copy=False)


def describe_mask(mask: Value) -> Value:
    """`as_mask` in a description."""
    if mask.dtype.kind not in "biu":
        raise TypeError(f"expected a mask of booleans or integers, got {mask.dtype}")
    return mask if mask.dtype == op.BOOL else op.Indices(0, 2)(mask).astype(bool)
