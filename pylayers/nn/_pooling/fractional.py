"""Max pooling over randomly placed windows."""

from __future__ import annotations

import math
from typing import Self

import numpy as np

from ..._kernels.arrays import as_real, empty
from ..._runtime.dispatch import kernels
from ..._runtime.random import generator
from ..._types import Array, Shape
from ...ops._compute import contiguous
from ...ops._pooling import POSITION_TYPES
from .._core.arguments import flag, number, whole
from .._core.planar import PlanarLayer, by

__all__ = ["SpatialFractionalMaxPooling", "VolumetricFractionalMaxPooling"]


Amount = float | None  # a size or a ratio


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
        self.newRandomPool = val is None or flag("val", val)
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
            kernels[x.itemsize].argmax.fractional(_planes(x), _planes(y), winners, by_axis, *geometry)
        return y

    def _backward_planes(self, x: Array, dy: Array) -> Array:
        dx = empty(x.shape, x.dtype)
        if dx.size:
            kernels[x.itemsize].argmax.scatter(_planes(dx), _planes(dy), self._saved)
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
