"""Layers that use only some rows of their weight."""

from __future__ import annotations

import builtins
from typing import Any, Self

import numpy as np

from ..._graph import Value
from ..._kernels.arrays import conform
from ..._runtime.dispatch import kernels
from ..._runtime.random import generator
from ..._types import Activity, Array
from ...ops import _operators as op
from ...ops._compute import matmul, rows, sum_axis, zeros
from ...ops._rows import gather, scatter_add
from .._core.arguments import as_indices, flag, positive, whole
from .._core.description import as_value
from .._core.layer import Layer
from .._core.ownership import GRAD_INPUT, OUTPUT
from .._core.vectors import expect_features
from .._reductions.reductions import describe_norm
from .._shape.indexing import indices_from_zero

__all__ = ["LookupTable", "PartialLinear"]


def _draw_normal(layer: Layer, stdv: float | None) -> None:
    layer._named_parameters()  # converts whatever was assigned
    layer.weight[...] = generator().normal(0, 1 if stdv is None else stdv, layer.weight.shape)


class LookupTable(Layer):
    """An embedding: replaces each index by that row of `weight`, from ``(...)`` to ``(..., size)``.

    `weight` is ``(nIndex, size)`` and starts standard normal. The row of index `paddingValue` gets no gradient. With
    `maxNorm`, forward first shrinks each row that it uses to at most that `normType`-norm, in `weight` itself.
    The input's gradient is zero.

    With `maskZero`, the index `paddingValue`, or without one the index 0, gives zeros. So it marks padding for
    :class:`Recurrent`'s `maskZero` and for :class:`MaskedMean`. Where indices count from 1, padding needs no row.

    >>> nn.LookupTable(1000, 16, zeroBased=True).forward([[0, 7, 7], [999, 3, 1]]).shape
    (2, 3, 16)
    """

    #: Whether, with `zeroBased`, a negative integer counts from the end, as it does in a model from an ONNX file.
    negativeIndices = False
    _donates = OUTPUT | GRAD_INPUT
    maskZero = False

    def __init__(
        self,
        nIndex: int,
        size: int,
        paddingValue: int | None = None,
        maxNorm: builtins.float | None = None,
        normType: builtins.float = 2,
        *,
        zeroBased: bool = False,
        maskZero: bool = False,
    ) -> None:
        self.maskZero = flag("maskZero", maskZero)
        self._add_parameter("weight", (whole("nIndex", nIndex, 1), whole("size", size, 1)))
        self.zeroBased, self.shouldScaleGradByFreq = flag("zeroBased", zeroBased), False
        self.setPadding(paddingValue).setMaxNorm(maxNorm).setNormType(normType).reset()

    def setPadding(self, paddingValue: int | None) -> Self:
        """Give this index no gradient. None, or a number below the first index, means that there is none."""
        first = 0 if self.zeroBased else 1
        value = first - 1 if paddingValue is None else whole("paddingValue", paddingValue)
        if value >= first + len(self.weight):
            raise ValueError(f"expected paddingValue of at most {first + len(self.weight) - 1}, got {value}")
        self.paddingValue = value
        return self

    def setMaxNorm(self, maxNorm: builtins.float | None) -> Self:
        """Limit the norm of the rows that are looked up; None lifts the limit."""
        self.maxNorm = None if maxNorm is None else positive("maxNorm", maxNorm)
        return self

    def setNormType(self, normType: builtins.float) -> Self:
        """Choose the p of the norm that `maxNorm` limits."""
        self.normType = positive("normType", normType)
        return self

    def scaleGradByFreq(self) -> Self:
        """Divide the gradient of each row by the number of times that the input holds its index."""
        self.shouldScaleGradByFreq = True
        return self

    def accUpdateOnly(self) -> Self:
        """Give back the memory of `gradWeight`, which :meth:`accUpdateGradParameters` does not touch."""
        self.gradWeight = np.zeros(self.weight.shape, self.weight.dtype)  # pages cost nothing until they are written
        return self

    def accUpdateGradParameters(self, input: Activity, gradOutput: Activity, learningRate: builtins.float) -> None:
        """Take a step of gradient descent on just the rows that were used."""
        self._named_parameters()
        x = self._accept(input)
        self._check_latest(x.shape, self._input_shape)
        if not self._frozen:
            self._add_rows(self.weight, x, conform(gradOutput, self._result), -learningRate)

    def reset(self, stdv: builtins.float | None = None) -> Self:
        _draw_normal(self, stdv)
        return self

    def _masked_index(self) -> int | None:
        return max(self.paddingValue, 0) if self.maskZero else None

    def _accept(self, input: Activity) -> Array:
        count = len(self.weight)
        if self.negativeIndices and (input := np.asarray(input)).dtype.kind == "i" and input.min(initial=0) < 0:
            input = np.where((input < 0) & (input >= -count), input.astype(np.int64) + count, input)
        return as_indices(input, count, self.zeroBased, what="index", ignored=self._masked_index())

    def _weights_to_quantize(self) -> dict[str, int]:
        return {"weight": 1} if self.maxNorm is None else {}  # with a limit, forward writes to the weight

    def _forward(self, x: Array) -> Array:
        weight, places = self.weight, x.reshape(-1)
        if self.maxNorm is not None:
            kernels[weight.itemsize].lookup.limit_norms(weight, np.unique(x[x >= 0]), self.maxNorm, self.normType)
        y = gather(weight, np.maximum(places, 0) if self.maskZero else places)
        if self.maskZero:
            y[places < 0] = 0
        return y.reshape(*x.shape, weight.shape[1])

    def _describe(self, x: Activity) -> Value:
        count, first = len(self.weight), 0 if self.zeroBased else 1
        if (masked_index := self._masked_index()) is None:
            is_as_given = self.negativeIndices and self.zeroBased and x.dtype.kind == "i"
            places = x.astype(op.INT64) if is_as_given else indices_from_zero(x, count, self.zeroBased)
            return self._describe_rows(places)
        lowest = min(first, masked_index)
        given = op.Indices(lowest, count + first - lowest)(as_value(x)) + lowest
        return given.not_equal(masked_index).unsqueeze(-1).where(self._describe_rows((given - first).maximum(0)), 0)

    def _describe_rows(self, places: Value) -> Value:
        y = op.Gather(0)(self.weight, places)
        if self.maxNorm is None:
            return y
        norms = describe_norm(y, self.normType, -1)
        return y * (norms > self.maxNorm).where(self.maxNorm / (norms + 1e-7), 1)  # as the kernel `limit_norms` does

    def _backward(self, x: Array, dy: Array) -> Array:
        return zeros(x.shape, dy.dtype)

    def _accumulate(self, x: Array, dy: Array, scale: builtins.float) -> None:
        self._add_rows(self.gradWeight, x, dy, scale)

    def _add_rows(self, target: Array, x: Array, dy: Array, scale: builtins.float) -> None:
        places, padding = x.reshape(-1), self.paddingValue - (not self.zeroBased)
        if padding >= 0:
            places = np.where(places == padding, -1, places)
        scatter_add(target, places, rows(dy), scale, average=self.shouldScaleGradByFreq)


class PartialLinear(Layer):
    """A :class:`Linear` that computes only the outputs chosen by :meth:`setPartition`, as sampled losses need.

    `weight` is ``(outputSize, inputSize)`` and starts standard normal; `bias` is ``(1, outputSize)`` and starts at 0.

    >>> nn.PartialLinear(8, 50000).setPartition([17, 4, 49999]).forward(np.ones((2, 8))).shape
    (2, 3)
    """

    _donates = OUTPUT | GRAD_INPUT

    def __init__(self, inputSize: int, outputSize: int, bias: bool = True, *, zeroBased: bool = False) -> None:
        self._add_parameter("weight", (whole("outputSize", outputSize, 1), whole("inputSize", inputSize, 1)))
        if flag("bias", bias):
            self._add_parameter("bias", (1, len(self.weight)))
        self.zeroBased = flag("zeroBased", zeroBased)
        self.resetPartition().reset()

    def setPartition(self, indices: Any) -> Self:
        """Compute these outputs, in this order."""
        self.partition: Array | None = self._chosen(indices) + (not self.zeroBased)
        return self

    def resetPartition(self) -> Self:
        """Compute all outputs."""
        self.partition = None
        return self

    def reset(self, stdv: builtins.float | None = None) -> Self:
        _draw_normal(self, stdv)
        if self.bias is not None:
            self.bias.fill(0)
        return self

    def _chosen(self, indices: Any) -> Array:
        if np.ndim(indices) != 1:
            raise ValueError(f"expected a vector of indices, got shape {np.shape(indices)}")
        return as_indices(indices, len(self.weight), self.zeroBased, what="index")

    def _forward(self, x: Array) -> Array:
        weight, bias = self.weight, self.bias
        expect_features(x, weight.shape[1])
        chosen = None if self.partition is None else self._chosen(self.partition)
        if chosen is not None:
            weight, bias = gather(weight, chosen), None if bias is None else gather(bias.T, chosen)
        self._saved = chosen, weight
        y = matmul(rows(x), weight.T, bias=None if bias is None else bias.reshape(-1))
        return y.reshape(*x.shape[:-1], len(weight))

    def _describe(self, x: Value) -> Value:
        chosen = slice(None) if self.partition is None else self._chosen(self.partition)
        return op.Gemm()(x, self.weight[chosen], None if self.bias is None else self.bias[0, chosen])

    def _backward(self, x: Array, dy: Array) -> Array:
        return matmul(rows(dy), self._saved[1]).reshape(x.shape)

    def _accumulate(self, x: Array, dy: Array, scale: builtins.float) -> None:
        chosen, dy = self._saved[0], rows(dy)
        if chosen is None:
            chosen = np.arange(len(self.weight))
            matmul(dy.T, rows(x), self.gradWeight, scale=scale, add=True)
        else:
            scatter_add(self.gradWeight, chosen, matmul(dy.T, rows(x)), scale)
        if self.bias is not None:
            scatter_add(self.gradBias.T, chosen, sum_axis(dy, 0).T, scale)
