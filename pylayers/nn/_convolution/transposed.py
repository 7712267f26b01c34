"""Transposed convolutions: their output is an ordinary convolution's input gradient, and the other way round."""

from __future__ import annotations

import builtins
from typing import Any

import numpy as np

from ..._kernels.arrays import as_real
from ..._types import Activity, Array, Shape
from ...ops._compute import accumulate, sum_to, zeros
from ...ops._convolution import Window, convolution_gradients, convolve
from .standard import Convolving

__all__ = ["SpatialFullConvolution", "VolumetricFullConvolution"]


class Transposed(Convolving):
    def _create_transposed(self, inputs: int, outputs: int, **window: Any) -> None:
        self._set_window(nInputPlane=inputs, nOutputPlane=outputs, **window)
        self._output_size((2**31,) * len(self._sides), None, self._window())
        self._create((int(inputs), int(outputs), *self._window().kernel), (int(outputs),))

    def _fan_in(self) -> int:
        return int(self.weight.size // self.weight.shape[1])

    def _accept(self, input: Activity) -> Activity:
        """A pair is the input and an array of the wanted size; a list of two images of one shape would be a batch."""
        if isinstance(input, (list, tuple)) and len(input) == 2 and all(isinstance(a, np.ndarray) for a in input):
            return [as_real(item, self._dtype) for item in input]
        return as_real(input, self._dtype)

    def _output_size(self, size: Shape, wanted: Shape | None, window: Window) -> Shape:
        extras = [getattr(self, f"adj{side}", 0) for side in self._sides]
        sides = list(zip(size, window.kernel, window.stride, window.pad, strict=True))
        if wanted is not None:
            if len(wanted) < len(size):
                raise ValueError(f"expected a second input of at least {len(size)} dimensions, got shape {wanted}")
            extras = [(n + 2 * pad - k) % d for n, (_, k, d, pad) in zip(wanted[-len(size) :], sides, strict=True)]
        if min(window.pad) < 0 or not all(0 <= extra < d for extra, d in zip(extras, window.stride, strict=True)):
            found = f"pads {window.pad} and adjustments {tuple(extras)}"
            raise ValueError(f"expected pads from 0, and adjustments below the strides {window.stride}, got {found}")
        out = tuple((n - 1) * d - 2 * pad + k + extra for (n, k, d, pad), extra in zip(sides, extras, strict=True))
        if min(*size, *out) < 1:
            raise ValueError(f"an input of size {size} with padding {window.pad} would give an output of size {out}")
        return out

    def _forward(self, input: Any) -> Array:
        x, wanted = (input[0], input[1].shape) if isinstance(input, list) else (input, None)
        window = self._window()
        filters, bias = self._engine_parameters(window)
        images = self._checked_images(x, len(filters))
        shape = len(images), filters.shape[1], *self._output_size(images.shape[2:], wanted, window)
        y: Any = convolution_gradients(np.broadcast_to(np.empty((), x.dtype), shape), filters, images, window)
        if bias is not None:
            accumulate(y, bias.reshape(-1, *[1] * len(self._sides)))
        self._saved = window
        return self._like_input(y, x)

    def _gradients(self, input: Any, dy: Array, scale: builtins.float | None, propagate: bool) -> Activity:
        x, window, dy = input[0] if isinstance(input, list) else input, self._saved, self._images(dy)
        filters = self._engine_parameters(window)[0]
        if scale is not None:
            gradient = self._filter_gradient(filters, window)
            images = self._images(x)
            convolution_gradients(dy, filters, images, window, propagate=False, weight_gradient=gradient, scale=scale)
            self._keep_filter_gradient(gradient, window)
            if self.bias is not None:
                accumulate(self.gradBias, sum_to(dy, (dy.shape[1], *[1] * len(self._sides))).reshape(-1), scale)
        if not propagate:
            return None
        dx = self._like_input(convolve(dy, filters, None, window), x)
        return [dx, zeros(input[1].shape, dx.dtype)] if isinstance(input, list) else dx

    def _flops(self, input: Any, y: Array) -> int:
        x = input[0] if isinstance(input, list) else input
        return int(2 * x.size * self.weight.size // len(self.weight))


class SpatialFullConvolution(Transposed):
    """The transpose of :class:`SpatialConvolution`, which enlarges: ``oH = (H - 1) dH - 2 padH + kH + adjH``.

    The adjustments must be below the strides. If the input is a table ``[x, like]``, they are chosen from the last two
    sizes of `like`. `weight` is ``(nInputPlane, nOutputPlane, kH, kW)``.
    """

    def __init__(
        self,
        nInputPlane: int,
        nOutputPlane: int,
        kW: int,
        kH: int,
        dW: int = 1,
        dH: int = 1,
        padW: int = 0,
        padH: int = 0,
        adjW: int = 0,
        adjH: int = 0,
    ) -> None:
        window = {"kW": kW, "kH": kH, "dW": dW, "dH": dH, "padW": padW, "padH": padH, "adjW": adjW, "adjH": adjH}
        self._create_transposed(nInputPlane, nOutputPlane, **window)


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
        padT: int = 0,
        padW: int = 0,
        padH: int = 0,
        adjT: int = 0,
        adjW: int = 0,
        adjH: int = 0,
    ) -> None:
        self._set_window(kT=kT, kW=kW, kH=kH, dT=dT, dW=dW, dH=dH, padT=padT, padW=padW, padH=padH)
        self._create_transposed(nInputPlane, nOutputPlane, adjT=adjT, adjW=adjW, adjH=adjH)
