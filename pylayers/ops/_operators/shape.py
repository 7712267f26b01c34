"""Operators that make, view, join and pad tensors of any type."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from ..._kernels.arrays import empty_like
from ..._types import Array
from .._compute import copy, reshaped, sum_to, zeros
from .._sizes import Dimension, Dimensions, broadcast, same
from .indexing import Gather
from .operator import INT64, Gradients, Movement, Type, check_axis, common_type, with_size


class View(Movement):
    is_view = folds_sizes = True


def _check_sizes(shape: Dimensions) -> None:
    if any(size < 0 for size in shape):
        raise ValueError(f"expected sizes of at least 0, got {shape}")


class Reshape(View):
    shape: Dimensions

    def infer(self, x: Any) -> Type:
        _check_sizes(self.shape)
        if math.prod(x.shape) != math.prod(self.shape):
            raise ValueError(f"cannot reshape {x.shape} to {self.shape}")
        return Type(self.shape, x.dtype)

    def compute(self, x: Array) -> Array:
        return x.reshape(self.shape)

    def gradient(self, dy: Array, y: Array, x: Array) -> Gradients:
        return [reshaped(dy, x.shape)]


class Transpose(View):
    order: tuple[int, ...]

    def infer(self, x: Any) -> Type:
        if sorted(self.order) != list(range(len(x.shape))):
            raise ValueError(f"expected an order of the axes of {x.shape}, got {self.order}")
        return Type(tuple(x.shape[axis] for axis in self.order), x.dtype)

    def compute(self, x: Array) -> Array:
        return x.transpose(self.order)

    def gradient(self, dy: Array, y: Array, x: Array) -> Gradients:
        return [dy.transpose(np.argsort(self.order))]


class Slice(View):
    """`count` elements along `axis`, from `start` on and `step` apart. All of them lie inside the input."""

    axis: int
    start: Dimension
    count: Dimension
    step: int = 1

    def infer(self, x: Any) -> Type:
        check_axis(self.axis, x)
        size, last = x.shape[self.axis], self.start + (self.count - 1) * self.step
        if self.count < 0 or (self.count > 0 and not (0 <= self.start < size and 0 <= last < size)):
            raise ValueError(f"expected elements {self.start} to {last} along axis {self.axis}, got shape {x.shape}")
        return Type(with_size(x.shape, self.axis, self.count), x.dtype)

    def compute(self, x: Array) -> Array:
        before = (slice(None),) * self.axis
        return x[*before, self.start :: self.step][*before, : self.count]

    def gradient(self, dy: Array, y: Array, x: Array) -> Gradients:
        dx = zeros(x.shape, dy.dtype)
        copy(dy, self.compute(dx))
        return [dx]


class Expand(View):
    """Broadcast to exactly `shape`."""

    shape: Dimensions

    def infer(self, x: Any) -> Type:
        _check_sizes(self.shape)
        if len(x.shape) > len(self.shape) or broadcast(x.shape, self.shape) != self.shape:
            raise ValueError(f"cannot broadcast {x.shape} to {self.shape}")
        return Type(self.shape, x.dtype)

    def compute(self, x: Array) -> Array:
        return np.broadcast_to(x, self.shape)

    def gradient(self, dy: Array, y: Array, x: Array) -> Gradients:
        return [sum_to(dy, x.shape)]


class Concat(Movement):
    folds_sizes = True
    axis: int

    def infer(self, *parts: Any) -> Type:
        check_axis(self.axis, parts[0])
        others = with_size(parts[0].shape, self.axis, 0)
        if any(len(part.shape) != len(others) or with_size(part.shape, self.axis, 0) != others for part in parts):
            raise ValueError(f"expected shapes that differ only in axis {self.axis}, got {[p.shape for p in parts]}")
        return Type(with_size(others, self.axis, sum(part.shape[self.axis] for part in parts)), common_type(*parts))

    def places(self, *parts: Any) -> list[Slice]:
        """Where each part lies in the result."""
        sizes = [part.shape[self.axis] for part in parts]
        return [
            Slice(self.axis, end - size, size) for size, end in zip(sizes, itertools.accumulate(sizes), strict=True)
        ]

    def compute(self, *parts: Array) -> Array:
        if parts[0].dtype.kind != "f":
            return np.concatenate(parts, self.axis)
        y = empty_like(max(parts, key=np.size), self.infer(*parts).shape)
        for place, part in zip(self.places(*parts), parts, strict=True):
            copy(part, place.compute(y))
        return y

    def gradient(self, dy: Array, y: Array, *parts: Array) -> Gradients:
        return [place.compute(dy) for place in self.places(*parts)]


class Pad(Movement):
    """Add `before` and `after` elements along each axis. `mode` is "constant", "edge", "reflect" or "wrap"."""

    before: Dimensions
    after: Dimensions
    mode: str = "constant"
    value: float = 0

    def infer(self, x: Any) -> Type:
        if not len(x.shape) == len(self.before) == len(self.after):
            raise ValueError(f"expected an amount of padding for each axis of {x.shape}, got {self.before}")
        if self.mode not in ("constant", "edge", "reflect", "wrap"):
            raise ValueError(f"unknown mode of padding {self.mode!r}")
        _check_sizes(self.before + self.after)
        if self.mode != "constant" and any(x.shape[axis] == 0 for axis in self.axes()):
            raise ValueError(f"expected elements to repeat along each padded axis, got shape {x.shape}")
        return Type(tuple(map(sum, zip(self.before, x.shape, self.after, strict=True))), common_type(x))

    def axes(self) -> list[int]:
        """Those that are padded."""
        return [axis for axis, pair in enumerate(zip(self.before, self.after, strict=True)) if not same(pair, (0, 0))]

    def sources(self, axis: int, size: int) -> Array:
        """The position that each element of a padded axis repeats, in any mode but "constant"."""
        return np.pad(np.arange(size), (self.before[axis], self.after[axis]), self.mode)  # type: ignore[call-overload]

    def _inside(self, padded: Array, x: Array) -> Array:
        index: Any = *(slice(start, start + size) for start, size in zip(self.before, x.shape, strict=True)), ...
        return padded[index]

    def compute(self, x: Array) -> Array:
        if self.mode == "constant":
            y = np.full_like(x, self.value, shape=self.infer(x).shape)
            self._inside(y, x)[...] = x
            return y
        for axis in self.axes():
            x = x.take(self.sources(axis, x.shape[axis]), axis)
        return x

    def gradient(self, dy: Array, y: Array, x: Array) -> Gradients:
        if self.mode == "constant":
            return [self._inside(dy, x)]
        for axis in self.axes():
            unpadded = Type(with_size(dy.shape, axis, x.shape[axis]), x.dtype)
            dy, _ = Gather(axis).gradient(dy, dy, unpadded, self.sources(axis, x.shape[axis]))  # type: ignore[assignment]
        return [dy]


class Sizes(Movement):
    """A small tensor of integers that depend on symbols. It has no inputs."""

    values: Dimensions
    shape: tuple[int, ...]
    dtype: np.dtype[Any] = INT64

    def infer(self) -> Type:
        return Type(self.shape, self.dtype)

    def compute(self) -> Array:
        return np.array(self.values, INT64).astype(self.dtype).reshape(self.shape)


class Range(Movement):
    """0, 1, 2... as int64. It has no inputs."""

    count: Dimension

    def infer(self) -> Type:
        _check_sizes((self.count,))
        return Type((self.count,), INT64)

    def compute(self) -> Array:
        return np.arange(self.count, dtype=INT64)
