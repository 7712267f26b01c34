"""A convolution of each plane, followed by one across the planes."""

from __future__ import annotations

import builtins
from typing import Self

from ..._graph import Value
from ..._types import Array
from ...ops import _operators as op
from ...ops._compute import contiguous, zeros
from ...ops._convolution import convolution_gradients, convolve
from ...ops._window import Window
from .._core.arguments import flag
from .standard import Convolving, add_depthwise_gradient, depthwise_filters, large_filters, require_planes_first

__all__ = ["SpatialSeparableConvolution"]


_POINT = Window((1, 1), (1, 1), (0, 0), (1, 1))


class SpatialSeparableConvolution(Convolving):
    """`depthMultiplier` filters for each plane of ``([N,] nInputChannel, H, W)``, then a 1x1 convolution.

    As in BigDL, `depthWeight` is ``(depthMultiplier, nInputChannel, kW, kH)`` but holds `kH` rows of `kW` for each
    filter; `pointWeight` is ``(nOutputChannel, nInputChannel * depthMultiplier, 1, 1)``; and without `hasBias` the
    `bias` is there, unused.
    """

    parameterNames = ("depthWeight", "pointWeight", "bias")
    depthWeight: Array
    pointWeight: Array
    gradDepthWeight: Array
    gradPointWeight: Array

    def __init__(
        self,
        nInputChannel: int,
        nOutputChannel: int,
        depthMultiplier: int,
        kW: int,
        kH: int,
        sW: int = 1,
        sH: int = 1,
        pW: int = 0,
        pH: int = 0,
        hasBias: bool = True,
        dataFormat: str = "NCHW",
    ) -> None:
        require_planes_first(dataFormat)
        self._set_window(nInputChannel=nInputChannel, nOutputChannel=nOutputChannel, depthMultiplier=depthMultiplier)
        self._set_window(kW=kW, kH=kH, dW=sW, dH=sH, padW=pW, padH=pH)
        self.hasBias = flag("hasBias", hasBias)
        self._add_parameter("depthWeight", (int(depthMultiplier), int(nInputChannel), int(kW), int(kH)))
        self._add_parameter("pointWeight", (int(nOutputChannel), int(nInputChannel * depthMultiplier), 1, 1))
        self._add_parameter("bias", (int(nOutputChannel),))
        self.reset()

    def reset(self, stdv: builtins.float | None = None) -> Self:
        self._draw_uniform(self.depthWeight[0, 0].size, stdv, "depthWeight")
        self._draw_uniform(self.pointWeight.shape[1], stdv, "pointWeight", "bias")
        return self

    def _depth_filters(self, window: Window) -> Array:
        return depthwise_filters(contiguous(self.depthWeight).reshape(*self.depthWeight.shape[:2], *window.kernel))

    def _weights_to_quantize(self) -> dict[str, int]:
        return large_filters(self, "pointWeight")

    def _forward(self, x: Array) -> Array:
        window, channels = self._window(), self.depthWeight.shape[1]
        middle = convolve(self._checked_images(x, channels), self._depth_filters(window), None, window, channels)
        y = convolve(middle, self.pointWeight, self.bias if self.hasBias else None, _POINT)
        self._saved = window, middle
        return self._like_input(y, x)

    def _describe(self, x: Value) -> Value:
        window, channels = self._window(), self.depthWeight.shape[1]
        images = self._checked_images(x, channels)
        middle = op.Conv.over(images, window, channels)(images, self._depth_filters(window), None)
        y = op.Conv.over(middle, _POINT)(middle, self.pointWeight, self.bias if self.hasBias else None)
        return self._like_input(y, x)

    def _gradients(self, x: Array, dy: Array, scale: builtins.float | None, propagate: bool) -> Array | None:
        window, middle = self._saved
        filters, learning = self._depth_filters(window), scale is not None
        slope = convolution_gradients(
            middle,
            self.pointWeight,
            self._images(dy),
            _POINT,
            weight_gradient=self.gradPointWeight if learning else None,
            bias_gradient=self.gradBias if learning and self.hasBias else None,
            scale=scale or 0,
        )
        assert slope is not None
        gradient, images = zeros(filters.shape, x.dtype) if learning else None, self._images(x)
        dx = convolution_gradients(
            images,
            filters,
            slope,
            window,
            images.shape[1],
            propagate=propagate,
            weight_gradient=gradient,
            scale=scale or 0,
        )
        if gradient is not None:
            add_depthwise_gradient(self.gradDepthWeight, gradient)
        return None if dx is None else self._like_input(dx, x)
