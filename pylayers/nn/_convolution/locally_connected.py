"""Convolutions with separate filters at each position: one matrix product for each."""

from __future__ import annotations

import builtins
import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..._graph import Value
from ..._kernels.arrays import empty
from ..._types import Array, Shape
from ...ops._compute import accumulate, contiguous, copy, elementwise, matmul, reshaped, sum_axis, zeros
from ...ops._window import Window
from .._core.arguments import flag
from .standard import Convolving, OptionalGradient, require_planes_first
from .temporal import OverFrames

__all__ = ["LocallyConnected1D", "LocallyConnected2D", "SpatialConvolutionLocal"]


class Local(Convolving):
    """The weight's C order is (positions, filters, patch), and a patch's is (channels, taps)."""

    _input_size: Shape  # of one sample, as (channels, ...)
    _filter_count: int

    def _lay_out(self, input_size: Shape, filters: int) -> Shape:
        """Return the output's size."""
        self._input_size, self._filter_count = tuple(map(int, input_size)), int(filters)
        return self._window().outputs(self._input_size[1:])

    def _fan_in(self) -> int:
        return self._input_size[0] * math.prod(self._window().kernel)

    def _padded(self, images: Array, window: Window) -> tuple[Array, Array]:
        """Two views of padded zeros: where the images go, and the windows as (N, C, positions ..., taps ...)."""
        size, rank = images.shape[2:], len(self._sides)
        out, pads = window.outputs(size), window.padding(size)[0]
        sides = [
            max(n + pad, (o - 1) * d + k)
            for n, pad, o, d, k in zip(size, pads, out, window.stride, window.kernel, strict=True)
        ]
        padded = zeros((*images.shape[:2], *sides), images.dtype)
        inside = padded[:, :, *(slice(pad, pad + n) for pad, n in zip(pads, size, strict=True))]
        windows = sliding_window_view(padded, window.kernel, tuple(range(2, 2 + rank)), writeable=True)
        return inside, windows[:, :, *(slice(0, o * d, d) for o, d in zip(out, window.stride, strict=True))]

    def _by_position(self, windows: Array) -> Array:
        """Windows as (positions ..., N, patch ...)."""
        return np.moveaxis(windows, (0, 1), (len(self._sides), len(self._sides) + 1))

    def _position_biases(self, bias: Array) -> Array:
        """A C-order bias as (positions, 1, filters)."""
        return bias.reshape(self._filter_count, 1, -1).T

    def _sized_images(self, x: Any) -> Any:
        images = self._checked_images(x, self._input_size[0])
        if images.shape[1:] != self._input_size:
            raise ValueError(f"expected an input of size {self._input_size[1:]}, got {images.shape[2:]}")
        return images

    def _describe(self, x: Value) -> Value:
        """Gathers the patch of each position. A sample's elements are numbered from 1, and 0 is the padding."""
        images, filters = self._sized_images(x), self._filter_count
        inside, windows = self._padded(np.empty((1, *self._input_size)), self._window())
        inside[...] = np.arange(1, inside.size + 1).reshape(inside.shape)
        places = self._by_position(windows).reshape(-1, self._fan_in()).astype(np.int64)
        patches = images.reshape(images.shape[0], inside.size).pad((0, 1), (0, 0)).take(places, 1).swapaxes(0, 1)
        y = patches @ self.weight.reshape(len(places), filters, -1).swapaxes(1, 2)
        if self.bias is not None:
            y = y + self._position_biases(contiguous(self.bias))
        planes = y.transpose(1, 2, 0).reshape(images.shape[0], filters, *windows.shape[2 : images.ndim])
        return self._like_input(planes, x)

    def _weights_to_quantize(self) -> dict[str, int]:
        return {}  # its passes are written for floats alone

    def _forward(self, x: Array) -> Array:
        window, images = self._window(), self._sized_images(x)
        inside, windows = self._padded(images, window)
        copy(images, inside)
        out = windows.shape[2 : images.ndim]
        weight = reshaped(self.weight, (math.prod(out), self._filter_count, self._fan_in()))
        patches = reshaped(self._by_position(windows), (len(weight), len(images), weight.shape[2]))
        y = empty((len(images), len(weight), self._filter_count), x.dtype)
        product = matmul(patches, weight.swapaxes(1, 2), y.swapaxes(0, 1))
        if self.bias is not None:
            accumulate(product, self._position_biases(contiguous(self.bias)))
        self._saved = window, patches
        return self._like_input(np.moveaxis(y.reshape(len(images), *out, self._filter_count), -1, 1), x)

    def _gradients(self, x: Array, dy: Array, scale: builtins.float | None, propagate: bool) -> Array | None:
        (window, patches), images = self._saved, self._images(x)
        slopes = reshaped(np.moveaxis(self._images(dy), (0, 1), (-2, -1)), (*patches.shape[:2], self._filter_count))
        if scale is not None:
            accumulate(self.gradWeight, matmul(slopes.swapaxes(1, 2), patches).reshape(self.weight.shape), scale)
            if self.bias is not None:
                sums = empty(self.bias.shape, x.dtype)
                copy(sum_axis(slopes, 1), self._position_biases(sums))
                accumulate(self.gradBias, sums, scale)
        if not propagate:
            return None
        inside, windows = self._padded(images, window)
        weight = reshaped(self.weight, (len(patches), self._filter_count, patches.shape[2]))
        gradients = empty(windows.shape, x.dtype)
        target = self._by_position(gradients)
        copy(matmul(slopes, weight).reshape(target.shape), target)
        for tap in np.ndindex(*window.kernel):  # windows overlap, but no two share the same tap
            elementwise("add", windows[..., *tap], gradients[..., *tap], out=windows[..., *tap])
        return self._like_input(inside, x)

    def _create_spatial(self, planes: int, filters: int, iW: int, iH: int, **window: Any) -> Shape:
        self._set_window(nInputPlane=planes, nOutputPlane=filters, iW=iW, iH=iH, **window)
        self.oH, self.oW = out = self._lay_out((planes, iH, iW), filters)
        return out


class SpatialConvolutionLocal(Local):
    """:class:`SpatialConvolution` of ``([N,] nInputPlane, iH, iW)``, with other filters at each position.

    `weight` is ``(oH, oW, nOutputPlane, nInputPlane, kH, kW)`` and `bias` is ``(nOutputPlane, oH, oW)``.
    """

    def __init__(
        self,
        nInputPlane: int,
        nOutputPlane: int,
        iW: int,
        iH: int,
        kW: int,
        kH: int,
        dW: int = 1,
        dH: int = 1,
        padW: int = 0,
        padH: int | None = None,
    ) -> None:
        window = {"kW": kW, "kH": kH, "dW": dW, "dH": dH, "padW": padW, "padH": padW if padH is None else padH}
        out = self._create_spatial(nInputPlane, nOutputPlane, iW, iH, **window)
        self._create((*out, int(nOutputPlane), int(nInputPlane), int(kH), int(kW)), (int(nOutputPlane), *out))


class LocallyConnected2D(OptionalGradient, Local):
    """BigDL's :class:`SpatialConvolutionLocal`.

    With ``P = oH * oW``, `weight` is ``(P, nOutputPlane, nInputPlane * kernelH * kernelW)``. `bias` is
    ``(P, nOutputPlane)``, but as in BigDL its elements are in the order ``(nOutputPlane, P)``.
    """

    def __init__(
        self,
        nInputPlane: int,
        inputWidth: int,
        inputHeight: int,
        nOutputPlane: int,
        kernelW: int,
        kernelH: int,
        strideW: int = 1,
        strideH: int = 1,
        padW: int = 0,
        padH: int = 0,
        propagateBack: bool = True,
        withBias: bool = True,
        format: str = "NCHW",
    ) -> None:
        require_planes_first(format)
        window = {"kW": kernelW, "kH": kernelH, "dW": strideW, "dH": strideH, "padW": padW, "padH": padH}
        positions = math.prod(self._create_spatial(nInputPlane, nOutputPlane, inputWidth, inputHeight, **window))
        self.propagateBack = flag("propagateBack", propagateBack)
        self._create(
            (positions, int(nOutputPlane), self._fan_in()), (positions, int(nOutputPlane)), flag("withBias", withBias)
        )


class LocallyConnected1D(OptionalGradient, Local, OverFrames):
    """:class:`TemporalConvolution` of ``([N,] nInputFrame, inputFrameSize)``, with other filters for each frame.

    `weight` is ``(frames, outputFrameSize, kernelW * inputFrameSize)`` and `bias` is ``(frames, outputFrameSize)``.
    """

    def __init__(
        self,
        nInputFrame: int,
        inputFrameSize: int,
        outputFrameSize: int,
        kernelW: int,
        strideW: int = 1,
        propagateBack: bool = True,
    ) -> None:
        self._set_window(nInputFrame=nInputFrame, inputFrameSize=inputFrameSize, outputFrameSize=outputFrameSize)
        self._set_window(kW=kernelW, dW=strideW)
        (frames,) = self._lay_out((inputFrameSize, nInputFrame), outputFrameSize)
        self.propagateBack = flag("propagateBack", propagateBack)
        self._create((frames, int(outputFrameSize), self._fan_in()), (frames, int(outputFrameSize)))

    def _by_position(self, windows: Array) -> Array:
        return windows.transpose(2, 0, 3, 1)

    def _position_biases(self, bias: Array) -> Array:
        return bias[:, None]
