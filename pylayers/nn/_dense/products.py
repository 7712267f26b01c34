"""Layers that multiply the arrays of a table as matrices and vectors."""

from __future__ import annotations

import builtins
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from ..._graph import Value, stack
from ..._kernels.arrays import empty
from ..._types import Activity, Array, Shape
from ...ops import _operators as op
from ...ops._compute import accumulate_rows, contiguous, copy, matmul, rows, zeros
from ...ops._product import as_table
from ...ops._rows import matrix_vector, outer_products, row_dots
from .._core.arguments import flag, whole
from .._core.description import as_values
from .._core.layer import Layer
from .._core.ownership import OUTPUT
from .._core.vectors import as_pair, as_vector_pair, as_vector_values

__all__ = ["MM", "MV", "Bilinear", "CrossProduct", "DotProduct"]

_PIECE_ELEMENTS = 1 << 20  # of a Bilinear's outer products at a time, so that they stay in the last-level cache
_FEWEST_SAMPLES = 64  # in a piece, since each piece reads the whole weight


def _turned(matrices: Any, transpose: bool = True) -> Any:
    return matrices.swapaxes(-1, -2) if transpose else matrices


class MM(Layer):
    """The product of a table of two matrices, or of two batches: ``([N,] I, J)`` and ``([N,] J, K)``.

    `transA` and `transB` transpose the matrices first.
    """

    _donates = OUTPUT

    def __init__(self, transA: bool = False, transB: bool = False) -> None:
        self.transA, self.transB = flag("transA", transA), flag("transB", transB)

    def _accept(self, input: Activity) -> list[Array]:
        return as_pair(input)

    def _factors(self, x: list[Any]) -> tuple[Any, Any]:
        if x[0].ndim not in (2, 3) or x[0].ndim != x[1].ndim or x[0].shape[:-2] != x[1].shape[:-2]:
            raise ValueError(f"expected two matrices, or two batches of one size, got {x[0].shape} and {x[1].shape}")
        a, b = _turned(x[0], self.transA), _turned(x[1], self.transB)
        if a.shape[-1] != b.shape[-2]:
            raise ValueError(f"expected matrices whose inner sizes agree, got {a.shape} times {b.shape}")
        return a, b

    def _forward(self, x: list[Array]) -> Array:
        a, b = self._factors(x)
        self._saved = self.transA, self.transB
        return matmul(a, b)

    def _describe(self, x: Activity) -> Value:
        return op.MatMul()(*self._factors(as_values(x, 2)))

    def _backward(self, x: list[Array], dy: Array) -> list[Array]:
        (a, b), (turn_a, turn_b) = x, self._saved
        da, db = empty(a.shape, a.dtype), empty(b.shape, b.dtype)
        matmul(dy, _turned(b, not turn_b), _turned(da, turn_a))
        matmul(_turned(a, not turn_a), dy, _turned(db, turn_b))
        return [da, db]


class MV(Layer):
    """The product of a table of a matrix ``([N,] I, J)``, transposed first with `trans`, and a vector ``([N,] J)``."""

    _donates = OUTPUT

    def __init__(self, trans: bool = False) -> None:
        self.trans = flag("trans", trans)

    def _accept(self, input: Activity) -> list[Array]:
        return as_pair(input)

    def _check_shapes(self, matrix: Array | Value, vector: Array | Value) -> None:
        if matrix.ndim not in (2, 3) or vector.shape != (*matrix.shape[:-2], matrix.shape[-2 if self.trans else -1]):
            form = "([N,] J, I)" if self.trans else "([N,] I, J)"
            raise ValueError(f"expected shapes {form} and ([N,] J), got {matrix.shape} and {vector.shape}")

    def _forward(self, x: list[Array]) -> Array:
        matrix, vector = x
        self._check_shapes(matrix, vector)
        self._saved = self.trans
        y = matrix_vector(_turned(matrix if matrix.ndim == 3 else matrix[None], self.trans), rows(vector))
        return y if matrix.ndim == 3 else y[0]

    def _describe(self, x: Activity) -> Value:
        matrix, vector = as_values(x, 2)
        self._check_shapes(matrix, vector)
        return (vector.unsqueeze(-2) @ _turned(matrix, not self.trans)).squeeze(-2)

    def _backward(self, x: list[Array], dy: Array) -> list[Array]:
        (matrix, vector), dy, turned = x, rows(dy), self._saved
        d_vector = matrix_vector(_turned(matrix if matrix.ndim == 3 else matrix[None], not turned), dy)
        d_matrix = outer_products(rows(vector), dy) if turned else outer_products(dy, rows(vector))
        return [d_matrix.reshape(matrix.shape), d_vector.reshape(vector.shape)]


class DotProduct(Layer):
    """The dot products of the rows of a table of two arrays, from ``([N,] D)`` to ``(N,)``; N is 1 for vectors."""

    _donates = OUTPUT

    def _accept(self, input: Activity) -> list[Array]:
        return as_vector_pair(input)

    def _forward(self, x: list[Array]) -> Array:
        return row_dots(rows(x[0]), rows(x[1]))[:, 0]

    def _describe(self, x: Activity) -> Value:
        a, b = as_vector_values(x)
        return (a * b).sum(1)

    def _backward(self, x: list[Array], dy: Array) -> list[Array]:
        return [outer_products(dy[:, None], rows(other)).reshape(other.shape) for other in x[::-1]]


class CrossProduct(Layer):
    """The dot products of all pairs in a table of k arrays ``([N,] D)``, in the order (1, 2), (1, 3), ..., (2, 3), ...

    The output is ``(N, k (k - 1) / 2)``; N is 1 for vectors. If positive, `numTensor` and `embeddingSize` are the k and
    the D that the input must have.
    """

    _donates = OUTPUT

    def __init__(self, numTensor: int = 0, embeddingSize: int = 0) -> None:
        self.numTensor, self.embeddingSize = whole("numTensor", numTensor), whole("embeddingSize", embeddingSize)

    def _accept(self, input: Activity) -> list[Array]:
        return as_table(input)

    def _check_shapes(self, x: list[Any]) -> None:
        shape = x[0].shape
        if len(x) < 2 or 0 < self.numTensor != len(x):
            raise ValueError(f"expected a table of {max(self.numTensor, 0) or 'at least 2'} arrays, got {len(x)}")
        if len(shape) not in (1, 2) or any(item.shape != shape for item in x) or 0 < self.embeddingSize != shape[-1]:
            form = f"([N,] {max(self.embeddingSize, 0) or 'D'})"
            raise ValueError(f"expected arrays of one shape {form}, got {[item.shape for item in x]}")

    def _forward(self, x: list[Array]) -> Array:
        self._check_shapes(x)
        stacked = empty((len(rows(x[0])), len(x), x[0].shape[-1]), x[0].dtype)
        for i, item in enumerate(x):
            copy(item, stacked[:, i])
        first, second = np.triu_indices(len(x), 1)
        self._saved = stacked, first, second
        return matmul(stacked, _turned(stacked))[:, first, second]

    def _describe(self, x: Activity) -> Value:
        self._check_shapes(items := as_values(x))
        stacked = stack([item.unsqueeze(0) if item.ndim == 1 else item for item in items], 1)
        first, second = np.triu_indices(len(items), 1)
        products = (stacked @ _turned(stacked)).reshape(stacked.shape[0], len(items) ** 2)
        return products.take((first * len(items) + second).astype(np.int64), 1)

    def _backward(self, x: list[Array], dy: Array) -> list[Array]:
        stacked, first, second = self._saved
        pairs = zeros((len(dy), len(x), len(x)), dy.dtype)
        pairs[:, first, second] = pairs[:, second, first] = dy
        gradients = matmul(pairs, stacked)
        return [gradients[:, i].reshape(item.shape) for i, item in enumerate(x)]


class Bilinear(Layer):
    r""":math:`y_k = x_1^T W_k x_2 + b_k`, from a table of ``(..., inputDimension1)`` and ``(..., inputDimension2)``.

    `weight` is ``(outputDimension, inputDimension1, inputDimension2)`` and `bias` is ``(outputDimension,)``. Both start
    uniform within :math:`\pm 1 / \sqrt{\text{inputDimension1}}`.
    """

    _donates = OUTPUT

    def __init__(self, inputDimension1: int, inputDimension2: int, outputDimension: int, bias: bool = True) -> None:
        inputs = whole("inputDimension1", inputDimension1, 1), whole("inputDimension2", inputDimension2, 1)
        self._add_parameter("weight", (whole("outputDimension", outputDimension, 1), *inputs))
        if flag("bias", bias):
            self._add_parameter("bias", self.weight.shape[:1])
        self.reset()

    def reset(self, stdv: builtins.float | None = None) -> Self:
        self._draw_uniform(self.weight.shape[1], stdv)
        return self

    def _accept(self, input: Activity) -> list[Array]:
        return as_pair(input, self._dtype)

    def _pieces(self, samples: int) -> Iterator[slice]:
        """Slices of the batch. The layer is a Linear on outer products, which are too large to make all at once."""
        step = max(_FEWEST_SAMPLES, _PIECE_ELEMENTS // self.weight[0].size)
        return (slice(start, start + step) for start in range(0, samples, step))

    def _batch_shape(self, x: list[Any]) -> Shape:
        _, first, second = self.weight.shape
        batch = x[0].shape[:-1]
        if x[0].shape != (*batch, first) or x[1].shape != (*batch, second):
            raise ValueError(f"expected shapes (..., {first}) and (..., {second}), got {x[0].shape} and {x[1].shape}")
        return batch

    def _forward(self, x: list[Array]) -> Array:
        batch, (outputs, first, second) = self._batch_shape(x), self.weight.shape
        a, b, weight = rows(x[0]), rows(x[1]), contiguous(self.weight).reshape(outputs, -1)
        y = empty((len(a), outputs), a.dtype)
        for piece in self._pieces(len(a)):
            matmul(outer_products(a[piece], b[piece]).reshape(-1, first * second), weight.T, y[piece], bias=self.bias)
        return y.reshape(*batch, outputs)

    def _describe(self, x: Activity) -> Value:
        a, b = as_values(x, 2, self._dtype)
        batch, (outputs, first, second) = self._batch_shape([a, b]), self.weight.shape
        forms = op.Gemm()(b, self.weight.reshape(-1, second), None).reshape(*batch, outputs, first)
        y = (forms * a.unsqueeze(-2)).sum(-1)
        return y if self.bias is None else y + self.bias

    def _backward(self, x: list[Array], dy: Array) -> list[Array]:
        a, b, dy, weight = rows(x[0]), rows(x[1]), rows(dy), contiguous(self.weight)
        da, db = empty(a.shape, a.dtype), empty(b.shape, b.dtype)
        for piece in self._pieces(len(a)):
            forms = matmul(dy[piece], weight.reshape(len(weight), -1)).reshape(-1, *weight.shape[1:])
            copy(matrix_vector(forms, b[piece]), da[piece])
            copy(matrix_vector(_turned(forms), a[piece]), db[piece])
        return [da.reshape(x[0].shape), db.reshape(x[1].shape)]

    def _accumulate(self, x: list[Array], dy: Array, scale: builtins.float) -> None:
        a, b, dy, gradient = rows(x[0]), rows(x[1]), rows(dy), contiguous(self.gradWeight)
        flat = gradient.reshape(len(gradient), -1)
        for piece in self._pieces(len(a)):
            matmul(
                dy[piece].T, outer_products(a[piece], b[piece]).reshape(-1, flat.shape[1]), flat, scale=scale, add=True
            )
        if gradient is not self.gradWeight:
            copy(gradient, self.gradWeight)
        if self.bias is not None:
            accumulate_rows(self.gradBias, dy, scale)
