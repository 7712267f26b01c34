"""Pooling of (N, C, ...), over one to three axes. Global pooling is a `Reduce`."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np

from ..._types import Array
from .._compute import zeros
from .._pooling import Axis, Method, largest, largest_gradient, pool, pool_gradient, positions_of_maxima, sliding
from .._resampling import Rule, pooled, resample
from .._sizes import Dimension, Dimensions
from .._window import Window
from .indexing import GatherElements
from .operator import INT64, Gradients, Movement, Operator, Type, check_shape, float_type


class Pool(Operator):
    def method(self) -> Method:
        raise NotImplementedError

    def axes(self, sizes: Dimensions) -> tuple[Axis, ...]:
        """Where the windows lie in planes of these sizes."""
        raise NotImplementedError

    def rules(self, sizes: Dimensions) -> list[Rule] | None:
        """Dilated sums and means are left to the resampling kernel. For the others this is None."""
        axes = self.axes(sizes)
        if self.method() == Method.MAXIMUM or all(axis.dilation == 1 for axis in axes):
            return None
        return [(pooled, axis, self.method()) for axis in axes]

    def infer(self, x: Any) -> Any:
        if not 3 <= len(x.shape) <= 5:
            raise ValueError(f"expected a batch of planes with one to three axes, got shape {x.shape}")
        axes = self.axes(tuple(x.shape[2:]))
        if any(axis.size < 1 or axis.outputs < 1 for axis in axes):
            raise ValueError(f"an input of shape {x.shape} is too small for {self}")
        return Type((*x.shape[:2], *[axis.outputs for axis in axes]), float_type(x))

    def compute(self, x: Array) -> Any:
        rules = self.rules(x.shape[2:])
        return resample(x, rules) if rules else pool(x, self.method(), self.axes(x.shape[2:]))[0]

    def gradient(self, dy: Any, y: Any, x: Array) -> Gradients:
        if rules := self.rules(x.shape[2:]):
            return [resample(dy, rules, x.shape[2:])]
        method, axes = self.method(), self.axes(x.shape[2:])
        return [pool_gradient(dy, method, axes, pool(x, method, axes)[1] if method == Method.MAXIMUM else None)]


class SlidingPool(Pool):
    """With `ceil_mode` a last window may overhang the padding, provided that it starts before the input ends."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    before: Dimensions  # the padding
    after: Dimensions
    dilations: tuple[int, ...]
    ceil_mode: bool = False

    @classmethod
    def over(cls, x: Any, window: Window, *settings: Any) -> Self:
        """The pooling that moves `window` over `x`. `settings` are the attributes from `ceil_mode` on."""
        return cls(window.kernel, window.stride, *window.padding(x.shape[2:]), window.dilation, *settings)

    def axes(self, sizes: Dimensions) -> tuple[Axis, ...]:
        settings = self.kernel, self.strides, self.before, self.after, self.dilations
        if any(len(setting) != len(sizes) for setting in settings):
            raise ValueError(f"expected planes with {len(self.kernel)} axes, got {sizes}")
        if any(n < 1 for n in self.kernel + self.strides + self.dilations) or any(
            amount < 0 for amount in self.before + self.after
        ):
            raise ValueError(f"expected positive kernel sizes, strides and dilations, and pads from 0, got {self}")
        return tuple(sliding(*side, ceil=self.ceil_mode) for side in zip(sizes, *settings, strict=True))

    def flops(self, y: Any, x: Any) -> Dimension:
        return math.prod((y[0] if isinstance(y, list) else y).shape) * math.prod(self.kernel)


class MaxPool(SlidingPool):
    """With `with_indices`, a second result has the position of each maximum in its own plane, flattened in C order."""

    with_indices: bool = False

    def method(self) -> Method:
        return Method.MAXIMUM

    def infer(self, x: Any) -> Type | list[Type]:
        y = super().infer(x)
        return [y, Type(y.shape, INT64)] if self.with_indices else y

    def compute(self, x: Array) -> Any:
        y, indices = pool(x, Method.MAXIMUM, self.axes(x.shape[2:]))
        return [y, positions_of_maxima(indices, y.shape).astype(np.int64)] if self.with_indices else y

    def gradient(self, dy: Any, y: Any, x: Array) -> Gradients:
        dy = dy[0] if self.with_indices else dy
        return [None] if dy is None else super().gradient(dy, y, x)


class AveragePool(SlidingPool):
    """With `count_include_pad` the padding counts as zeros. What overhangs the padding never counts."""

    count_include_pad: bool = False

    def method(self) -> Method:
        return Method.MEAN if self.count_include_pad else Method.MEAN_INSIDE


class SumPool(SlidingPool):
    def method(self) -> Method:
        return Method.SUM


class AdaptivePool(Pool):
    """The "max" or "mean" of windows that cover each axis evenly.

    Of `count` windows, window ``i`` reaches from ``floor(i * size / count)`` up to ``ceil((i + 1) * size / count)``.
    """

    kind: str
    counts: tuple[int, ...]

    def method(self) -> Method:
        return {"max": Method.MAXIMUM, "mean": Method.MEAN}[self.kind]

    def axes(self, sizes: Dimensions) -> tuple[Axis, ...]:
        return tuple(Axis(size, count) for size, count in zip(sizes, self.counts, strict=True))

    def flops(self, y: Any, x: Any) -> Dimension:
        return math.prod(x.shape)


class MaxUnpool(Movement):
    """Planes of zeros of these `sizes`, with each element put at its index, as `MaxPool` gives them. Repeats add up."""

    sizes: Dimensions

    def infer(self, x: Any, indices: Any) -> Type:
        check_shape("indices", indices, x.shape)
        if indices.dtype != INT64 or len(x.shape) != len(self.sizes) + 2:
            raise ValueError(f"expected planes with {len(self.sizes)} axes and indices of int64, got {x} and {indices}")
        return Type((*x.shape[:2], *self.sizes), float_type(x))

    def compute(self, x: Array, indices: Array) -> Array:
        y = zeros((*x.shape[:2], *self.sizes), x.dtype)
        scattered: Any = GatherElements(2).gradient(_flat(x), x, _flat(y), _flat(indices))[0]
        return scattered.reshape(y.shape)

    def gradient(self, dy: Array, y: Array, x: Array, indices: Array) -> Gradients:
        return [GatherElements(2).compute(_flat(dy), _flat(indices)).reshape(x.shape), None]


def _flat(planes: Array) -> Array:
    return planes.reshape(*planes.shape[:2], math.prod(planes.shape[2:]))


class KMaxPool(Operator):
    """The `count` largest values of each channel of (N, C, frames), in their order. Of equal ones the earlier wins."""

    count: Dimension

    def infer(self, x: Any) -> Type:
        if len(x.shape) != 3 or not 1 <= self.count <= x.shape[2]:
            raise ValueError(f"expected sequences of at least {self.count} frames, got shape {x.shape}")
        return Type((*x.shape[:2], self.count), float_type(x))

    def compute(self, x: Array) -> Array:
        return largest(x, self.count)[0]

    def gradient(self, dy: Array, y: Array, x: Array) -> Gradients:
        return [largest_gradient(dy, largest(x, self.count)[1], x.shape[2])]

    def flops(self, y: Any, x: Any) -> Dimension:
        return math.prod(x.shape)
