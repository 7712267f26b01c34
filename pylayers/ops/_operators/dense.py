"""Matrix products."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..._types import Array
from .._compute import matmul, reshaped, rows, sum_axis, sum_to
from .._quantized import dequantize
from .._sizes import Dimension, broadcast
from .operator import Gradients, Movement, Operator, Type, check_shape, float_type


class Dequantize(Movement):
    """``codes * scale``: a weight from `Module.quantize`. A product with it may round its other factor to 7 bits."""

    def infer(self, codes: Any, scale: Any) -> Type:
        return Type(codes.shape, float_type(scale))

    def compute(self, codes: Array, scale: Array) -> Array:
        return dequantize(codes, scale)

    def may_fold(self, *inputs: Any) -> bool:
        return False


class Gemm(Operator):
    """``x @ weight.T + bias``, for an `x` with any leading axes. The bias is a vector, or None."""

    def infer(self, x: Any, weight: Any, bias: Any) -> Type:
        if len(weight.shape) != 2 or not x.shape or x.shape[-1] != weight.shape[1]:
            raise ValueError(f"cannot multiply an input of shape {x.shape} by a weight of shape {weight.shape}")
        check_shape("a bias", bias, weight.shape[:1])
        return Type((*x.shape[:-1], weight.shape[0]), float_type(x, weight, bias))

    def compute(self, x: Array, weight: Array, bias: Array | None) -> Array:
        bias = None if bias is None else np.ascontiguousarray(bias)
        return matmul(rows(x), weight.T, bias=bias).reshape(*x.shape[:-1], len(weight))

    def gradient(self, dy: Array, y: Array, x: Array, weight: Array, bias: Array | None) -> Gradients:
        dy = rows(dy)
        dbias = None if bias is None else sum_axis(dy, 0, keep=False)
        return [matmul(dy, weight).reshape(x.shape), matmul(dy.T, rows(x)), dbias]

    def flops(self, y: Any, x: Any, weight: Any, bias: Any) -> Dimension:
        return 2 * math.prod(y.shape) * x.shape[-1]


class MatMul(Operator):
    """``a @ b``, for inputs of at least two axes. The leading ones broadcast."""

    def infer(self, a: Any, b: Any) -> Type:
        if min(len(a.shape), len(b.shape)) < 2 or a.shape[-1] != b.shape[-2]:
            raise ValueError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
        return Type((*broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), float_type(a, b))

    def compute(self, a: Array, b: Array) -> Array:
        *batch, height, width = shape = self.infer(a, b).shape
        if b.ndim == 2:
            return matmul(rows(a), b).reshape(shape)
        a, b = (
            reshaped(np.broadcast_to(x, (*batch, *x.shape[-2:])), (math.prod(batch), *x.shape[-2:])) for x in (a, b)
        )
        return matmul(a, b).reshape(*batch, height, width)

    def gradient(self, dy: Array, y: Array, a: Array, b: Array) -> Gradients:
        da = sum_to(self.compute(dy, b.swapaxes(-1, -2)), a.shape)
        if b.ndim == 2:
            return [da, matmul(rows(a).T, rows(dy))]
        return [da, sum_to(self.compute(a.swapaxes(-1, -2), dy), b.shape)]

    def flops(self, y: Any, a: Any, b: Any) -> Dimension:
        return 2 * math.prod(y.shape) * a.shape[-1]
