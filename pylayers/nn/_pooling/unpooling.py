"""Layers that put values back where a max pooling found them."""

from __future__ import annotations

from typing import ClassVar

from ..._graph import Value
from ..._kernels.arrays import empty
from ..._runtime.dispatch import kernels
from ..._types import Array
from ...ops import _operators as op
from ...ops._pooling import POSITION_TYPES, pixel_rows, pool_gradient
from .._core.description import current_describer
from .._core.planar import PlanarLayer, by
from .windows import SlidingPooling, SpatialMaxPooling, VolumetricMaxPooling

__all__ = ["SpatialMaxUnpooling", "VolumetricMaxUnpooling"]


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

    def _describe_planes(self, x: Value) -> Value:
        if (source := current_describer().notes.get(id(self.pooling))) is None:
            raise ValueError("its pooling layer does not run before it in this model")
        pooling = self.pooling._operator(source)
        pooling.with_indices = True
        return op.MaxUnpool(source.shape[2:])(x, pooling(source)[1])

    def _backward_planes(self, x: Array, dy: Array) -> Array:
        dx = empty(x.shape, x.dtype, True)
        if dx.size:
            rows = pixel_rows(dx)
            kernels[x.itemsize].argmax.gather(pixel_rows(dy), rows, self._saved.reshape(rows.shape))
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
