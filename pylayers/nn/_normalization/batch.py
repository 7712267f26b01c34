"""Batch normalisation of vectors, images and volumes."""

from __future__ import annotations

import builtins
from typing import ClassVar, Self

from ..._graph import Value
from ..._kernels.arrays import conform, empty_like
from ..._runtime.dispatch import kernels
from ..._runtime.random import generator
from ..._types import Activity, Array
from ...ops import _operators as op
from ...ops._compute import dense, laid_out_like
from .._core.arguments import flag, number, whole
from .._core.fusion import DEFERS, Deferred, DeferredOutput, stays_unchanged, template_of
from .._core.layer import Layer, expect_rank
from .._core.ownership import CALLED_DIRECTLY, GRAD_INPUT, OUTPUT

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
    _fusion = DEFERS
    output = DeferredOutput()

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

    def _feature_axis(self) -> int:
        return 1

    def _form(self) -> str:
        return ", ".join(["batch", str(len(self.running_mean)), *("time", "height", "width")[5 - self.nDim :]])

    def _forward(self, x: Array) -> Array | Deferred:
        running_mean, axis = self.running_mean, self._feature_axis()
        batch = x[None] if x.ndim == self.nDim - 1 and not self.train else x
        if batch.ndim != self.nDim or batch.shape[axis] != len(running_mean):
            raise ValueError(f"expected an input of shape ({self._form()}), got {x.shape}")
        self.output = self._result = self._input_shape = None  # so that the new output can reuse the memory
        if not x.size:
            return empty_like(batch)
        batch, kernel = dense(batch), kernels[x.itemsize].batch_norm
        measure = self.train and not self._frozen and x.size > len(running_mean)
        state = self.weight, self.bias, running_mean, self.running_var
        statistics = kernel.find_statistics(batch, axis, *state, self.eps, self.momentum, measure)
        self._saved = statistics, measure
        if self._may_defer and stays_unchanged(batch):
            return Deferred(batch, axis, statistics)
        return kernel.forward(batch, axis, statistics)

    def _describe(self, x: Value) -> Value:
        batch = x.unsqueeze(0) if x.ndim == self.nDim - 1 else x
        expect_rank(batch, self.nDim, form="(batch, nOutput, ...)")
        return op.BatchNormalization(float(self.eps))(
            batch, self.weight, self.bias, self.running_mean, self.running_var
        )

    def _accept_gradient(self, gradOutput: Activity, x: Array) -> Array:
        return conform(gradOutput, template_of(self._result))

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
        was_fused = type(self._result) is Deferred and self._argument_access != CALLED_DIRECTLY
        kernels[x.itemsize].batch_norm.backward(
            batch,
            self._feature_axis(),
            statistics,
            dy,
            dx,
            self.weight,
            None if scale is None else self.gradWeight,
            None if scale is None or self.bias is None else self.gradBias,
            scale or 0,
            measured,
            self._result.take_sums(dy) if was_fused else None,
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

    def _feature_axis(self) -> int:
        return 1 if self.featFirst else 2

    def _form(self) -> str:
        features = len(self.running_mean)
        return f"batch, {features}, frames" if self.featFirst else f"batch, frames, {features}"

    def _swapped(self, x: Value) -> Value:
        """A view with the features before the frames, or the way back."""
        return x if self.featFirst else x.swapaxes(-1, -2)

    def _describe(self, x: Value) -> Value:
        return self._swapped(super()._describe(self._swapped(x)))


class SpatialBatchNormalization(BatchNormalization):
    """:class:`BatchNormalization` of each plane of ``(batch, nOutput, height, width)``, over batch and pixels."""

    nDim = 4


class VolumetricBatchNormalization(BatchNormalization):
    """:class:`BatchNormalization` of each plane of ``(batch, nOutput, time, height, width)``."""

    nDim = 5
