"""Scaled dot-product attention on arrays of (batch, heads, steps, depth), with any strides."""

import math
from typing import NamedTuple

import numpy as np

from .._kernels.arrays import empty
from .._runtime.dispatch import kernels
from .._runtime.random import new_key
from .._types import Array, Shape
from ._compute import contiguous, fill, reshaped, sum_axis, sum_to, zeros

_FEW_KEYS = 256  # up to this many, storing the weights for the backward pass is worth their memory
_BIAS_COPIES = 4  # partial sums of the gradient of a bias that the batch shares, so that threads can divide the work


class Attended(NamedTuple):
    """What the backward pass needs of a forward pass. From `bias` on, the fields are the kernel's last arguments."""

    q: Array
    k: Array
    v: Array
    bias: Array | None  # broadcast to the scores' shape
    scale: float
    diagonal: int | None
    keep_chance: float
    random_key: int
    weights: Array | None


def split_heads(x: Array, heads: int) -> Array:
    """(batch, steps, heads * depth) as (batch, heads, steps, depth)."""
    return reshaped(x, (*x.shape[:2], heads, x.shape[2] // heads)).swapaxes(1, 2)


def join_heads(x: Array) -> Array:
    """The inverse of `split_heads`. For any result of this module, it is a view."""
    batch, heads, steps, depth = x.shape
    return reshaped(x.swapaxes(1, 2), (batch, steps, heads * depth))


def attend(
    q: Array,
    k: Array,
    v: Array,
    bias: Array | None = None,
    *,
    scale: float | None = None,
    diagonal: int | None = None,
    keep_chance: float = 1,
    training: bool = False,
) -> tuple[Array, Attended]:
    """``dropout(softmax(scale * q k' + bias)) v``, and what `attention_gradients` needs.

    `k` and `v` may have fewer heads than `q`, each serving a group of consecutive ones. `bias` broadcasts to
    (batch, heads, queries, keys). `scale` defaults to ``1 / sqrt(depth)``. With a `diagonal`, query i sees key j only
    where ``j <= i + diagonal``. `training` says that a backward pass is likely to follow.
    """
    q, k, v = _adjoining_features(q), _adjoining_features(k), _adjoining_features(v)
    kernel, scores = kernels[q.itemsize].attention, (*q.shape[:3], k.shape[2])
    weights = None
    if training and keep_chance == 1 and scores[3] <= _FEW_KEYS:
        weights = empty((math.prod(scores[:3]), kernel.row_length(scores[3])), q.dtype)
    bias = None if bias is None else np.broadcast_to(bias, scores)
    scale = 1 / math.sqrt(q.shape[3]) if scale is None else scale
    attended = Attended(q, k, v, bias, scale, diagonal, keep_chance, new_key() if keep_chance < 1 else 0, weights)
    y = _empty_heads(q, q.shape[2], v.shape[3])
    if y.size and scores[3]:
        kernel.forward(q, k, v, y, *attended[3:])
    else:
        fill(y, 0)
    return y, attended


def attention_gradients(
    attended: Attended, dy: Array, bias_shape: Shape | None = None
) -> tuple[Array, Array, Array, Array | None]:
    """The gradients of q, k and v and, given its shape before broadcasting, of the bias."""
    q, k, v = attended[:3]
    dq, dk, dv = (_empty_heads(q, x.shape[2], x.shape[3]) for x in (q, k, v))
    dbias = None
    if bias_shape is not None:
        dbias = zeros(_partial_sums_shape(bias_shape, (*q.shape[:3], k.shape[2])), q.dtype)
    if dy.size and k.size:
        kernels[q.itemsize].attention.backward(q, k, v, _adjoining_features(dy), dq, dk, dv, dbias, *attended[3:])
    else:
        dq, dk, dv = fill(dq, 0), fill(dk, 0), fill(dv, 0)
    if dbias is not None and bias_shape is not None:
        dbias = sum_to(dbias, bias_shape)
    return dq, _sum_groups(dk, k.shape[1]), _sum_groups(dv, v.shape[1]), dbias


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
