"""Transposed convolutions: their output is an ordinary convolution's input gradient, and the other way round."""

from __future__ import annotations

import builtins
from typing import Any

import numpy as np

from ..._graph import Value
from ..._kernels.arrays import as_real
from ..._types import Activity, Array, Shape
from ...ops import _operators as op
from ...ops._compute import accumulate, zeros
from ...ops._convolution import convolution_gradients, convolve, convolve_transposed, sum_of_planes
from ...ops._window import SAME, Pad, Window
from .._core.arguments import flag
from .._core.description import as_value
from .standard import Convolving

__all__ = ["SpatialFullConvolution", "VolumetricFullConvolution"]


class Transposed(Convolving):
    def _create_transposed(self, inputs: int, outputs: int, nGroup: int, withBias: bool) -> None:
        _, filters = self._set_groups(nGroup, inputs, outputs)
        self._operator(self._window(), None)
        self._create((int(inputs), filters, *self._window().kernel), (int(outputs),), flag("withBias", withBias))

    def _fan_in(self) -> int:
        return int(self.weight.size // self.weight.shape[1] // self._groups())

    def _accept(self, input: Activity) -> Activity:
        """A pair is the input and an array of the wanted size; a list of two images of one shape would be a batch."""
        if isinstance(input, (list, tuple)) and len(input) == 2 and all(isinstance(a, np.ndarray) for a in input):
            return [as_real(item, self._dtype) for item in input]
        return as_real(input, self._dtype)

    def _operator(self, window: Window, wanted: Shape | None) -> op.ConvTranspose:
        """The adjustments are the layer's own, or else those that lead to the last sizes of `wanted`."""
        rank = len(self._sides)
        if SAME in window.pad:
            raise ValueError(f"expected pads from 0, got {window.pad}")
        before, after = window.padding((1,) * rank)
        extras = tuple(getattr(self, f"adj{side}", 0) for side in self._sides)
        if wanted is not None:
            if len(wanted) < rank:
                raise ValueError(f"expected a second input of at least {rank} dimensions, got shape {wanted}")
            sides = zip(wanted[-rank:], before, after, window.spans(), window.stride, strict=True)
            extras = tuple((size + start + end - span) % stride for size, start, end, span, stride in sides)
        if not all(
            0 <= extra < max(steps) for extra, *steps in zip(extras, window.stride, window.dilation, strict=True)
        ):
            raise ValueError(f"expected adjustments below the strides {window.stride} or the dilations, got {extras}")
        return op.ConvTranspose(window.stride, before, after, window.dilation, self._groups(), extras)

    def _forward(self, input: Any) -> Array:
        x, wanted = (input[0], input[1].shape) if isinstance(input, list) else (input, None)
        window, groups = self._window(), self._groups()
        filters, bias = self._engine_parameters(window)
        adjusted = self._operator(window, wanted).window(filters)
        y = convolve_transposed(self._checked_images(x, len(filters)), filters, bias, adjusted, groups)
        self._saved = adjusted, groups
        return self._like_input(y, x)

    def _describe(self, input: Any) -> Value:
        is_pair = isinstance(input, (list, tuple)) and len(input) == 2
        x, wanted = (input[0], as_value(input[1]).shape) if is_pair else (input, None)
        x, window = as_value(x).real(self._dtype), self._window()
        filters, bias = self._engine_parameters(window)
        y = self._operator(window, wanted)(self._checked_images(x, len(filters)), filters, bias)
        return self._like_input(y, x)

    def _gradients(self, input: Any, dy: Array, scale: builtins.float | None, propagate: bool) -> Activity:
        x, (window, groups), dy = input[0] if isinstance(input, list) else input, self._saved, self._images(dy)
        filters = self._engine_parameters(window)[0]
        if scale is not None:
            gradient, images = self._filter_gradient(filters, window), self._images(x)
            convolution_gradients(
                dy, filters, images, window, groups, propagate=False, weight_gradient=gradient, scale=scale
            )
            self._keep_filter_gradient(gradient, window)
            if self.bias is not None:
                accumulate(self.gradBias, sum_of_planes(dy), scale)
        if not propagate:
            return None
        dx = self._like_input(convolve(dy, filters, None, window, groups), x)
        return [dx, zeros(input[1].shape, dx.dtype)] if isinstance(input, list) else dx


class SpatialFullConvolution(Transposed):
    """The transpose of :class:`SpatialConvolution`, which enlarges: ``oH = (H - 1) dH - 2 padH + kH + adjH``.

    The adjustments must be below the strides. If the input is a table ``[x, like]``, they are chosen from the last two
    sizes of `like`. `weight` is ``(nInputPlane, nOutputPlane / nGroup, kH, kW)``.

    A pad may be a pair, of the amounts cut off before and after. With dilation, `kH` above stands for the
    ``(kH - 1) dilationH + 1`` rows that the kernel spans.
    """

    def __init__(
        self,
        nInputPlane: int,
        nOutputPlane: int,
        kW: int,
        kH: int,
        dW: int = 1,
        dH: int = 1,
        padW: Pad = 0,
        padH: Pad = 0,
        adjW: int = 0,
        adjH: int = 0,
        *,
        dilationW: int = 1,
        dilationH: int = 1,
        nGroup: int = 1,
        withBias: bool = True,
    ) -> None:
        self._set_window(kW=kW, kH=kH, dW=dW, dH=dH, padW=padW, padH=padH, adjW=adjW, adjH=adjH)
        self._set_window(nInputPlane=nInputPlane, nOutputPlane=nOutputPlane, dilationW=dilationW, dilationH=dilationH)
        self._create_transposed(nInputPlane, nOutputPlane, nGroup, withBias)


class VolumetricFullConvolution(Transposed):
    """:class:`SpatialFullConvolution` for ``([N,] nInputPlane, T, H, W)``."""

    _sides = "THW"

    def __init__(
        self,
        nInputPlane: int,
        nOutputPlane: int,
        kT: int,
        kW: int,
        kH: int,
        dT: int = 1,
        dW: int = 1,
        dH: int = 1,
        padT: Pad = 0,
        padW: Pad = 0,
        padH: Pad = 0,
        adjT: int = 0,
        adjW: int = 0,
        adjH: int = 0,
        *,
        dilationT: int = 1,
        dilationW: int = 1,
        dilationH: int = 1,
        nGroup: int = 1,
        withBias: bool = True,
    ) -> None:
        self._set_window(kT=kT, kW=kW, kH=kH, dT=dT, dW=dW, dH=dH, padT=padT, padW=padW, padH=padH)
        self._set_window(nInputPlane=nInputPlane, nOutputPlane=nOutputPlane, adjT=adjT, adjW=adjW, adjH=adjH)
        self._set_window(dilationT=dilationT, dilationW=dilationW, dilationH=dilationH)
        self._create_transposed(nInputPlane, nOutputPlane, nGroup, withBias)
