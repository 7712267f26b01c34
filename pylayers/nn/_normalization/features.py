"""Layers that normalise each sample by its own statistics, alike in training and in evaluation."""

from __future__ import annotations

import builtins
import math
from typing import Any, Self

from ..._graph import Value
from ..._kernels.arrays import empty, empty_like, is_dense
from ..._runtime.dispatch import kernels
from ..._types import Array
from ...ops import _operators as op
from ...ops._compute import accumulate_rows, contiguous, fill, laid_out_like, rows, zeros
from .._core.arguments import flag, number, whole
from .._core.layer import Layer
from .._core.ownership import GRAD_INPUT, OUTPUT
from .._core.vectors import expect_features

__all__ = ["GroupNorm", "LayerNormalization", "RMSNorm"]


_BLOCK_ROWS = 64  # rows that share one partial sum of the parameters' gradients


class FeatureNorm(Layer):
    """Holds a gain and a bias for each feature, either of which may be absent."""

    _donates = OUTPUT | GRAD_INPUT
    _initial_bias = 0.0

    def _configure(self, size: int, eps: builtins.float, *parameters: str) -> None:
        if not number("eps", eps) >= 0:
            raise ValueError(f"expected eps of at least 0, got {eps}")
        self._size, self.eps = size, float(eps)
        for name in parameters:
            self._add_parameter(name, (size,))
        self.reset()

    def reset(self, stdv: builtins.float | None = None) -> Self:
        self._named_parameters()
        for array, value in (self.weight, 1), (self.bias, self._initial_bias):
            if array is not None:
                array[...] = value
        return self

    def _affine(self, dtype: Any) -> tuple[Array, Array]:
        weight = fill(empty((self._size,), dtype), 1) if self.weight is None else self.weight
        return weight, zeros((self._size,), dtype) if self.bias is None else self.bias

    def _add_up(self, partial: Array, scale: builtins.float | None) -> None:
        for gradient, parts in zip((self.gradWeight, self.gradBias), partial, strict=True):
            if scale is not None and gradient is not None:
                accumulate_rows(gradient, parts, scale)


class RowNorm(FeatureNorm):
    """Normalises the last dimension."""

    _centred = True

    def _variance_eps(self) -> builtins.float:
        return self.eps

    def _forward(self, x: Array) -> Array:
        expect_features(x, self._size)
        matrix = rows(contiguous(x))
        y, statistics = empty(matrix.shape, x.dtype), empty((len(matrix), 2), x.dtype)
        kernel = kernels[x.itemsize].feature_norm.rows_forward
        kernel(matrix, y, statistics, *self._affine(x.dtype), self._variance_eps(), self._centred)
        self._saved = statistics
        return y.reshape(x.shape)

    def _describe(self, x: Value) -> Value:
        expect_features(x, self._size)
        return op.LayerNormalization(float(self._variance_eps()), self._centred)(x, self.weight, self.bias)

    def _gradients(self, x: Array, dy: Array, scale: builtins.float | None, propagate: bool) -> Array | None:
        matrix, kernel = rows(contiguous(x)), kernels[x.itemsize].feature_norm.rows_backward
        dx, partial = empty(matrix.shape, x.dtype), empty((2, -(-len(matrix) // _BLOCK_ROWS), self._size), x.dtype)
        kernel(matrix, rows(contiguous(dy)), dx, self._saved, self._affine(x.dtype)[0], partial, self._centred)
        self._add_up(partial, scale)
        return dx.reshape(x.shape) if propagate else None


class LayerNormalization(RowNorm):
    r""":math:`y = w (x - \mu) / \sqrt{\sigma^2 + \epsilon / n} + b`, over the last dimension of ``(..., nOutput)``.

    As in Torch7, `eps` is added to the sum of the :math:`n` squares; to add ``e`` to the variance, as most other
    libraries do, pass ``eps=nOutput * e``. With `affine`, `weight` starts at 1 and `bias` at the number `bias`.

    >>> nn.LayerNormalization(3).forward([10000, 10001, 10002]).round(3)
    array([-1.225,  0.   ,  1.225], dtype=float32)
    """

    def __init__(
        self, nOutput: int, bias: builtins.float = 0, eps: builtins.float = 1e-10, affine: bool = True
    ) -> None:
        self.nOutput, self._initial_bias = whole("nOutput", nOutput, 1), number("bias", bias)
        self._configure(self.nOutput, eps, *(("weight", "bias") if flag("affine", affine) else ()))

    def _variance_eps(self) -> builtins.float:
        return self.eps / self._size


class RMSNorm(RowNorm):
    r""":math:`y = w x / \sqrt{\text{mean}(x^2) + \epsilon}`, over the last dimension of ``(..., nOutput)``.

    With `affine`, `weight` starts at 1. There is no bias.
    """

    _centred = False

    def __init__(self, nOutput: int, eps: builtins.float = 1e-6, affine: bool = True) -> None:
        self.nOutput = whole("nOutput", nOutput, 1)
        self._configure(self.nOutput, eps, *(("weight",) if flag("affine", affine) else ()))


class GroupNorm(FeatureNorm):
    r""":math:`y = w (x - \mu) / \sqrt{\sigma^2 + \epsilon} + b`, for ``(N, nChannels, ...)``.

    The statistics are those of one sample's group of ``nChannels / nGroups`` consecutive channels. With `affine`, each
    channel has a `weight`, which starts at 1, and a `bias`, which starts at 0.
    """

    def __init__(self, nGroups: int, nChannels: int, eps: builtins.float = 1e-5, affine: bool = True) -> None:
        self.nGroups, self.nChannels = whole("nGroups", nGroups, 1), whole("nChannels", nChannels, 1)
        if self.nChannels % self.nGroups:
            raise ValueError(f"expected nChannels to be a multiple of nGroups, got {nChannels} and {nGroups}")
        self._configure(self.nChannels, eps, *(("weight", "bias") if flag("affine", affine) else ()))

    def _pass(self, x: Array, dy: Array | None, statistics: Array, partial: Array | None) -> Array:
        """The output or, given `dy`, the input's gradient; channels-last if `x` is."""
        channels_last = (0, *range(2, x.ndim), 1)
        planar = x.ndim > 2 and not (is_dense(x) and x.transpose(channels_last).flags.c_contiguous)
        x = contiguous(x) if planar or x.ndim == 2 else x
        out = empty_like(x)

        def samples(array: Array) -> Array:
            return (array if planar else array.transpose(channels_last)).reshape(len(x), math.prod(x.shape[1:]))

        gradient = None if dy is None else samples(laid_out_like(dy, x))
        kernel = kernels[x.itemsize].feature_norm.groups
        kernel(samples(x), gradient, samples(out), statistics, *self._affine(x.dtype), partial, self.eps, planar)
        return out

    def _check_shape(self, x: Array | Value) -> None:
        if x.shape[1:2] != (self._size,) or 0 in x.shape[2:]:
            raise ValueError(f"expected an input of shape (N, {self._size}, ...) with some positions, got {x.shape}")

    def _forward(self, x: Array) -> Array:
        self._check_shape(x)
        statistics = empty((len(x), whole("nGroups", self.nGroups, 1), 3), x.dtype)
        y = self._pass(x, None, statistics, None)
        self._saved = statistics
        return y

    def _describe(self, x: Value) -> Value:
        self._check_shape(x)
        return op.GroupNormalization(whole("nGroups", self.nGroups, 1), float(self.eps))(x, self.weight, self.bias)

    def _gradients(self, x: Array, dy: Array, scale: builtins.float | None, propagate: bool) -> Array | None:
        partial = empty((2, len(x), self._size), x.dtype)
        dx = self._pass(x, dy, self._saved, partial)
        self._add_up(partial, scale)
        return dx if propagate else None
