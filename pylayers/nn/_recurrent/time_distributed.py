"""A layer applied at every step of a sequence."""

from __future__ import annotations

import builtins

import numpy as np

from ..._graph import Value
from ..._kernels.arrays import as_real, conform, shape_of
from ..._types import Activity, Array
from ...ops._compute import reshaped
from ...ops._recurrence import masked, padding_mask
from .._containers.container import Parent
from .._core.arguments import flag
from .._core.description import as_value, describe
from .._core.layer import as_activity
from .._core.module import Module
from .._shape.indexing import zero_where_padded

__all__ = ["TimeDistributed"]


class TimeDistributed(Parent):
    """Applies `layer` to ``(N, T, ...)`` as one batch of ``N * T`` samples.

    With `maskZero`, a step whose input is all zeros outputs zeros and has no part in any gradient.
    """

    def __init__(self, layer: Module, maskZero: bool = False) -> None:
        if not isinstance(layer, Module):
            raise TypeError(f"expected a module, got {layer!r:.60}")
        self.modules, self.maskZero = [layer], flag("maskZero", maskZero)

    def _accept(self, input: Activity) -> Array:
        x = as_activity(input)
        if not isinstance(x, np.ndarray) or x.ndim < 2:
            raise ValueError(f"expected an input of shape (N, T, ...), got {shape_of(x)}")
        return x

    def _accept_gradient(self, gradOutput: Activity, x: Activity) -> Activity:
        return super()._accept_gradient(conform(gradOutput, self._result), x)

    def _forward(self, x: Array) -> Array:
        samples = _merged(x)
        y = self._run(0, samples)
        if not isinstance(y, np.ndarray) or y.shape[:1] != samples.shape[:1]:
            raise ValueError(f"expected its layer to return a batch of {len(samples)}, got shape {shape_of(y)}")
        mask = padding_mask(as_real(x, y.dtype)) if self.maskZero else None
        self._saved = samples, mask
        return masked(y.reshape(x.shape[:2] + y.shape[1:]), mask)

    def _describe(self, x: Activity) -> Value:
        batch, steps, *sample = as_value(x).shape
        y = as_value(describe(self.modules[0], x.reshape(batch * steps, *sample), 0))
        if y.shape[0] != batch * steps:
            raise ValueError(f"expected its layer to return a batch of {batch * steps}, got shape {y.shape}")
        y = y.reshape(batch, steps, *y.shape[1:])
        return zero_where_padded(y, x.real(y.dtype), 2) if self.maskZero else y

    def _gradients(self, x: Array, dy: Array, scale: builtins.float | None, propagate: bool) -> Array | None:
        samples, mask = self._saved
        dx = self._run_backward(0, samples, _merged(masked(dy, mask)), scale, propagate)
        return None if dx is None else masked(dx.reshape(x.shape), None if mask is None else as_real(mask, dx.dtype))


def _merged(x: Array) -> Array:
    shape = (x.shape[0] * x.shape[1], *x.shape[2:])
    return reshaped(x, shape) if x.dtype.kind == "f" else x.reshape(shape)
