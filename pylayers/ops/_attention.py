"""Scaled dot-product attention on arrays of (batch, heads, steps, depth), with any strides."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from .._kernels.arrays import as_real, empty
from .._runtime.dispatch import kernels
from .._runtime.random import new_key
from .._types import Array, Shape
from ._compute import contiguous, fill, reshaped, sum_axis, sum_to, zeros
from ._sizes import Dimensions, same

_FEW_KEYS = 256  # up to this many, storing the weights for the backward pass is worth their memory
_BIAS_COPIES = 4  # partial sums of the gradient of a bias that the batch shares, so that threads can divide the work
_SINUSOID_TABLES = 8  # that are kept. Their lengths are powers of two, so this many serve sentences of all lengths.


class Operands(NamedTuple):
    """What both passes need. From `bias` on, the fields are the kernel's last arguments."""

    q: Array
    k: Array
    v: Array
    bias: Array | None  # booleans or floats that broadcast to the scores' shape
    scale: float
    diagonal: int | None
    keep_chance: float
    random_key: int
    weights: Array | None  # room in which the forward pass stores them


def split_heads(x: Array, heads: int) -> Array:
    """(batch, steps, heads * depth) as (batch, heads, steps, depth)."""
    return reshaped(x, (*x.shape[:2], heads, x.shape[2] // heads)).swapaxes(1, 2)


def join_heads(x: Array) -> Array:
    """The inverse of `split_heads`. For any result of this module, it is a view."""
    batch, heads, steps, depth = x.shape
    return reshaped(x.swapaxes(1, 2), (batch, steps, heads * depth))


def check_operands(q: Any, k: Any, v: Any, mask: Any) -> None:
    """For arrays, or for values of a graph."""
    shapes = q.shape, k.shape, v.shape
    if any(len(shape) != 4 for shape in shapes):
        raise ValueError(f"expected queries, keys and values of shape (N, heads, steps, depth), got {shapes}")
    if k.shape[:3] != v.shape[:3] or (q.shape[0], q.shape[3]) != (k.shape[0], k.shape[3]) or q.shape[3] < 1:
        raise ValueError(f"expected shapes (N, H, Tq, D), (N, G, Tk, D) and (N, G, Tk, E) with D above 0, got {shapes}")
    if k.shape[1] < 1 or q.shape[1] % k.shape[1]:
        raise ValueError(f"expected the keys' heads to divide the queries', got {k.shape[1]} and {q.shape[1]}")
    if mask is not None:
        check_mask(mask.shape, (*q.shape[:3], k.shape[2]))


def check_mask(shape: Dimensions, scores: Dimensions) -> None:
    sizes = zip(shape[::-1], scores[::-1], strict=False)
    # A symbolic size is compared with its partner first, so that a graph made for a batch of 1 holds for any batch.
    if len(shape) > 4 or not all(same(size, 1) or size == wanted or size == 1 for size, wanted in sizes):
        raise ValueError(f"expected a bias or mask that broadcasts to {scores}, got {shape}")


def default_scale(depth: int) -> float:
    return 1 / math.sqrt(depth)


def operands_of(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    scale: float | None = None,
    diagonal: int | None = None,
    keep_chance: float = 1,
    training: bool = False,
) -> Operands:
    """The arguments are as in the `Attention` operator. `training` says that a backward pass is likely to follow."""
    q, k, v = _adjoining_features(q), _adjoining_features(k), _adjoining_features(v)
    scores, weights = (*q.shape[:3], k.shape[2]), None
    if training and scores[3] <= _FEW_KEYS:
        weights = empty((math.prod(scores[:3]), kernels[q.itemsize].attention.row_length(scores[3])), q.dtype)
    bias = mask if mask is None or mask.dtype == bool else as_real(mask, q.dtype)
    scale = default_scale(q.shape[3]) if scale is None else scale
    return Operands(q, k, v, bias, scale, diagonal, keep_chance, new_key() if keep_chance < 1 else 0, weights)


def attend(operands: Operands) -> Array:
    """``dropout(softmax(scale * q k' + bias)) v``"""
    q, k, v = operands[:3]
    y = _empty_heads(q, q.shape[2], v.shape[3])
    if not y.size or not k.size:
        return fill(y, 0)
    kernels[q.itemsize].attention.forward(q, k, v, y, *operands[3:])
    return y


def attention_gradients(
    operands: Operands, dy: Array, bias_shape: Shape | None = None
) -> tuple[Array, Array, Array, Array | None]:
    """The gradients of q, k and v and, given its shape before broadcasting, of the bias."""
    q, k, v = operands[:3]
    dq, dk, dv = (_empty_heads(q, x.shape[2], x.shape[3]) for x in (q, k, v))
    dbias = None
    if bias_shape is not None:
        dbias = zeros(_partial_sums_shape(bias_shape, (*q.shape[:3], k.shape[2])), q.dtype)
    if dy.size and k.size:
        kernels[q.itemsize].attention.backward(q, k, v, _adjoining_features(dy), dq, dk, dv, dbias, *operands[3:])
    else:
        dq, dk, dv = fill(dq, 0), fill(dk, 0), fill(dv, 0)
    if dbias is not None and bias_shape is not None:
        dbias = sum_to(dbias, bias_shape)
    return dq, _sum_groups(dk, k.shape[1]), _sum_groups(dv, v.shape[1]), dbias


def sinusoid_periods(size: int, base: float) -> Array:
    """For each feature, the steps in which its angle grows by 1."""
    return base ** (np.arange(size) // 2 * 2 / size)


def sinusoids(steps: int, size: int, base: float, dtype: np.dtype[Any]) -> Array:
    """A view of a shared table, not to be written: sines in the even features, and cosines in the odd ones."""
    return _sinusoid_table(1 << max(steps - 1, 0).bit_length(), size, base, dtype)[:steps]


@functools.lru_cache(maxsize=_SINUSOID_TABLES)
def _sinusoid_table(steps: int, size: int, base: float, dtype: np.dtype[Any]) -> Array:
    angles = np.arange(steps)[:, None] / sinusoid_periods(size, base)
    table = np.where(np.arange(size) % 2, np.cos(angles), np.sin(angles)).astype(dtype)
    table.flags.writeable = False
    return table


def _adjoining_features(x: Array) -> Array:
    return x if x.strides[3] == x.itemsize else contiguous(x)


def _empty_heads(q: Array, steps: int, depth: int) -> Array:
    """With the batch and heads of `q`, and each step's heads side by side in memory."""
    return empty((len(q), steps, q.shape[1], depth), q.dtype).swapaxes(1, 2)


def _sum_groups(gradient: Array, key_heads: int) -> Array:
    batch, heads, steps, depth = gradient.shape
    if heads == key_heads:
        return gradient
    groups = gradient.swapaxes(1, 2).reshape(batch, steps, key_heads, heads // key_heads, depth)
    return sum_axis(groups, 3, keep=False).swapaxes(1, 2)


def _partial_sums_shape(bias: Shape, scores: Shape) -> Shape:
    """One sum for each sample and head, unless that would multiply the memory of a bias that covers the queries."""
    samples, heads, queries, _ = (1,) * (4 - len(bias)) + bias
    if queries == 1:
        return *scores[:2], 1, scores[3]
    samples = min(scores[0], _BIAS_COPIES) if samples == 1 else samples
    return samples, scores[1] if samples < _BIAS_COPIES else heads, queries, scores[3]
