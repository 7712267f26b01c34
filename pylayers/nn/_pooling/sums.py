"""Layers built on sums over windows: Lp pooling and sub-sampling."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Self

from ..._graph import Value
from ..._types import Array
from ...ops import _operators as op
from ...ops._compute import accumulate, elementwise, sum_to
from ...ops._pooling import Method, pool_gradient
from ...ops._resampling import resample_axis, window_sums
from .._core.arguments import flag, positive, whole
from .._core.layer import Layer
from .._core.ownership import GRAD_INPUT
from .windows import SlidingPooling

__all__ = ["FeatureLPPooling", "SpatialLPPooling", "SpatialSubSampling", "TemporalSubSampling"]


def _powers(x: Array, p: float) -> Array:
    return elementwise("square", x) if p == 2 else elementwise("lp_power", x, settings=(p,))


def _roots(sums: Array, p: float) -> Array:
    return elementwise("sqrt", sums, out=sums) if p == 2 else elementwise("lp_power", sums, settings=(1 / p,), out=sums)


def _describe_norms(x: Value, p: float, sums: Callable[[Value], Value]) -> Value:
    return sums(x * x).apply("sqrt") if p == 2 else sums(x.apply("abs") ** p) ** (1 / p)


def _roots_gradient(y: Array, dy: Array, p: float) -> Array:
    """p times the gradient of the p-th root. The factor cancels the p that `_powers_gradient` leaves out."""
    return elementwise("ratio_or_zero", dy, y) if p == 2 else elementwise("lp_slope", y, dy, settings=(1 - p,))


def _powers_gradient(x: Array, dy: Array, p: float) -> Array:
    return (
        elementwise("multiply", x, dy, out=dy) if p == 2 else elementwise("lp_slope", x, dy, settings=(p - 1,), out=dy)
    )


class SumPooling(SlidingPooling):
    def _method(self) -> Method:
        return Method.SUM


class SpatialLPPooling(SumPooling):
    r""":math:`(\sum |x|^p)^{1/p}` over each `kW` by `kH` window of ``([batch,] nInputPlane, height, width)``.

    The steps default to the window's size. A window of zeros has a gradient of zero.
    """

    _donates = GRAD_INPUT

    def __init__(
        self, nInputPlane: int, pnorm: builtins.float, kW: int, kH: int, dW: int | None = None, dH: int | None = None
    ) -> None:
        self.nInputPlane, self.pnorm = whole("nInputPlane", nInputPlane, 1), positive("pnorm", pnorm)
        self._set_windows("WH", k=(kW, kH), d=(dW, dH))

    def _forward_planes(self, x: Array) -> Array:
        return _roots(super()._forward_planes(_powers(x, self.pnorm)), self.pnorm)

    def _describe_planes(self, x: Value) -> Value:
        return _describe_norms(x, self.pnorm, self._operator(x))

    def _backward_planes(self, x: Array, dy: Array) -> Array:
        of_sums = _roots_gradient(self._as_planes(self._result), dy, self.pnorm)
        return _powers_gradient(x, super()._backward_planes(x, of_sums), self.pnorm)


class FeatureLPPooling(Layer):
    r""":math:`(\sum |x|^p)^{1/p}` over each `width` neighbouring features, in steps of `stride`.

    The input is ``(features, ...)`` or, with `batch_mode`, ``(batch, features, ...)``.
    """

    _donates = GRAD_INPUT

    def __init__(self, width: int, stride: int, power: builtins.float, batch_mode: bool = False) -> None:
        self.width, self.stride = whole("width", width, 1), whole("stride", stride, 1)
        self.power, self.batch_mode = positive("power", power), flag("batch_mode", batch_mode)

    def _forward(self, x: Array) -> Array:
        axis, rule = int(self.batch_mode), (window_sums, self.width, self.stride)
        if x.ndim <= axis:
            raise ValueError(f"expected an input of shape ({'batch, ' * axis}features, ...), got {x.shape}")
        sums = resample_axis(_powers(x, self.power), axis, rule)
        self._saved = axis, rule
        return _roots(sums, self.power)

    def _describe(self, x: Value) -> Value:
        axis = x.axis(int(self.batch_mode))
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        planes = x.reshape(math.prod(before), x.shape[axis], math.prod(after)).swapaxes(1, 2)
        norms = _describe_norms(planes, self.power, op.SumPool((self.width,), (self.stride,), (0,), (0,), (1,)))
        return norms.swapaxes(1, 2).reshape(*before, norms.shape[2], *after)

    def _backward(self, x: Array, dy: Array) -> Array:
        axis, rule = self._saved
        of_powers = resample_axis(_roots_gradient(self._result, dy, self.power), axis, rule, x.shape[axis])
        return _powers_gradient(x, of_powers, self.power)


class SubSampling(SumPooling):
    def _add_parameters(self, planes: int) -> None:
        self._add_parameter("weight", (planes,))
        self._add_parameter("bias", (planes,))
        self.reset()

    def reset(self, stdv: builtins.float | None = None) -> Self:
        self._draw_uniform(math.prod(self._per_axis("k")), stdv)
        return self

    def _per_plane(self, values: Array) -> Array:
        return values.reshape(-1, *[1] * self._rank)

    def _check_planes(self, x: Array | Value) -> None:
        if x.shape[1] != len(self.weight):
            raise ValueError(
                f"expected {len(self.weight)} {'features' if self._rank == 1 else 'planes'}, got {x.shape[1]}"
            )

    def _describe_planes(self, x: Value) -> Value:
        self._check_planes(x)
        y = super()._describe_planes(x) * self._per_plane(self.weight)
        return y if self.bias is None else y + self._per_plane(self.bias)

    def _forward_planes(self, x: Array) -> Array:
        self._check_planes(x)
        sums, weight = super()._forward_planes(x), self._per_plane(self.weight)
        self._saved += (sums,)
        if self.bias is None:
            return elementwise("multiply", sums, weight)
        return elementwise("affine_map", sums, weight, self._per_plane(self.bias))

    def _backward_planes(self, x: Array, dy: Array) -> Array:
        return pool_gradient(elementwise("multiply", dy, self._per_plane(self.weight)), *self._saved[:2])

    def _accumulate(self, x: Array, dy: Array, scale: builtins.float) -> None:
        dy, gradWeight = self._as_planes(dy), self._per_plane(self.gradWeight)
        accumulate(gradWeight, sum_to(elementwise("multiply", self._saved[-1], dy), gradWeight.shape), scale)
        if self.bias is not None:
            accumulate(self._per_plane(self.gradBias), sum_to(dy, gradWeight.shape), scale)


class SpatialSubSampling(SubSampling):
    r"""The sum of each `kW` by `kH` window of ``([batch,] nInputPlane, height, width)``, times a weight plus a bias.

    `weight` and `bias` are ``(nInputPlane,)``, and start uniform within :math:`\pm 1 / \sqrt{kW \cdot kH}`.
    """

    def __init__(self, nInputPlane: int, kW: int, kH: int, dW: int | None = 1, dH: int | None = 1) -> None:
        self.nInputPlane = whole("nInputPlane", nInputPlane, 1)
        self._set_windows("WH", k=(kW, kH), d=(1 if dW is None else dW, 1 if dH is None else dH))
        self._add_parameters(self.nInputPlane)


class TemporalSubSampling(SubSampling):
    """:class:`SpatialSubSampling` over the frames of ``([batch,] frames, inputFrameSize)``."""

    _rank = 1

    def __init__(self, inputFrameSize: int, kW: int, dW: int | None = 1) -> None:
        self.inputFrameSize = whole("inputFrameSize", inputFrameSize, 1)
        self._set_windows("W", k=(kW,), d=(1 if dW is None else dW,))
        self._add_parameters(self.inputFrameSize)
