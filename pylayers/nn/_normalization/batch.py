"""Batch normalisation of vectors, images and volumes."""

from __future__ import annotations

import builtins
from typing import Any, ClassVar, Self

import numpy as np

from ..._graph import Value
from ..._kernels.arrays import empty_like, fold
from ..._runtime.dispatch import kernels
from ..._runtime.random import generator
from ..._types import Array
from ...ops import _operators as op
from ...ops._compute import dense, laid_out_like
from .._core.arguments import flag, number, whole
from .._core.layer import Layer, expect_rank
from .._core.ownership import GRAD_INPUT, OUTPUT

__all__ = [
    "BatchNormalization",
    "SpatialBatchNormalization",
    "TemporalBatchNormalization",
    "VolumetricBatchNormalization",
]


class BatchNormalization(Layer):
    r""":math:`y = \gamma (x - \mu) / \sqrt{\sigma^2 + \epsilon} + \beta` for each feature of ``(batch, nOutput)``.

    In training the mean and variance are the batch's, and `running_mean` and `running_var` (unbiased) move towards
    them by the fraction `momentum`. The running ones are used in evaluate mode, when the layer is frozen, and when
    there is only one value of each feature. In evaluate mode an input without a batch dimension gains one.

    With `affine`, `weight` (:math:`\gamma`) starts uniform in [0, 1) and `bias` (:math:`\beta`) at zero. `N` is the
    name of `nOutput` in Torch7's manual.
    """

    _refuses_by_shape = True
    bufferNames = ("running_mean", "running_var")
    running_mean: Array
    running_var: Array
    nDim: ClassVar[int] = 2
    _donates = OUTPUT | GRAD_INPUT

    def __init__(
        self,
        nOutput: int | None = None,
        eps: builtins.float | None = 1e-5,
        momentum: builtins.float | None = 0.1,
        affine: bool | None = True,
        *,
        N: int | None = None,
    ) -> None:
        shape = (whole("nOutput", N if nOutput is None else nOutput, 1),)
        self.eps = 1e-5 if eps is None else number("eps", eps)
        self.momentum = 0.1 if momentum is None else number("momentum", momentum)
        if self.eps < 0:
            raise ValueError(f"expected eps of at least 0, got {eps}")
        self.affine = affine is None or flag("affine", affine)
        for name in self.bufferNames:
            self._add_buffer(name, shape)
        for name in "weight", "bias":
            if self.affine:
                self._add_parameter(name, shape)
            else:
                self._remove_parameter(name)
        self.reset()

    def reset(self, stdv: builtins.float | None = None) -> Self:
        """Draw a new `weight`, and start `bias` and the running statistics afresh. `stdv` has no effect."""
        self._named_parameters()
        if self.weight is not None:
            self.weight[...] = generator().random(self.weight.shape)
        if self.bias is not None:
            self.bias.fill(0)
        self.running_mean.fill(0)
        self.running_var.fill(1)
        return self

    def _forward(self, x: Array) -> Array:
        channels = len(self.running_mean)
        batch = x[None] if x.ndim == self.nDim - 1 and not self.train else x
        if batch.ndim != self.nDim or batch.shape[1] != channels:
            form = ", ".join(["batch", str(channels), *("time", "height", "width")[5 - self.nDim :]])
            raise ValueError(f"expected an input of shape ({form}), got {x.shape}")
        self.output = self._result = self._input_shape = None  # so that the new output can reuse the memory
        batch = dense(batch) if batch.size else batch
        y, statistics = empty_like(batch), np.empty((2, channels))
        measure = self.train and not self._frozen and x.size > channels
        if x.size:
            state = self.weight, self.bias, self.running_mean, self.running_var, statistics
            kernels[x.itemsize].batch_norm.forward(fold(batch, 1), fold(y, 1), *state, self.eps, self.momentum, measure)
        self._saved = statistics, measure
        return y

    def _describe(self, x: Value) -> Value:
        batch = x.unsqueeze(0) if x.ndim == self.nDim - 1 else x
        expect_rank(batch, self.nDim, form="(batch, nOutput, ...)")
        return op.BatchNormalization(float(self.eps))(
            batch, self.weight, self.bias, self.running_mean, self.running_var
        )

    def _gradients(self, x: Array, dy: Array, scale: builtins.float | None, propagate: bool) -> Array | None:
        if not x.size:
            return empty_like(x) if propagate else None
        batch = dense(x if x.ndim == self.nDim else x[None])
        given, dy = dy, laid_out_like(dy, batch)
        dx = None
        if propagate:
            self.gradInput = None
            dx = dy if dy is not given or self._may_overwrite_gradient(dy) else empty_like(batch)
        statistics, measured = self._saved
        kernels[x.itemsize].batch_norm.backward(
            fold(batch, 1),
            fold(dy, 1),
            None if dx is None else fold(dx, 1),
            self.weight,
            None if scale is None else self.gradWeight,
            None if scale is None or self.bias is None else self.gradBias,
            statistics,
            scale or 0,
            measured,
        )
        return dx if dx is None or x.ndim == self.nDim else dx[0]


class TemporalBatchNormalization(BatchNormalization):
    """:class:`BatchNormalization` of each feature of ``(batch, frames, nOutput)``, over batch and frames.

    With `featFirst`, input and output are ``(batch, nOutput, frames)``.
    """

    nDim = 3

    def __init__(
        self,
        nOutput: int,
        eps: builtins.float | None = 1e-5,
        momentum: builtins.float | None = 0.1,
        affine: bool | None = True,
        *,
        featFirst: bool = False,
    ) -> None:
        self.featFirst = flag("featFirst", featFirst)
        super().__init__(nOutput, eps, momentum, affine)

    def _swapped(self, x: Any) -> Any:
        """A view with the features before the frames, or the way back."""
        return x if self.featFirst or x is None else x.swapaxes(-1, -2)

    def _forward(self, x: Array) -> Array:
        features = len(self.running_mean)
        if x.ndim not in (3, 3 if self.train else 2) or self._swapped(x).shape[-2] != features:
            form = f"{features}, frames" if self.featFirst else f"frames, {features}"
            raise ValueError(f"expected an input of shape (batch, {form}), got {x.shape}")
        return self._swapped(super()._forward(self._swapped(x)))

    def _describe(self, x: Value) -> Value:
        return self._swapped(super()._describe(self._swapped(x)))

    def _gradients(self, x: Array, dy: Array, scale: builtins.float | None, propagate: bool) -> Array | None:
        return self._swapped(super()._gradients(self._swapped(x), self._swapped(dy), scale, propagate))


class SpatialBatchNormalization(BatchNormalization):
    """:class:`BatchNormalization` of each plane of ``(batch, nOutput, height, width)``, over batch and pixels."""

    nDim = 4


class VolumetricBatchNormalization(BatchNormalization):
    """:class:`BatchNormalization` of each plane of ``(batch, nOutput, time, height, width)``."""

    nDim = 5
