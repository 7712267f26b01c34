"""Convolutions of (N, C, ...), over one to three axes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..._types import Array
from .._compute import sum_to, zeros
from .._convolution import SAME, Window, convolution_gradients, convolve
from .._sizes import Dimension, Dimensions, maximum
from .operator import Gradients, Operator, Type, check_shape, float_type


def same_padding(size: Dimension, span: int, stride: int) -> tuple[Dimension, Dimension]:
    """What gives ceil(size / stride) outputs, before and after. An odd element goes at the end."""
    total = maximum(0, (size - 1) // stride * stride + span - size)
    return total // 2, total - total // 2


class Conv(Operator):
    """The weight is (filters, channels / groups, *kernel), and the bias is a vector or None."""

    strides: tuple[int, ...]
    before: Dimensions  # the padding
    after: Dimensions
    dilations: tuple[int, ...]
    groups: int = 1

    @classmethod
    def over(cls, x: Any, window: Window, groups: int = 1) -> Conv:
        """The convolution that moves `window` over `x`."""
        sides = zip(x.shape[2:], window.spans(), window.stride, window.pad, strict=True)
        pads = [same_padding(size, span, stride) if pad == SAME else (pad, pad) for size, span, stride, pad in sides]
        before, after = zip(*pads, strict=True)
        return cls(window.stride, before, after, window.dilation, groups)

    def window(self, weight: Any) -> Window:
        return Window(tuple(weight.shape[2:]), self.strides, self.before, self.dilations, self.after)

    def infer(self, x: Any, weight: Any, bias: Any) -> Type:
        rank = len(self.strides)
        if not 1 <= rank <= 3 or {len(self.before), len(self.after), len(self.dilations), len(weight.shape) - 2} != {
            rank
        }:
            raise ValueError(f"expected a window of one to three axes, got {self} and a weight of shape {weight.shape}")
        settings = *self.strides, *self.dilations, self.groups, *weight.shape
        if (
            any(n < 1 for n in settings)
            or any(n < 0 for n in self.before + self.after)
            or weight.shape[0] % self.groups
        ):
            raise ValueError(f"{self} does not fit a weight of shape {weight.shape}")
        if len(x.shape) != rank + 2 or x.shape[1] != weight.shape[1] * self.groups:
            raise ValueError(f"expected {weight.shape[1] * self.groups} channels and {rank} more axes, got {x.shape}")
        check_shape("a bias", bias, weight.shape[:1])
        sides = zip(x.shape[2:], self.before, self.after, self.window(weight).spans(), self.strides, strict=True)
        outputs = [(size + before + after - span) // stride + 1 for size, before, after, span, stride in sides]
        if any(size < 1 for size in (*x.shape[2:], *outputs)):
            raise ValueError(f"an input of shape {x.shape} is too small for a kernel of {weight.shape[2:]}")
        return Type((x.shape[0], weight.shape[0], *outputs), float_type(x, weight, bias))

    def compute(self, x: Array, weight: Array, bias: Array | None) -> Array:
        return convolve(
            x, weight, None if bias is None else np.ascontiguousarray(bias), self.window(weight), self.groups
        )

    def gradient(self, dy: Array, y: Array, x: Array, weight: Array, bias: Array | None) -> Gradients:
        dweight = zeros(weight.shape, dy.dtype)
        dx = convolution_gradients(x, weight, dy, self.window(weight), self.groups, weight_gradient=dweight)
        return [dx, dweight, None if bias is None else sum_to(dy, (len(bias), *[1] * len(self.strides))).ravel()]

    def flops(self, y: Any, x: Any, weight: Any, bias: Any) -> Dimension:
        return 2 * math.prod(y.shape) * math.prod(weight.shape[1:])
