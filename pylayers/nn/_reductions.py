"""Layers that reduce one dimension."""

from typing import Self

from .._kernels.arrays import as_real, empty_like
from .._types import Activity, Array
from ..ops._compute import scaled, sum_axis
from ..ops._sum import mean_factor
from ._arguments import check_dimension, resolve_axis, whole
from ._layer import Layer

__all__ = ["Sum"]


class Sum(Layer):
    """The sum over one dimension, or with `sizeAverage` the mean.

    A negative `dimension` is first resolved against the input's rank. Then, if `nInputDims` is positive and the input
    has one dimension more, it moves up by one. `squeeze` drops the summed dimension, and a result of one element is
    then 0-d. The gradOutput may have the summed dimension or not.

    >>> nn.Sum(2).forward([[1.0, 2.0], [3.0, 4.0]])
    array([3., 7.])
    """

    _output_is_spare = _gradient_is_spare = True

    def __init__(
        self,
        dimension: int = 1,
        nInputDims: int = -1,
        sizeAverage: bool = False,
        squeeze: bool = True,
        *,
        axis: int | None = None,
    ) -> None:
        self.dimension, self.axis = check_dimension(dimension, axis, 1)
        self.nInputDims = -1 if nInputDims is None else whole("nInputDims", nInputDims)
        self.sizeAverage, self.squeeze = bool(sizeAverage), bool(squeeze)

    def changeSumDims(self, d: int) -> Self:
        """Sum over dimension `d` from now on."""
        self.dimension, self.axis = check_dimension(d, None)
        return self

    def _axis_of(self, x: Array) -> int:
        dimension = self.dimension
        if -x.ndim <= dimension < 0:
            dimension += x.ndim + 1
        return resolve_axis(x.shape, dimension, self.axis, self.nInputDims)

    def _forward(self, x: Array) -> Array:
        axis = self._axis_of(x)
        factor = mean_factor(x.shape[axis]) if self.sizeAverage else 1
        y = sum_axis(x, axis, factor)
        self._saved = axis, y.shape, factor
        if not self.squeeze:
            return y
        return y.reshape(()) if y.size == 1 else y.squeeze(axis)

    def _accept_gradient(self, gradOutput: Activity, x: Array) -> Array:
        dy, (axis, kept, _) = as_real(gradOutput, x.dtype), self._saved
        y = self._result
        if dy.shape == y.shape or dy.shape in (kept, kept[:axis] + kept[axis + 1 :]) or dy.size == y.size == 1:
            return dy.reshape(kept)
        raise ValueError(f"expected gradOutput of shape {y.shape}, got {dy.shape}")

    def _backward(self, x: Array, dy: Array) -> Array:
        return scaled(dy, self._saved[2], empty_like(x))
