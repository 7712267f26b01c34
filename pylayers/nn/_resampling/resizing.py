"""Layers that enlarge or resize planes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..._graph import Value
from ..._kernels.arrays import empty_like
from ..._runtime.dispatch import kernels
from ..._types import Array
from ...ops._sizes import Dimensions
from .._core.arguments import flag, one_of, whole, whole_numbers
from .._core.layer import expect_rank
from .._core.planar import PlanarLayer
from .base import Resizing

__all__ = [
    "PixelShuffle",
    "ResizeBilinear",
    "SpatialUpSamplingBilinear",
    "SpatialUpSamplingNearest",
    "UpSampling",
    "UpSampling1D",
    "UpSampling2D",
    "UpSampling3D",
]


class Enlargement(Resizing):
    """Torch7's up-sampling: by a whole factor or, with interpolation, to given sizes."""

    mode = "nearest"
    scale_factor: int | None = None
    odepth: int | None = None
    oheight: int | None = None
    owidth: int | None = None

    def _set_scale(self, scale: int | Mapping[str, int] | None, **lengths: int | None) -> None:
        given = {name: value for name, value in lengths.items() if value is not None}
        if isinstance(scale, Mapping):
            given, scale = given | dict(scale), None
        if not given:
            self.scale_factor = whole("scale", scale, 1)
        elif self.mode == "nearest":
            raise ValueError(f"expected a scale for nearest-neighbour up-sampling, got {given}")
        elif scale is not None or not {"oheight", "owidth"} <= given.keys() <= lengths.keys():
            raise ValueError(f"expected either a scale or the sizes {', '.join(lengths)}, got {scale} and {given}")
        for name, value in given.items():
            setattr(self, name, whole(name, value, 1))

    def _interpolation(self) -> tuple[str, str]:
        return super()._interpolation() if self.mode == "nearest" else ("linear", "align_corners")

    def _lengths(self, sizes: Dimensions) -> Dimensions:
        if self.scale_factor is not None:
            return tuple(size * self.scale_factor for size in sizes)
        if len(sizes) == 3 and self.odepth is None:
            raise ValueError(f"expected images, since no odepth was given, got volumes of shape {sizes}")
        return (self.odepth, self.oheight, self.owidth)[-len(sizes) :]


class SpatialUpSamplingNearest(Enlargement):
    """Repeat each pixel of ``([batch,] planes, height, width)`` `scale` times in both directions."""

    def __init__(self, scale: int) -> None:
        self._set_scale(scale)


class SpatialUpSamplingBilinear(Enlargement):
    """Interpolate ``([batch,] planes, height, width)`` to `scale` times its size, keeping the corners in place.

    Instead of a scale it takes `oheight` and `owidth`, as keywords or in a dict.
    """

    mode = "linear"

    def __init__(
        self, scale: int | Mapping[str, int] | None = None, *, oheight: int | None = None, owidth: int | None = None
    ) -> None:
        self._set_scale(scale, oheight=oheight, owidth=owidth)


class UpSampling(Enlargement):
    """Enlarge a batch of images or of volumes, ``(batch, planes, [depth,] height, width)``.

    The `mode` ``"nearest"`` repeats elements. ``"linear"`` (or ``"bilinear"`` or ``"trilinear"``) interpolates as
    :class:`SpatialUpSamplingBilinear` does, and also takes `odepth`, `oheight` and `owidth` in place of a scale.
    """

    def __init__(
        self,
        scale: int | Mapping[str, int] | None = None,
        mode: str | None = "nearest",
        *,
        odepth: int | None = None,
        oheight: int | None = None,
        owidth: int | None = None,
    ) -> None:
        if one_of("mode", mode or "nearest", "nearest", "linear", "bilinear", "trilinear") != "nearest":
            self.mode = "linear"
        self._set_scale(scale, odepth=odepth, oheight=oheight, owidth=owidth)

    def _forward(self, x: Array) -> Array:
        expect_rank(x, 4, 5, form="(batch, planes, [depth,] height, width)")
        self._make_room(x)
        return self._forward_planes(x)

    def _describe(self, x: Value) -> Value:
        expect_rank(x, 4, 5, form="(batch, planes, [depth,] height, width)")
        return self._describe_planes(x)

    def _backward(self, x: Array, dy: Array) -> Array:
        self.gradInput = None
        return self._backward_planes(x, dy)


class UpSampling1D(Resizing):
    """Repeat each frame of ``([batch,] frames, features)`` `length` times."""

    _rank = 1

    def __init__(self, length: int) -> None:
        self.length = whole("length", length, 1)

    def _lengths(self, sizes: Dimensions) -> Dimensions:
        return (sizes[0] * self.length,)


class UpSampling2D(Resizing):
    """Repeat rows ``size[0]`` and columns ``size[1]`` times, in images whose `format` is ``"NCHW"`` or ``"NHWC"``."""

    def __init__(self, size: Sequence[int], format: str = "NCHW") -> None:
        self.size = whole_numbers("size", size, 2, 1)
        self.format = one_of("format", format, "NCHW", "NHWC")

    def _has_planes_last(self) -> bool:
        return self.format == "NHWC"

    def _lengths(self, sizes: Dimensions) -> Dimensions:
        return tuple(size * times for size, times in zip(sizes, self.size, strict=True))


class UpSampling3D(Resizing):
    """Repeat the elements of ``([batch,] planes, depth, height, width)`` along its last three dimensions."""

    _rank = 3

    def __init__(self, size: Sequence[int]) -> None:
        self.size = whole_numbers("size", size, 3, 1)

    def _lengths(self, sizes: Dimensions) -> Dimensions:
        return tuple(size * times for size, times in zip(sizes, self.size, strict=True))


class ResizeBilinear(Resizing):
    """Interpolate images, whose `dataFormat` is ``"NCHW"`` or ``"NHWC"``, to a given size.

    Output row ``i`` lies at ``i * height / outputHeight`` or, with `alignCorners`, at
    ``i * (height - 1) / (outputHeight - 1)``. There is no half-pixel offset, and no smoothing before shrinking.
    """

    def __init__(
        self, outputHeight: int, outputWidth: int, alignCorners: bool = False, dataFormat: str = "NCHW"
    ) -> None:
        self.outputHeight = whole("outputHeight", outputHeight, 1)
        self.outputWidth = whole("outputWidth", outputWidth, 1)
        self.alignCorners = flag("alignCorners", alignCorners)
        self.dataFormat = one_of("dataFormat", dataFormat, "NCHW", "NHWC")

    def _has_planes_last(self) -> bool:
        return self.dataFormat == "NHWC"

    def _lengths(self, sizes: Dimensions) -> Dimensions:
        return self.outputHeight, self.outputWidth

    def _interpolation(self) -> tuple[str, str]:
        return "linear", "align_corners" if self.alignCorners else "asymmetric"


class PixelShuffle(PlanarLayer):
    """Rearrange ``([batch,] planes * r * r, height, width)`` into ``([batch,] planes, height * r, width * r)``."""

    def __init__(self, r: int) -> None:
        self.upscaleFactor = whole("r", r, 1)

    def _forward_planes(self, x: Array) -> Array:
        r, (batch, planes, height, width) = self.upscaleFactor, x.shape
        if planes % (r * r):
            raise ValueError(f"expected a multiple of {r * r} planes, got {planes}")
        y = empty_like(x, (batch, planes // (r * r), height * r, width * r))
        if y.size:
            kernels[x.itemsize].resampling.shuffle(*_paired_views(x, y, r))
        self._saved = r
        return y

    def _describe_planes(self, x: Value) -> Value:
        r, (batch, planes, height, width) = self.upscaleFactor, x.shape
        blocks = x.reshape(batch, planes // (r * r), r, r, height, width)
        return blocks.transpose(0, 1, 4, 2, 5, 3).reshape(batch, planes // (r * r), height * r, width * r)

    def _backward_planes(self, x: Array, dy: Array) -> Array:
        dx = empty_like(dy, x.shape)
        if dx.size:
            kernels[x.itemsize].resampling.shuffle(*_paired_views(dx, dy, self._saved)[::-1])
        return dx


def _paired_views(deep: Array, wide: Array, r: int) -> tuple[Array, Array]:
    """Views of a pixel shuffle's two sides, in which the same index means the same element.

    Their axes are in an order that suits the memory. The reshapes only split axes, so they never copy.
    """
    (batch, planes), (height, width) = wide.shape[:2], deep.shape[2:]
    order = (0, 2, 4, 3, 5, 1) if abs(deep.strides[1]) < abs(deep.strides[3]) else (0, 1, 2, 3, 5, 4)
    deep = deep.reshape(batch, planes, r, r, height, width).transpose(0, 1, 4, 2, 5, 3)
    return deep.transpose(order), wide.reshape(deep.shape).transpose(order)
