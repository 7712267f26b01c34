"""Convolutions over sequences, images and volumes, with or without a batch dimension.

Unless a class says otherwise, parameters start uniform within 1 / sqrt(the number of weights in one filter).
"""

from __future__ import annotations

import builtins
import math
from typing import Any, ClassVar, Self

from ..._graph import Value
from ..._types import Array, Shape
from ...ops import _operators as op
from ...ops._compute import accumulate, contiguous, zeros
from ...ops._convolution import convolution_gradients, convolve
from ...ops._quantized import QuantizedArray
from ...ops._window import SAME, Pad, Window
from .._core.arguments import flag, whole
from .._core.layer import Layer
from .._core.ownership import GRAD_INPUT, OUTPUT
from .._core.planar import as_pad

__all__ = [
    "SpatialConvolution",
    "SpatialConvolutionMM",
    "SpatialDepthWiseConvolution",
    "SpatialDilatedConvolution",
    "VolumetricConvolution",
    "VolumetricDilatedConvolution",
]

_LARGE_WEIGHT, _LARGE_FILTER = 4096, 32  # elements


def large_filters(layer: Layer, *names: str) -> dict[str, int]:
    """For `_weights_to_quantize`. Small filters, as in a first or a depthwise layer, save little and lose much."""
    weights = {name: getattr(layer, name) for name in names}
    return {name: 1 for name, x in weights.items() if x.size >= max(_LARGE_WEIGHT, _LARGE_FILTER * len(x))}


class Convolving(Layer):
    """A layer on the convolution engine. Subclasses say how their images and parameters map onto the engine's."""

    _refuses_by_shape = True
    _sides: ClassVar[str] = "HW"  # the suffixes of kH, dH, padH and dilationH, outermost first
    _donates = OUTPUT | GRAD_INPUT

    def _set_window(self, **settings: Any) -> None:
        for name, value in settings.items():
            least = 0 if name.startswith("adj") else 1
            setattr(self, name, as_pad(name, value) if name.startswith("pad") else whole(name, value, least))

    def _set_groups(self, nGroup: int, inputs: int, outputs: int) -> tuple[int, int]:
        """Return how many inputs and outputs each group has."""
        self._set_window(nGroup=nGroup)
        if inputs % nGroup or outputs % nGroup:
            raise ValueError(f"expected planes that divide into {nGroup} groups, got {inputs} and {outputs}")
        return int(inputs // nGroup), int(outputs // nGroup)

    def _window(self) -> Window:
        state, sides = self.__dict__, self._sides
        window = Window(
            tuple([state[f"k{side}"] for side in sides]),
            tuple([state[f"d{side}"] for side in sides]),
            tuple([state.get(f"pad{side}", 0) for side in sides]),
            tuple([state.get(f"dilation{side}", 1) for side in sides]),
        )
        if min(window.kernel + window.stride + window.dilation) < 1:
            raise ValueError(f"expected positive kernel sizes, strides and dilations, got {window}")
        if all(type(pad) is int and pad >= SAME for pad in window.pad):
            return window
        return window._replace(pad=tuple(as_pad("a pad", pad) for pad in window.pad))

    def _create(self, weight: Shape, bias: Shape, with_bias: bool = True) -> None:
        self._add_parameter("weight", weight)
        self._add_parameter("bias", bias)
        if not with_bias:
            self.noBias()
        self.reset()

    def noBias(self) -> Self:
        """Remove the bias."""
        self._remove_parameter("bias")
        return self

    def reset(self, stdv: builtins.float | None = None) -> Self:
        self._draw_uniform(self._fan_in(), stdv)
        return self

    def _groups(self) -> int:
        """How many separate convolutions the planes are cut into. Not every layer has that option."""
        return getattr(self, "nGroup", 1)

    def _fan_in(self) -> int:
        return int(self.weight.size // len(self.weight))

    def _filters(self, weight: Array, window: Window) -> Array:
        """A C-order weight, or its gradient, viewed as the engine's (filters, channels / groups, ...)."""
        if weight.size % (len(weight) * math.prod(window.kernel)):
            raise ValueError(f"a weight of shape {weight.shape} does not fit a kernel of {window.kernel}")
        return weight.reshape(len(weight), -1, *window.kernel)

    def _biases(self, bias: Array) -> Array:
        """The bias, or its gradient, as a view whose C order is that of the filters."""
        return bias

    def _images(self, x: Any) -> Any:
        """An input or output, viewed as (N, C, ...)."""
        return x if x.ndim == len(self._sides) + 2 else x[None]

    def _like_input(self, images: Any, x: Any) -> Any:
        """The inverse of `_images`."""
        return images if x.ndim == images.ndim else images[0]

    def _form(self, channels: int) -> str:
        return f"([N,] {channels}, {', '.join(self._sides)})"

    def _checked_images(self, x: Any, channels: int) -> Any:
        if x.ndim - len(self._sides) not in (1, 2) or self._images(x).shape[1] != channels:
            raise ValueError(f"expected an input of shape {self._form(channels)}, got {x.shape}")
        return self._images(x)

    def _weights_to_quantize(self) -> dict[str, int]:
        return large_filters(self, "weight")

    def _engine_parameters(self, window: Window) -> tuple[Array, Array | None]:
        bias = None if self.bias is None else contiguous(self._biases(self.bias)).reshape(-1)
        weight: Any = self.weight if isinstance(self.weight, QuantizedArray) else contiguous(self.weight)
        return self._filters(weight, window), bias

    def _forward(self, x: Array) -> Array:
        window, groups = self._window(), self._groups()
        filters, bias = self._engine_parameters(window)
        y = convolve(self._checked_images(x, filters.shape[1] * groups), filters, bias, window, groups)
        self._saved = window, groups
        return self._like_input(y, x)

    def _describe(self, x: Value) -> Value:
        window, groups = self._window(), self._groups()
        filters, bias = self._engine_parameters(window)
        images = self._checked_images(x, filters.shape[1] * groups)
        return self._like_input(op.Conv.over(images, window, groups)(images, filters, bias), x)

    def _gradients(self, x: Array, dy: Array, scale: builtins.float | None, propagate: bool) -> Array | None:
        window, groups = self._saved
        filters = self._engine_parameters(window)[0]
        weight_gradient = bias_gradient = None
        if scale is not None:
            weight_gradient = self._filter_gradient(filters, window)
            bias_gradient = None if self.bias is None else zeros((len(filters),), x.dtype)
        dx = convolution_gradients(
            self._images(x),
            filters,
            self._images(dy),
            window,
            groups,
            propagate=propagate,
            weight_gradient=weight_gradient,
            bias_gradient=bias_gradient,
            scale=1 if scale is None else scale,
        )
        if weight_gradient is not None:
            self._keep_filter_gradient(weight_gradient, window)
        if bias_gradient is not None:
            target = self._biases(self.gradBias)
            accumulate(target, bias_gradient.reshape(target.shape))
        return None if dx is None else self._like_input(dx, x)

    def _filter_gradient(self, filters: Array, window: Window) -> Array:
        """What the engine adds the weight's gradient to."""
        if not self.gradWeight.flags.c_contiguous:
            return zeros(filters.shape, filters.dtype)
        return self._filters(self.gradWeight, window)

    def _keep_filter_gradient(self, gradient: Array, window: Window) -> None:
        if not self.gradWeight.flags.c_contiguous:
            ordered = zeros(self.gradWeight.shape, gradient.dtype)
            accumulate(self._filters(ordered, window), gradient)
            accumulate(self.gradWeight, ordered)


class OptionalGradient(Convolving):
    """BigDL's convolutions, which give zeros for the input's gradient unless `propagateBack` is set."""

    propagateBack: bool

    def _gradients(self, x: Array, dy: Array, scale: builtins.float | None, propagate: bool) -> Array | None:
        dx = super()._gradients(x, dy, scale, propagate and self.propagateBack)
        return zeros(x.shape, x.dtype) if propagate and dx is None else dx


class SpatialConvolution(OptionalGradient):
    """Convolves ``([N,] nInputPlane, H, W)`` to ``([N,] nOutputPlane, oH, oW)``, without flipping the kernel.

    ``oH = (H + 2 padH - kH) // dH + 1``, and likewise `oW`. `padH` defaults to `padW`. A pad of -1 means "same":
    ``oH = ceil(H / dH)``, with an odd cell of padding at the end. A pad may also be a pair, of the amounts before and
    after. `nGroup` cuts the planes into that many separate convolutions. Without `propagateBack`, the input's gradient
    is not computed, and is zero.

    `weight` is ``(nOutputPlane, nInputPlane / nGroup, kH, kW)`` and `bias` is ``(nOutputPlane,)``. Both start uniform
    within one over the square root of the number of weights in a filter.

    >>> nn.SpatialConvolution(3, 8, 3, 3, 2, 2, 1, 1).forward(np.ones((5, 3, 32, 32))).shape
    (5, 8, 16, 16)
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
        padH: Pad | None = None,
        nGroup: int = 1,
        propagateBack: bool = True,
        withBias: bool = True,
    ) -> None:
        self._set_window(nInputPlane=nInputPlane, nOutputPlane=nOutputPlane)
        self._set_window(kW=kW, kH=kH, dW=dW, dH=dH, padW=padW, padH=padW if padH is None else padH)
        channels, _ = self._set_groups(nGroup, nInputPlane, nOutputPlane)
        self.propagateBack = flag("propagateBack", propagateBack)
        filters = int(nOutputPlane), channels, int(kH), int(kW)
        self._create(self._weight_shape(filters), filters[:1], flag("withBias", withBias))

    def _weight_shape(self, filters: Shape) -> Shape:
        return filters


class SpatialConvolutionMM(SpatialConvolution):
    """:class:`SpatialConvolution` with its `weight` as a matrix ``(nOutputPlane, nInputPlane * kH * kW)``."""

    def _weight_shape(self, filters: Shape) -> Shape:
        return filters[0], math.prod(filters[1:])


class SpatialDilatedConvolution(SpatialConvolution):
    """:class:`SpatialConvolution` with the kernel's taps `dilationH` rows and `dilationW` columns apart."""

    def __init__(
        self,
        nInputPlane: int,
        nOutputPlane: int,
        kW: int,
        kH: int,
        dW: int = 1,
        dH: int = 1,
        padW: Pad = 0,
        padH: Pad | None = None,
        dilationW: int = 1,
        dilationH: int = 1,
        *,
        nGroup: int = 1,
        withBias: bool = True,
    ) -> None:
        self._set_window(dilationW=dilationW, dilationH=dilationH)
        super().__init__(nInputPlane, nOutputPlane, kW, kH, dW, dH, padW, padH, nGroup, withBias=withBias)


class SpatialDepthWiseConvolution(Convolving):
    """Convolves each plane with `nOutputPlane` filters of its own. The results are grouped by input plane.

    `weight` is ``(nOutputPlane, nInputPlane * kH * kW)`` and `bias` is ``(nOutputPlane, nInputPlane)``.
    """

    nInputPlane: int

    def __init__(
        self,
        nInputPlane: int,
        nOutputPlane: int,
        kW: int,
        kH: int,
        dW: int = 1,
        dH: int = 1,
        padW: Pad = 0,
        padH: Pad | None = None,
    ) -> None:
        self._set_window(nInputPlane=nInputPlane, nOutputPlane=nOutputPlane)
        self._set_window(kW=kW, kH=kH, dW=dW, dH=dH, padW=padW, padH=padW if padH is None else padH)
        self._create((int(nOutputPlane), int(nInputPlane * kH * kW)), (int(nOutputPlane), int(nInputPlane)))

    def _groups(self) -> int:
        return self.nInputPlane

    def _filters(self, weight: Array, window: Window) -> Array:
        return depthwise_filters(super()._filters(weight, window))

    def _biases(self, bias: Array) -> Array:
        return bias.T

    def _filter_gradient(self, filters: Array, window: Window) -> Array:
        return zeros(filters.shape, filters.dtype)

    def _keep_filter_gradient(self, gradient: Array, window: Window) -> None:
        add_depthwise_gradient(self.gradWeight, gradient)


def depthwise_filters(weight: Array) -> Array:
    """From (multiplier, channels, kH, kW) to the engine's order."""
    return contiguous(weight.swapaxes(0, 1)).reshape(-1, 1, *weight.shape[2:])


def add_depthwise_gradient(target: Array, gradient: Array) -> None:
    by_multiplier = gradient.reshape(-1, len(target), *gradient.shape[2:]).swapaxes(0, 1)
    accumulate(target, contiguous(by_multiplier).reshape(target.shape))


class VolumetricConvolution(Convolving):
    """Convolves ``([N,] nInputPlane, T, H, W)``. `padW` defaults to `padT`, and `padH` to `padW`.

    `weight` is ``(nOutputPlane, nInputPlane / nGroup, kT, kH, kW)``; the rest is as in :class:`SpatialConvolution`.
    """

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
        padW: Pad | None = None,
        padH: Pad | None = None,
        *,
        nGroup: int = 1,
        withBias: bool = True,
    ) -> None:
        padW = padT if padW is None else padW
        self._set_window(nInputPlane=nInputPlane, nOutputPlane=nOutputPlane, kT=kT, kW=kW, kH=kH, dT=dT, dW=dW, dH=dH)
        self._set_window(padT=padT, padW=padW, padH=padW if padH is None else padH)
        channels, _ = self._set_groups(nGroup, nInputPlane, nOutputPlane)
        weight = int(nOutputPlane), channels, *self._window().kernel
        self._create(weight, weight[:1], flag("withBias", withBias))


class VolumetricDilatedConvolution(VolumetricConvolution):
    """:class:`VolumetricConvolution` with gaps between the kernel's taps."""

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
        padW: Pad | None = None,
        padH: Pad | None = None,
        dilationT: int = 1,
        dilationW: int = 1,
        dilationH: int = 1,
        *,
        nGroup: int = 1,
        withBias: bool = True,
    ) -> None:
        self._set_window(dilationT=dilationT, dilationW=dilationW, dilationH=dilationH)
        super().__init__(
            nInputPlane, nOutputPlane, kT, kW, kH, dT, dW, dH, padT, padW, padH, nGroup=nGroup, withBias=withBias
        )


def require_planes_first(data_format: str) -> None:
    if data_format != "NCHW":
        advice = "for NHWC data pass x.transpose(0, 3, 1, 2), which costs nothing"
        raise ValueError(f'expected the format "NCHW", got {data_format!r}; {advice}')
