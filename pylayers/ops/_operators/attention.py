"""Scaled dot-product attention, and the sinusoids that tell it positions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..._types import Array
from .._attention import attend, attention_gradients, check_operands, operands_of, sinusoids
from .._sizes import Dimension
from .operator import BOOL, Gradients, Movement, Operator, Type, float_type


class Attention(Operator):
    """``softmax(scale * q k' + mask) v``, for inputs of (batch, heads, steps, depth).

    The keys and values may have fewer heads than the queries; each then serves a group of consecutive ones. The mask
    is None, or broadcasts to (batch, heads, queries, keys). One of floats is added, and one of booleans is true where
    a query may see a key. With a `diagonal`, query i sees key j only where ``j <= i + diagonal``: 0 is ONNX's
    `is_causal`, and ``keys - queries`` lines up the last query with the last key.

    A query that sees no key, or only scores of minus infinity, gives zeros. Under a mask of nothing but the lowest
    float it gives the mean of the values, as a plain softmax does.
    """

    scale: float | None = None  # by default 1 / sqrt(depth)
    diagonal: Dimension | None = None

    def infer(self, q: Any, k: Any, v: Any, mask: Any) -> Type:
        check_operands(q, k, v, mask)
        dtype = float_type(q, k, v, None if mask is None or mask.dtype == BOOL else mask)
        return Type((*q.shape[:3], v.shape[3]), dtype)

    def compute(self, q: Array, k: Array, v: Array, mask: Array | None) -> Array:
        return attend(operands_of(q, k, v, mask, self.scale, self.diagonal))

    def gradient(self, dy: Array, y: Array, q: Array, k: Array, v: Array, mask: Array | None) -> Gradients:
        bias_shape = None if mask is None or mask.dtype == BOOL else mask.shape
        return attention_gradients(operands_of(q, k, v, mask, self.scale, self.diagonal), dy, bias_shape)

    def flops(self, y: Any, q: Any, k: Any, v: Any, mask: Any) -> Dimension:
        """The two products in full, as is usual, though the kernel skips what a `diagonal` hides."""
        return 2 * math.prod(q.shape[:3]) * k.shape[2] * (q.shape[3] + v.shape[3])


class Sinusoids(Movement):
    """The table of (steps, size) that `nn.PositionalEncoding` adds. It has no inputs."""

    steps: Dimension
    size: int
    base: float
    dtype: np.dtype[Any]

    def infer(self) -> Type:
        return Type((self.steps, self.size), self.dtype)

    def compute(self) -> Array:
        return sinusoids(self.steps, self.size, self.base, self.dtype)
