"""Convolutions of (N, C, ...), over one to three axes."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np

from ..._types import Array
from .._compute import zeros
from .._convolution import convolution_gradients, convolve, convolve_transposed, sum_of_planes
from .._sizes import Dimension, Dimensions
from .._window import Window
from .._window import same_padding as same_padding
from .operator import Gradients, Operator, Type, check_shape, float_type


class Convolution(Operator):
    """The inputs are the images, a weight, and a bias that is a vector or None."""

    strides: tuple[int, ...]
    before: Dimensions  # the padding
    after: Dimensions
    dilations: tuple[int, ...]
    groups: int = 1

    @classmethod
    def over(cls, x: Any, window: Window, groups: int = 1) -> Self:
        """The convolution that moves `window` over `x`."""
        return cls(window.stride, *window.padding(x.shape[2:]), window.dilation, groups)

    def window(self, weight: Any) -> Window:
        pads = tuple(zip(self.before, self.after, strict=True))
        return Window(tuple(weight.shape[2:]), self.strides, pads, self.dilations)

    def _check(self, x: Any, weight: Any, channels: Dimension) -> None:
        rank = len(self.strides)
        if not 1 <= rank <= 3 or any(len(part) != rank for part in (self.before, self.after, self.dilations)):
            raise ValueError(f"expected a window of one to three axes, got {self}")
        positive = *self.strides, *self.dilations, self.groups, *weight.shape
        if len(weight.shape) != rank + 2 or any(n < 1 for n in positive) or weight.shape[0] % self.groups:
            raise ValueError(f"{self} does not fit a weight of shape {weight.shape}")
        if any(amount < 0 for amount in self.before + self.after):
            raise ValueError(f"expected padding of at least 0, got {self.before} and {self.after}")
        if len(x.shape) != rank + 2 or x.shape[1] != channels:
            raise ValueError(f"expected {channels} channels and {rank} more axes, got {x.shape}")


def _vector(bias: Array | None) -> Array | None:
    return None if bias is None else np.ascontiguousarray(bias)


class Conv(Convolution):
    """The weight is (filters, channels / groups, *kernel)."""

    def infer(self, x: Any, weight: Any, bias: Any) -> Type:
        self._check(x, weight, math.prod(weight.shape[1:2]) * self.groups)
        check_shape("a bias", bias, weight.shape[:1])
        outputs = self.window(weight).outputs(tuple(x.shape[2:]))
        return Type((x.shape[0], weight.shape[0], *outputs), float_type(x, weight, bias))

    def compute(self, x: Array, weight: Array, bias: Array | None) -> Array:
        return convolve(x, weight, _vector(bias), self.window(weight), self.groups)

    def gradient(self, dy: Array, y: Array, x: Array, weight: Array, bias: Array | None) -> Gradients:
        dweight = zeros(weight.shape, dy.dtype)
        dx = convolution_gradients(x, weight, dy, self.window(weight), self.groups, weight_gradient=dweight)
        return [dx, dweight, None if bias is None else sum_of_planes(dy)]

    def flops(self, y: Any, x: Any, weight: Any, bias: Any) -> Dimension:
        return 2 * math.prod(y.shape) * math.prod(weight.shape[1:])


class ConvTranspose(Convolution):
    """The transpose of `Conv`, which enlarges. The weight is (channels, filters / groups, *kernel).

    The padding is cut off the result, and `output_padding` is then added at the end of each axis.
    """

    output_padding: Dimensions | None = None

    def window(self, weight: Any) -> Window:
        extras = self.output_padding or (0,) * len(self.after)
        after = [amount - extra for amount, extra in zip(self.after, extras, strict=True)]
        return super().window(weight)._replace(pad=tuple(zip(self.before, after, strict=True)))

    def infer(self, x: Any, weight: Any, bias: Any) -> Type:
        self._check(x, weight, math.prod(weight.shape[:1]))
        if any(extra < 0 for extra in self.output_padding or ()):
            raise ValueError(f"expected output padding of at least 0, got {self.output_padding}")
        filters = weight.shape[1] * self.groups
        check_shape("a bias", bias, (filters,))
        outputs = self.window(weight).transposed_outputs(tuple(x.shape[2:]))
        return Type((x.shape[0], filters, *outputs), float_type(x, weight, bias))

    def compute(self, x: Array, weight: Array, bias: Array | None) -> Array:
        return convolve_transposed(x, weight, _vector(bias), self.window(weight), self.groups)

    def gradient(self, dy: Array, y: Array, x: Array, weight: Array, bias: Array | None) -> Gradients:
        window, dweight = self.window(weight), zeros(weight.shape, dy.dtype)
        convolution_gradients(dy, weight, x, window, self.groups, propagate=False, weight_gradient=dweight)
        return [convolve(dy, weight, None, window, self.groups), dweight, None if bias is None else sum_of_planes(dy)]

    def flops(self, y: Any, x: Any, weight: Any, bias: Any) -> Dimension:
        return 2 * math.prod(x.shape) * math.prod(weight.shape[1:])
