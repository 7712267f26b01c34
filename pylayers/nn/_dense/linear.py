"""Layers built on the matrix product."""

from __future__ import annotations

import builtins
from typing import Self

from ..._graph import Value
from ..._types import Array
from ...ops import _operators as op
from ...ops._compute import accumulate_rows, matmul, rows
from .._core.arguments import flag, whole
from .._core.layer import Layer
from .._core.ownership import GRAD_INPUT, OUTPUT

__all__ = ["Linear"]


class Linear(Layer):
    r""":math:`y = x W^T + b`, from ``(..., inputDimension)`` to ``(..., outputDimension)``.

    `weight` is ``(outputDimension, inputDimension)`` and `bias` is ``(outputDimension,)``. Both start uniform within
    :math:`\pm 1 / \sqrt{\text{inputDimension}}`.
    """

    _refuses_by_shape = True
    _donates = OUTPUT | GRAD_INPUT

    def __init__(self, inputDimension: int, outputDimension: int, bias: bool = True) -> None:
        inputs, outputs = whole("inputDimension", inputDimension, 1), whole("outputDimension", outputDimension, 1)
        self._add_parameter("weight", (outputs, inputs))
        self._add_parameter("bias", (outputs,))
        if not flag("bias", bias):
            self.noBias()
        self.reset()

    def noBias(self) -> Self:
        """Remove the bias."""
        self._remove_parameter("bias")
        return self

    def reset(self, stdv: builtins.float | None = None) -> Self:
        self._draw_uniform(self.weight.shape[-1], stdv)
        return self

    def _weights_to_quantize(self) -> dict[str, int]:
        return {"weight": 1}

    def _forward(self, x: Array) -> Array:
        weight = self.weight
        if not x.ndim or x.shape[-1] != weight.shape[1]:
            raise ValueError(f"expected an input of shape (..., {weight.shape[1]}), got {x.shape}")
        if x.ndim == 2:
            return matmul(x, weight.T, bias=self.bias)
        return matmul(rows(x), weight.T, bias=self.bias).reshape(*x.shape[:-1], len(weight))

    def _describe(self, x: Value) -> Value:
        return op.Gemm()(x, self.weight, self.bias)

    def _gradients(self, x: Array, dy: Array, scale: builtins.float | None, propagate: bool) -> Array | None:
        if x.ndim != 2:
            dx = Linear._gradients(self, rows(x), rows(dy), scale, propagate)
            return None if dx is None else dx.reshape(x.shape)
        dx = matmul(dy, self.weight) if propagate else None
        if scale is not None:
            matmul(dy.T, x, self.gradWeight, scale=scale, add=True)
            if self.bias is not None:
                accumulate_rows(self.gradBias, dy, scale)
        return dx
