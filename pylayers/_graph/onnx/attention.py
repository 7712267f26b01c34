"""Attention, and the rotation that tells it positions."""

from __future__ import annotations

import math
import operator
from functools import reduce

from ...ops import _operators as op
from ..value import Value, concat, stack
from .constants import positions
from .table import Context, defines, fitting, one_of, with_rank


def _split_heads(x: Value, heads: int | None) -> Value:
    """To (batch, heads, steps, depth), if it is (batch, steps, features)."""
    if with_rank("each input", x, 3, 4).ndim == 4:
        return x
    if heads is None or heads < 1:
        raise ValueError(f"expected a number of heads for an input of shape {x.shape}, got {heads}")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).transpose(0, 2, 1, 3)


def _like(x: Value, y: Value) -> Value:
    """The heads of `y` joined again, if those of `x` came joined."""
    return y if x.ndim == 4 else y.transpose(0, 2, 1, 3).reshape(*x.shape[:2], y.shape[1] * y.shape[3])


def _masked(mask: Value | None, conditions: list[Value]) -> Value | None:
    if not conditions:
        return mask
    allowed = reduce(operator.and_, conditions)
    return allowed if mask is None else allowed & mask if mask.dtype == op.BOOL else allowed.where(mask, -math.inf)


def _spelt_out(q: Value, k: Value, v: Value, mask: Value | None, scale: float | None, softcap: float) -> list[Value]:
    """The result, and then the scores as they are after the product, the cap, the mask and the softmax."""
    (samples, heads, queries, depth), (groups, keys) = q.shape, k.shape[1:3]
    grouped = samples, groups, heads // groups * queries
    raw = (q.reshape(*grouped, depth) @ k.swapaxes(2, 3)).reshape(samples, heads, queries, keys)
    raw = raw * (1 / math.sqrt(depth) if scale is None else scale)
    capped = (raw / softcap).apply("tanh") * softcap if softcap > 0 else raw
    masked = capped if mask is None else mask.where(capped, -math.inf) if mask.dtype == op.BOOL else capped + mask
    is_blind = masked.reduce("max", 3, keepdims=True).equal(-math.inf)
    weights = is_blind.where(0, is_blind.where(0, masked).softmax())
    return [(weights.reshape(*grouped, keys) @ v).reshape(*q.shape[:3], v.shape[3]), raw, capped, masked, weights]


@defines("Attention")
def _attention(
    context: Context,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0,
    softmax_precision: int = 0,
) -> list[Value]:
    q, k, v = map(_split_heads, (query, key, value), (q_num_heads, kv_num_heads, kv_num_heads))
    offset = 0  # of the first query among the keys
    if past_key is not None and past_value is not None and lengths is None:
        offset = with_rank("past_key", past_key, 4).shape[2]
        k, v = concat([past_key, k], 2), concat([past_value, v], 2)
    elif past_key is not None or past_value is not None:
        raise ValueError("expected past_key and past_value together, and without nonpad_kv_seqlen")
    queries, keys, is_fused = q.shape[2], k.shape[2], context.output_count < 4 and not softcap > 0
    if mask is not None:
        mask = with_rank("the mask", mask if mask.dtype == op.BOOL else mask.astype(q.dtype), 1, 4)
        if (missing := keys - mask.shape[-1]) > 0:
            unpadded = [0] * mask.ndim
            mask = mask.pad(unpadded, [*unpadded[1:], missing], value=False if mask.dtype == op.BOOL else -math.inf)
    conditions, diagonal = [], offset if is_causal and is_fused and lengths is None else None
    if lengths is not None:
        ends = lengths.reshape(q.shape[0], 1, 1, 1)
        conditions, offset = [positions(q.graph, keys) < ends], ends - queries
    ahead = positions(q.graph, keys) - positions(q.graph, queries, 1) - offset
    conditions += [ahead <= 0] if is_causal and diagonal is None else []
    conditions += [ahead >= -left_window_size] if left_window_size >= 0 else []
    conditions += [ahead <= right_window_size] if right_window_size >= 0 else []
    attention, mask = op.Attention(scale, diagonal), _masked(mask, conditions)
    if is_fused:
        return [_like(query, attention(q, k, v, mask)), k, v]
    attention.infer(q, k, v, mask)
    y, *scores = _spelt_out(q, k, v, mask, scale, softcap)
    return [_like(query, y), k, v, scores[one_of("qk_matmul_output_mode", qk_matmul_output_mode, range(4))]]


@defines("RotaryEmbedding")
def _rotary_embedding(
    context: Context,
    x: Value,
    cosines: Value,
    sines: Value,
    places: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads = _split_heads(x, num_heads)
    width = rotary_embedding_dim or heads.shape[3]
    pairs = heads.narrow(3, 0, width)
    a, b = (pairs.narrow(3, first, width // 2, 2) for first in (0, 1)) if interleaved else pairs.split(3, 2)
    tables = (table if places is None else table.take(places) for table in (cosines, sines))
    cosines, sines = (fitting("each cache", with_rank("each cache", t, 3).unsqueeze(1), a.shape) for t in tables)
    turned = [a * cosines - b * sines, a * sines + b * cosines]
    parts = [stack(turned, 4).reshape(pairs.shape)] if interleaved else turned
    return _like(x, concat(parts + ([heads[..., width:]] if width < heads.shape[3] else []), 3))
