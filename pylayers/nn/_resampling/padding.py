"""Layers that pad or crop."""

from __future__ import annotations

import builtins
from collections.abc import Sequence

from ..._graph import Value, concat
from ..._kernels.arrays import empty_like
from ..._types import Array, Shape
from ...ops._compute import copy, fill
from .._core.arguments import flag, number, one_of, resolve_axis, whole, whole_numbers
from .._core.ownership import OUTPUT
from .._core.rearranging import AlongDimension, Rearranging, along, check_index, join
from .base import PlanePadding

__all__ = [
    "Cropping2D",
    "Cropping3D",
    "Padding",
    "SpatialReflectionPadding",
    "SpatialReplicationPadding",
    "SpatialZeroPadding",
    "VolumetricReplicationPadding",
]


def _amounts(padLeft: int, *others: int | None) -> list[int]:
    return [whole("the padding", padLeft if amount is None else amount) for amount in (padLeft, *others)]


class SpatialPadding(PlanePadding):
    def __init__(
        self, padLeft: int, padRight: int | None = None, padTop: int | None = None, padBottom: int | None = None
    ) -> None:
        self.pad_l, self.pad_r, self.pad_t, self.pad_b = _amounts(padLeft, padRight, padTop, padBottom)

    def _margins(self) -> list[tuple[int, int]]:
        return [(self.pad_t, self.pad_b), (self.pad_l, self.pad_r)]


class SpatialZeroPadding(SpatialPadding):
    """Surround each plane of ``([batch,] planes, height, width)`` with zeros.

    The amounts default to `padLeft`, and negative ones crop.
    """


class SpatialReflectionPadding(SpatialPadding):
    """:class:`SpatialZeroPadding` with a mirror image that leaves out the edge. Pads must be smaller than the plane.

    >>> nn.SpatialReflectionPadding(2, 1, 0, 0).forward(np.array([[[1.0, 2, 3]]]))
    array([[[3., 2., 1., 2., 3., 2.]]])
    """

    _mode = "reflect"


class SpatialReplicationPadding(SpatialPadding):
    """:class:`SpatialZeroPadding` with copies of the edge."""

    _mode = "edge"


class VolumetricReplicationPadding(PlanePadding):
    """:class:`SpatialReplicationPadding` for ``([batch,] planes, time, height, width)``; front and back are in time."""

    _rank = 3
    _mode = "edge"

    def __init__(
        self,
        padLeft: int,
        padRight: int | None = None,
        padTop: int | None = None,
        padBottom: int | None = None,
        padFront: int | None = None,
        padBack: int | None = None,
    ) -> None:
        amounts = _amounts(padLeft, padRight, padTop, padBottom, padFront, padBack)
        self.pleft, self.pright, self.ptop, self.pbottom, self.pfront, self.pback = amounts

    def _margins(self) -> list[tuple[int, int]]:
        return [(self.pfront, self.pback), (self.ptop, self.pbottom), (self.pleft, self.pright)]


class Cropping2D(PlanePadding):
    """Remove ``[leading, trailing]`` rows and columns from images, whose `dataFormat` is ``"NCHW"`` or ``"NHWC"``."""

    def __init__(self, heightCrop: Sequence[int], widthCrop: Sequence[int], dataFormat: str = "NCHW") -> None:
        self.heightCrop = whole_numbers("heightCrop", heightCrop, 2, 0)
        self.widthCrop = whole_numbers("widthCrop", widthCrop, 2, 0)
        self.dataFormat = one_of("dataFormat", dataFormat, "NCHW", "NHWC")

    def _has_planes_last(self) -> bool:
        return self.dataFormat == "NHWC"

    def _margins(self) -> list[tuple[int, int]]:
        return [(-leading, -trailing) for leading, trailing in (self.heightCrop, self.widthCrop)]


class Cropping3D(PlanePadding):
    """:class:`Cropping2D` for volumes, whose `dataFormat` is ``"channel_first"`` or ``"channel_last"``."""

    _rank = 3

    def __init__(
        self,
        dim1Crop: Sequence[int],
        dim2Crop: Sequence[int],
        dim3Crop: Sequence[int],
        dataFormat: str = "channel_first",
    ) -> None:
        self.dim1Crop = whole_numbers("dim1Crop", dim1Crop, 2, 0)
        self.dim2Crop = whole_numbers("dim2Crop", dim2Crop, 2, 0)
        self.dim3Crop = whole_numbers("dim3Crop", dim3Crop, 2, 0)
        self.dataFormat = one_of("dataFormat", dataFormat, "channel_first", "channel_last")

    def _has_planes_last(self) -> bool:
        return self.dataFormat == "channel_last"

    def _margins(self) -> list[tuple[int, int]]:
        crops = self.dim1Crop, self.dim2Crop, self.dim3Crop
        return [(-leading, -trailing) for leading, trailing in crops]


class Padding(AlongDimension, Rearranging):
    """Adds ``abs(pad)`` entries of `value` to a dimension: at the end, or for a negative `pad` at the start.

    With `index` they begin at that place, counted from the same end. If the input has any other number of dimensions
    than `nInputDims`, the first is a batch.

    >>> nn.Padding(1, -2, value=9, index=2).forward([1.0, 2.0, 3.0])
    array([1., 9., 9., 2., 3.])
    """

    _donates = OUTPUT

    def __init__(
        self,
        dimension: int | None = None,
        pad: int | None = None,
        nInputDims: int | None = None,
        value: builtins.float = 0,
        index: int | None = None,
        *,
        axis: int | None = None,
        zeroBased: bool = False,
    ) -> None:
        self._set_dimension(dimension, axis, nInputDims)
        self.pad, self.value, self.zeroBased = whole("pad", pad), number("value", value), flag("zeroBased", zeroBased)
        self.index = int(not zeroBased) if index is None else check_index("index", index, zeroBased)

    def _axis_in(self, shape: Shape) -> int:
        is_batch = self.nInputDims not in (None, len(shape)) and self.axis is None and self.dimension > 0
        return resolve_axis(shape, self.dimension + 1 if is_batch else self.dimension, self.axis)

    def _place(self, x: Array | Value) -> tuple[int, int]:
        """The axis, and where along it the new entries start."""
        axis, inset = self._axis_in(x.shape), self.index - (not self.zeroBased)
        size = x.shape[axis]
        if not 0 <= inset <= size:
            raise ValueError(f"expected index {self.index} to lie within dimension {axis + 1}, got shape {x.shape}")
        return axis, size - inset if self.pad > 0 else inset

    def _describe(self, x: Value) -> Value:
        (axis, start), nothing = self._place(x), [0] * x.ndim
        widths = [abs(self.pad) if other == axis else 0 for other in range(x.ndim)]
        if self.index == (not self.zeroBased):
            before, after = (nothing, widths) if self.pad > 0 else (widths, nothing)
            return x.pad(before, after, value=self.value)
        head, tail = x.split(axis, [start, x.shape[axis] - start])
        return concat([head.pad(nothing, widths, value=self.value), tail], axis)

    def _forward(self, x: Array) -> Array:
        axis, start = self._place(x)
        size, width = x.shape[axis], abs(self.pad)
        y = empty_like(x, (*x.shape[:axis], size + width, *x.shape[axis + 1 :]))
        before, after = along(axis, slice(start)), along(axis, slice(start + width, None))
        copy(x[before], y[before])
        fill(y[along(axis, slice(start, start + width))], self.value)
        copy(x[along(axis, slice(start, None))], y[after])
        self._saved = axis, before, after
        return y

    def _backward(self, x: Array, dy: Array) -> Array:
        axis, before, after = self._saved
        for window in before, after:
            if dy[window].shape == x.shape:
                return dy[window]
        return join([dy[before], dy[after]], axis)[0]
