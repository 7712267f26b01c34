"""The forms of attention and of the matrix product that inference uses, against NumPy."""

import numpy as np
import pytest
from support import assert_close

import pylayers
from pylayers._runtime.dispatch import kernels
from pylayers.ops._attention import attend, attention_gradients, operands_of


def plain_attention(q, k, v, bias, scale, diagonal):
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = scale * q @ k.swapaxes(2, 3) + bias
    if diagonal is not None:
        scores = np.where(np.tri(*scores.shape[2:], diagonal, dtype=bool), scores, -np.inf)
    weights = np.exp(scores - np.nan_to_num(scores.max(3, keepdims=True)))
    return weights / np.maximum(weights.sum(3, keepdims=True), 1) @ v


@pytest.mark.parametrize("seed", range(24))
def test_attention_on_views_with_grouped_keys(seed):
    rng = np.random.default_rng(seed)
    batch, key_heads, group = rng.integers(1, 4, 3).tolist()
    queries, keys, depth, value_depth = rng.integers(1, [90, 90, 40, 40]).tolist()
    q = rng.standard_normal((batch, queries, key_heads * group, depth + 3))[..., 3:].swapaxes(1, 2)
    k, v = np.split(rng.standard_normal((batch, key_heads, keys, depth + value_depth)), [depth], 3)
    bias = rng.standard_normal([n if rng.random() < 0.6 else 1 for n in (*q.shape[:3], keys)])
    diagonal = int(rng.integers(-queries, keys + 2)) if seed % 3 else None
    operands = operands_of(q, k, v, bias, scale=0.3, diagonal=diagonal, training=seed % 2)
    y = attend(operands)
    assert_close(y, plain_attention(q, k, v, bias, 0.3, diagonal), 1e-12)
    dy = rng.standard_normal(y.shape)
    for position, gradient in enumerate(attention_gradients(operands, dy, bias.shape)):
        step, ends = rng.standard_normal(gradient.shape), []
        for distance in 1e-5, -1e-5:
            moved = [x + distance * step if i == position else x for i, x in enumerate((q, k, v, bias))]
            ends.append(np.vdot(dy, plain_attention(*moved, 0.3, diagonal)))
        assert np.vdot(gradient, step) == pytest.approx((ends[0] - ends[1]) / 2e-5, rel=1e-5, abs=1e-6)


def test_a_bias_of_the_lowest_float_weighs_all_keys_equally(dtype, rng):
    q, k, v = rng.standard_normal((3, 1, 2, 11, 8)).astype(dtype)
    y = attend(operands_of(q, k, v, np.full(11, np.finfo(dtype).min, dtype)))
    assert_close(y, np.broadcast_to(v.mean(2, keepdims=True), y.shape), 1e-6)


@pytest.mark.parametrize("rows", [0, 1, 2, 3, 5, 11, 130])
@pytest.mark.parametrize(("depth", "columns"), [(1, 1), (7, 64), (500, 300), (33, 143), (900, 0), (0, 70)])
def test_packed_matrix(rows, depth, columns, dtype, rng):
    a = rng.standard_normal((rows, depth)).astype(dtype)
    b = rng.standard_normal((depth, columns)).astype(dtype, order="F" if rows % 2 else "C")
    packed, unpacked = kernels[a.itemsize].matrix.PackedMatrix(b), np.empty_like(b)
    packed.unpack(unpacked)
    assert np.array_equal(unpacked, b)
    products = np.full((2, rows, columns), np.nan, dtype)
    for threads, c in zip((1, 3), products, strict=True):
        pylayers.set_num_threads(threads)
        packed.multiply(a, c)
    assert np.array_equal(*products)
    np.testing.assert_allclose(products[0], a.astype(float) @ b, atol=2e-4)
