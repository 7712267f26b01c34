"""Unpooling, and max pooling without fixed windows."""

from __future__ import annotations

import builtins
import math
from typing import ClassVar, Self

import numpy as np

from .._kernels.arrays import as_real, empty
from .._runtime.dispatch import kernels
from .._runtime.random import generator
from .._types import Array, Shape
from ..ops._compute import contiguous
from ..ops._pooling import POSITION_TYPES, pixel_rows, pool_gradient
from ._arguments import number, whole
from ._planes import PlanarLayer, by
from ._pooling import SlidingPooling, SpatialMaxPooling, VolumetricMaxPooling

__all__ = [
    "SpatialFractionalMaxPooling",
    "SpatialMaxUnpooling",
    "TemporalDynamicKMaxPooling",
    "VolumetricFractionalMaxPooling",
    "VolumetricMaxUnpooling",
]


Amount = float | None  # a size or a ratio


class MaxUnpooling(PlanarLayer):
    _undoes: ClassVar[type[SlidingPooling]]

    def __init__(self, poolingModule: SlidingPooling) -> None:
        if not isinstance(poolingModule, self._undoes):
            raise TypeError(f"expected a {self._undoes.__name__}, got {type(poolingModule).__name__}")
        kernel, stride = poolingModule._per_axis("k"), poolingModule._per_axis("d")
        if kernel != stride:
            raise ValueError(f"expected pooling whose steps equal its {by(kernel)} kernel, got steps of {by(stride)}")
        self.pooling = poolingModule

    def _forward_planes(self, x: Array) -> Array:
        pooling = self.pooling
        if pooling._saved is None:
            raise ValueError("its pooling module needs a forward first")
        pooled = pooling._as_planes(pooling._result).shape
        if x.shape != pooled:
            raise ValueError(f"expected the shape of its pooling module's output, {pooled}, got {x.shape}")
        method, axes, winners = pooling._saved
        self._saved = winners.astype(POSITION_TYPES[x.itemsize], copy=False)
        return pool_gradient(x, method, axes, self._saved)

    def _backward_planes(self, x: Array, dy: Array) -> Array:
        dx = empty(x.shape, x.dtype, True)
        if dx.size:
            rows = pixel_rows(dx)
            kernels[x.itemsize].winners.gather(pixel_rows(dy), rows, self._saved.reshape(rows.shape))
        return dx


class SpatialMaxUnpooling(MaxUnpooling):
    """Put each value where `poolingModule` found its latest maximum, in planes of zeros the size of that one's input.

    `poolingModule` is a :class:`SpatialMaxPooling` whose steps equal its kernel, earlier in the same model.
    """

    _undoes = SpatialMaxPooling


class VolumetricMaxUnpooling(MaxUnpooling):
    """:class:`SpatialMaxUnpooling` for a :class:`VolumetricMaxPooling`."""

    _rank = 3
    _undoes = VolumetricMaxPooling


class FractionalMaxPooling(PlanarLayer):
    randomSamples: Array | None = None
    newRandomPool = False  # under Torch7's name, though True keeps the old windows

    def _set_sizes(self, letters: str, kernel: Shape, outputs: tuple[Amount, ...], ratios: tuple[Amount, ...]) -> None:
        if any(ratio is not None for ratio in ratios) and any(size is not None for size in outputs):
            raise ValueError(f"expected either sizes or ratios, got {outputs} and {ratios}")
        amounts = [
            number("a size or ratio", r if size is None else size) for size, r in zip(outputs, ratios, strict=True)
        ]
        are_sizes = min(amounts) >= 1 and ratios[0] is None
        if not are_sizes and not all(0 < ratio < 1 for ratio in amounts):
            raise ValueError(f"expected sizes of at least 1 or ratios between 0 and 1, got {amounts}")
        for letter, k, amount in zip(letters, kernel, amounts, strict=True):
            setattr(self, "poolSize" + letter, whole("k" + letter, k, 2))
            setattr(self, "out" + letter, whole("out" + letter, amount) if are_sizes else None)
            setattr(self, "ratio" + letter, None if are_sizes else amount)

    def fixPoolingRegions(self, val: bool | None = True) -> Self:
        """Keep the windows from one forward to the next, as long as the batch size and the planes stay the same."""
        self.newRandomPool = val is None or bool(val)
        return self

    def _samples(self, shape: Shape) -> Array:
        if self.newRandomPool and np.shape(self.randomSamples) == shape:  # type: ignore[arg-type]
            samples = as_real(self.randomSamples, np.dtype(np.float64))
            if not ((samples >= 0) & (samples <= 1)).all():
                raise ValueError(f"expected randomSamples between 0 and 1, got {samples.min()} to {samples.max()}")
            return samples
        return generator().random(shape)

    def _forward_planes(self, x: Array) -> Array:
        letters, sizes = "HWT"[: self._rank], x.shape[2:]
        kernel = tuple(getattr(self, "poolSize" + letter) for letter in letters)
        outputs = tuple(
            getattr(self, "out" + letter) or math.floor(size * getattr(self, "ratio" + letter))
            for letter, size in zip(letters, sizes, strict=True)
        )
        if not all(0 < n <= size - k + 1 for n, size, k in zip(outputs, sizes, kernel, strict=True)):
            raise ValueError(f"expected planes with room for {by(outputs)} windows of {by(kernel)}, got {by(sizes)}")
        self.randomSamples = samples = self._samples((*x.shape[:2], self._rank))
        y = empty((*x.shape[:2], *outputs), x.dtype)
        self._saved = winners = empty(_planes(y).shape, POSITION_TYPES[x.itemsize])
        if y.size:
            by_axis, unused = np.zeros((len(winners), 3)), (1,) * (3 - self._rank)
            by_axis[:, len(unused) :] = samples.reshape(-1, self._rank)[:, ::-1]
            geometry = unused + sizes, unused + outputs, unused + kernel
            kernels[x.itemsize].winners.fractional(_planes(x), _planes(y), winners, by_axis, *geometry)
        return y

    def _backward_planes(self, x: Array, dy: Array) -> Array:
        dx = empty(x.shape, x.dtype)
        if dx.size:
            kernels[x.itemsize].winners.scatter(_planes(dx), _planes(dy), self._saved)
        return dx


def _planes(x: Array) -> Array:
    return contiguous(x).reshape(math.prod(x.shape[:2]), math.prod(x.shape[2:]), 1)


class SpatialFractionalMaxPooling(FractionalMaxPooling):
    """Max pooling of ``([batch,] planes, height, width)`` with windows at random, nearly even steps (Graham, 2014).

    The output is `outH` by `outW` or, if those are below 1 or given as `ratioH` and `ratioW`, that fraction of the
    input, rounded down. Every forward draws new windows for each plane, in evaluate mode too, until
    :meth:`fixPoolingRegions` is called. `randomSamples` holds what placed the latest windows: ``(batch, planes, 2)``
    for width and height, or in volumes three with time first.
    """

    def __init__(
        self,
        kW: int,
        kH: int,
        outW: Amount = None,
        outH: Amount = None,
        *,
        ratioW: Amount = None,
        ratioH: Amount = None,
    ) -> None:
        self._set_sizes("WH", (kW, kH), (outW, outH), (ratioW, ratioH))


class VolumetricFractionalMaxPooling(FractionalMaxPooling):
    """:class:`SpatialFractionalMaxPooling` for ``([batch,] planes, height, width, time)``, with time last."""

    _rank = 3

    def __init__(
        self,
        kT: int,
        kW: int,
        kH: int,
        outT: Amount = None,
        outW: Amount = None,
        outH: Amount = None,
        *,
        ratioT: Amount = None,
        ratioW: Amount = None,
        ratioH: Amount = None,
    ) -> None:
        self._set_sizes("TWH", (kT, kW, kH), (outT, outW, outH), (ratioT, ratioW, ratioH))


class TemporalDynamicKMaxPooling(PlanarLayer):
    """The ``max(minK, ceil(factor * frames))`` largest values of each feature of ``([batch,] frames, features)``.

    They keep their order. Of equal values the earlier wins, and NaN counts as the largest.
    """

    _rank = 1

    def __init__(self, minK: int, factor: builtins.float | None = 0) -> None:
        self.minK, self.factor = whole("minK", minK, 1), number("factor", factor or 0)

    def _forward_planes(self, x: Array) -> Array:
        batch, features, frames = x.shape
        k = max(self.minK, math.ceil(self.factor * frames))
        if frames < k:
            raise ValueError(f"expected at least {k} frames, got {frames}")
        y = empty((batch, k, features), x.dtype)
        self._saved = empty(y.shape, POSITION_TYPES[x.itemsize])
        if y.size:
            kernels[x.itemsize].winners.largest(pixel_rows(x), y, self._saved)
        return y.swapaxes(1, 2)

    def _backward_planes(self, x: Array, dy: Array) -> Array:
        dx = empty(x.shape, x.dtype, True)
        if dx.size:
            kernels[x.itemsize].winners.scatter(pixel_rows(dx), pixel_rows(dy), self._saved)
        return dx
