"""Layers that reduce padded sequences to one vector each, from their real steps alone."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._graph import Value
from ..._kernels.arrays import as_real, empty_like, shape_of
from ..._types import Activity, Array
from ...ops import _operators as op
from ...ops._compute import elementwise, fill, sum_axis, zeros
from ...ops._recurrence import masked, padding_mask
from .._core.description import as_value
from .._core.layer import Layer, as_activity
from .._core.masks import as_mask, describe_mask
from .._core.ownership import GRAD_INPUT
from .._shape.indexing import is_unlike
from .reductions import extreme, extreme_gradient

__all__ = ["MaskedLast", "MaskedMax", "MaskedMean"]


def _check(x: Any, mask: Any) -> None:
    if x.ndim != 3 or x.shape[1] < 1:
        raise ValueError(f"expected sequences of shape (N, T, features) with at least one step, got {x.shape}")
    if mask is not None and (mask.ndim != 2 or mask.shape != x.shape[:2]):
        raise ValueError(f"expected a mask of shape {x.shape[:2]}, got shape {mask.shape}")


class OverRealSteps(Layer):
    """A subclass gets the sequences, and floats of (N, T) that are 1 at the real steps and 0 at padding."""

    _donates = GRAD_INPUT

    def _reduce(self, x: Array, flags: Array) -> tuple[Array, Any]:
        """The result, and what `_spread` needs."""
        raise NotImplementedError

    def _spread(self, x: Array, flags: Array, memo: Any, dy: Array) -> Array:
        raise NotImplementedError

    def _describe_reduction(self, x: Value, is_real: Value) -> Value:
        """What comes of a sequence without real steps does not matter here."""
        raise NotImplementedError

    def _accept(self, input: Activity) -> Activity:
        given = as_activity(input)
        if not isinstance(given, list):
            return as_real(given)
        if len(given) != 2 or not all(type(item) is np.ndarray for item in given):
            raise ValueError(f"expected x or [x, mask], got shapes {shape_of(given)}")
        return [as_real(given[0]), as_mask(given[1])]

    def _forward(self, input: Activity) -> Array:
        x, mask = input if isinstance(input, list) else (input, None)
        _check(x, mask)
        flags = elementwise("is_present", padding_mask(x)) if mask is None else as_real(mask, x.dtype)
        y, memo = self._reduce(x, flags)
        self._saved = flags, memo
        return y

    def _backward(self, input: Activity, dy: Array) -> Activity:
        flags, memo = self._saved
        if isinstance(input, list):
            return [self._spread(input[0], flags, memo, dy), None]
        return self._spread(input, flags, memo, dy)

    def _describe(self, input: Activity) -> Value:
        x, mask = map(as_value, input) if isinstance(input, (list, tuple)) else (as_value(input), None)
        _check(x := x.real(), mask)
        is_real = is_unlike(x, 2) if mask is None else describe_mask(mask)
        return is_unlike(is_real.astype(x.dtype), 1).unsqueeze(1).where(self._describe_reduction(x, is_real), 0)


class MaskedMean(OverRealSteps):
    """The mean of each sequence's real steps, from ``(N, T, features)`` to ``(N, features)``.

    Given ``x`` alone, a step of all zeros is padding, as the layers with `maskZero` leave it. Given ``[x, mask]``, as
    :class:`TransformerEncoderLayer` returns it, the mask of ``(N, T)`` is true, or 1, at the real steps. Padding may
    lie anywhere, and gets no gradient. A sequence of nothing but padding gives zeros.

    >>> nn.MaskedMean().forward([[[1.0, 2.0], [3.0, 6.0], [0.0, 0.0]]])
    array([[2., 4.]])
    """

    def _reduce(self, x: Array, flags: Array) -> tuple[Array, Array]:
        counts = elementwise("greater_of", sum_axis(flags, 1), np.ones((), x.dtype))
        return elementwise("quotient", sum_axis(masked(x, flags), 1, keep=False), counts), counts

    def _spread(self, x: Array, flags: Array, memo: Array, dy: Array) -> Array:
        shares = elementwise("quotient", dy, memo)
        return elementwise("if_present", flags[:, :, None], shares[:, None], out=empty_like(x))

    def _describe_reduction(self, x: Value, is_real: Value) -> Value:
        return is_real.unsqueeze(2).where(x, 0).sum(1) / is_real.astype(x.dtype).sum(1, keepdims=True).maximum(1)


class MaskedMax(OverRealSteps):
    """The maximum of each feature over the real steps; otherwise as :class:`MaskedMean`."""

    def _reduce(self, x: Array, flags: Array) -> tuple[Array, Any]:
        candidates, counts = masked(x, flags, np.array(-np.inf, x.dtype)), sum_axis(flags, 1, keep=False)
        largest = extreme(candidates, 1)
        return masked(largest[:, 0], counts), (candidates, largest, counts)

    def _spread(self, x: Array, flags: Array, memo: Any, dy: Array) -> Array:
        candidates, largest, counts = memo
        return extreme_gradient(candidates, 1, largest, masked(dy, counts)[:, None])

    def _describe_reduction(self, x: Value, is_real: Value) -> Value:
        return is_real.unsqueeze(2).where(x, -np.inf).reduce("max", 1)


class MaskedLast(OverRealSteps):
    """The last real step of each sequence; otherwise as :class:`MaskedMean`."""

    def _reduce(self, x: Array, flags: Array) -> tuple[Array, Any]:
        samples = np.flatnonzero(flags.any(1))
        places, y = (samples, x.shape[1] - 1 - flags[samples, ::-1].argmax(1)), zeros(x.shape[::2], x.dtype)
        y[samples] = x[places]
        return y, places

    def _spread(self, x: Array, flags: Array, memo: Any, dy: Array) -> Array:
        dx = fill(empty_like(x), 0)
        dx[memo] = dy[memo[0]]
        return dx

    def _describe_reduction(self, x: Value, is_real: Value) -> Value:
        # As floats, for which the maximum is compiled. They are exact for sequences of up to 2**24 steps.
        last = is_real.where(x.graph.arange(x.shape[1]).astype(x.dtype), 0).reduce("max", 1, keepdims=True)
        places = last.astype(op.INT64).unsqueeze(2).expand(x.shape[0], 1, x.shape[2])
        return op.GatherElements(1)(x, places).squeeze(1)
