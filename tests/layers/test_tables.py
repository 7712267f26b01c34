"""The corners of arithmetic on tables, and of joining and selecting."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from probes import passes

from pylayers import nn


def test_product_gradients_are_exact_at_zeros(dtype):
    _, gradients = passes(nn.CMulTable(), [np.array([0, 2], dtype), np.array([3, 0], dtype)])
    assert_array_equal(gradients, [[3, 0], [0, 2]])


@pytest.mark.parametrize("length", [1, 2, 3, 4, 5, 40])
def test_product_of_any_length(length, dtype, rng):
    table = list(rng.choice([-1, 1, 0.5, 2, 1, 1, 1, 0], (length, 5000), p=[0.14] * 7 + [0.02]).astype(dtype))
    dy = rng.integers(-3, 4, 5000).astype(dtype)
    y, gradients = passes(nn.CMulTable(), tuple(table), dy)
    assert_array_equal(y, np.prod(table, 0))
    assert_array_equal(gradients, [np.prod([dy, *table[:i], *table[i + 1 :]], 0) for i in range(length)])
    assert not any(np.shares_memory(result, given) for result in (y, *gradients) for given in (dy, *table))


def test_scalars_in_a_product():
    x = np.array([1, 2, 3], np.float32)
    y, gradients = passes(nn.CMulTable(), [2, x, np.array(0.0), 0.5])
    assert y.dtype == np.float32 and not y.any()
    assert [gradient.tolist() for gradient in gradients] == [0, [0, 0, 0], 6, 0]
    y, gradients = passes(nn.CMulTable(), [2.0, 3.0])
    assert (y.shape, y, gradients) == ((), 6, [3, 2])


def test_a_shorter_table_after_a_longer_one():
    product, x = nn.CMulTable(), np.full(2, 3.0)
    passes(product, [x, x])
    assert_array_equal(passes(product, [x])[1], [[1, 1]])


def test_joining_keeps_channels_last():
    x = np.moveaxis(np.ones((2, 4, 5, 3)), -1, 1)
    for y in nn.JoinTable(2).forward([x[:, :1], x]), nn.DepthConcat(2).add(nn.Narrow(3, 1, 2)).add(nn.Abs()).forward(x):
        assert np.moveaxis(y, 1, -1).flags.c_contiguous
    assert nn.Contiguous().forward(x).flags.c_contiguous


def test_a_dict_is_a_table_with_keys():
    x = {"a": np.array([1.0, 2]), "more": [{"b": np.array([3.0, 4])}, {"b": np.ones(1)}], 1: np.ones(3)}
    deep = nn.Sequential(nn.SelectTable("more"), nn.SelectTable(1), nn.SelectTable("b"))
    model = nn.Sequential(nn.Identity(), nn.ConcatTable(nn.SelectTable("a"), deep, nn.SelectTable("a")), nn.CMulTable())
    assert model.forward(x).tolist() == [3, 16] and nn.SelectTable(1).forward(x) is x[1]
    dx = model.backward(x, np.ones(2))
    assert list(dx) == list(x) and dx["a"].tolist() == [6, 16] and dx[1].tolist() == [0, 0, 0]
    assert [item["b"].tolist() for item in dx["more"]] == [[1, 4], [0]]
    for bad, message in [({"b": x[1]}, r"key 'a', got the keys \['b'\]"), ([x[1]], "key 'a', got list")]:
        with pytest.raises(ValueError, match=message):
            model[1][0].forward(bad)
    with pytest.raises(ValueError, match="gradOutput with the keys"):
        model[0].backward(x, {"a": x["a"]})
