"""Layers that turn scores into probabilities."""

from ..._graph import Value
from ..._types import Array
from ...ops._compute import scaled, softmax, softmax_gradient
from .._core.arguments import resolve_axis, whole
from .._core.layer import Layer, expect_rank
from .._core.ownership import GRAD_INPUT

__all__ = ["LogSoftMax", "SoftMax", "SoftMin", "SpatialLogSoftMax", "SpatialSoftMax"]


class Normalizing(Layer):
    _logarithm = False
    _donates = GRAD_INPUT

    def __init__(self, *, axis: int | None = None) -> None:
        self.axis = None if axis is None else whole("axis", axis)

    def _axis_of(self, x: Array | Value) -> int:
        if self.axis is not None:
            return resolve_axis(x.shape, 1, self.axis)
        expect_rank(x, 1, 2, 3, 4, form="([N,] C) or ([N,] C, H, W), or any shape with axis=")
        return 1 - x.ndim % 2

    def _forward(self, x: Array) -> Array:
        return softmax(x, self._axis_of(x), self._logarithm)

    def _describe(self, x: Value) -> Value:
        return x.softmax(self._axis_of(x), self._logarithm)

    def _backward(self, x: Array, dy: Array) -> Array:
        return softmax_gradient(self._result, dy, self._axis_of(x), self._logarithm)


class SoftMax(Normalizing):
    r""":math:`e^{x_i} / \sum_j e^{x_j}` over the `C` of ``([N,] C)`` or ``([N,] C, H, W)``, or over `axis`.

    As in Torch7, three dimensions are one image. For ``(N, T, C)`` pass ``axis=-1``.
    """


class LogSoftMax(Normalizing):
    r""":math:`x_i - \log \sum_j e^{x_j}`, over the same dimension as :class:`SoftMax`."""

    _logarithm = True


class SoftMin(Normalizing):
    """The :class:`SoftMax` of :math:`-x`."""

    def _forward(self, x: Array) -> Array:
        return super()._forward(scaled(x, -1))

    def _describe(self, x: Value) -> Value:
        return super()._describe(-x)

    def _backward(self, x: Array, dy: Array) -> Array:
        dx = super()._backward(x, dy)
        return scaled(dx, -1, dx)


class SpatialSoftMax(SoftMax):
    """:class:`SoftMax` under another name: over the channels at each place of an image."""


class SpatialLogSoftMax(LogSoftMax):
    """:class:`LogSoftMax` under another name."""
