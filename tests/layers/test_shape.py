"""Reshaping, indexing and casting, beyond what the table of layers covers."""

import numpy as np
import pytest
from probes import backward_of_ones, random_shapes, scrambled

from pylayers import nn


def test_index_in_any_memory_order(rng):
    for shape, axis in random_shapes(rng, 100):
        x, indices = scrambled(rng, shape), rng.integers(0, shape[axis], rng.choice([0, 1, 7]))
        layer = nn.Index(axis=axis, zeroBased=True)
        np.testing.assert_array_equal(layer.forward([x, indices]), x.take(indices, axis))
        dy, want = scrambled(rng, layer.output.shape), np.zeros(shape)
        np.add.at(want, (slice(None),) * axis + (indices,), dy)
        np.testing.assert_array_equal(layer.backward([x, indices], dy)[0], want)


@pytest.mark.parametrize(
    ("layer", "shape", "result"),
    [
        (nn.Squeeze(), (1, 1), (1,)),
        (nn.Squeeze(axis=-1), (1, 3, 1), (1, 3)),
        (nn.Unsqueeze(-1), (2, 3), (2, 3, 1)),
        (nn.Unsqueeze(axis=0, nInputDims=1), (2, 3), (1, 2, 3)),
        (nn.Mean(2), (1, 3), (1,)),
        (nn.Mean(2, squeeze=False), (1, 3), (1, 1)),
        (nn.Max(1, 1), (1, 3), (1,)),
        (nn.Collapse(2), (1, 2, 3), (1, 6)),
        (nn.Replicate(4, axis=-1), (2, 3), (2, 3, 4)),
        (nn.Transpose(axis=(0, -1)), (2, 3, 4), (4, 3, 2)),
        (nn.Narrow(2, 1, -2, zeroBased=True), (2, 5), (2, 3)),
        (nn.InferReshape([-1, 2], True), (0, 4), (0, 2, 2)),
        (nn.Convert("b", "bf"), (3,), (3, 1)),
        (nn.Convert("bf", "b"), (3, 1), (3,)),
        (nn.Convert("chwb", "bchw"), (2, 3, 4), (2, 3, 4)),
    ],
    ids=str,
)
def test_shapes(layer, shape, result):
    assert backward_of_ones(layer, np.ones(shape)).shape == shape
    assert layer.output.shape == result


def test_counting_from_zero_is_pointed_out():
    with pytest.raises(ValueError, match="axis=0"):
        nn.JoinTable(0)
    for refused in lambda: nn.SelectTable(0), lambda: nn.Select(1, 0), lambda: nn.OneHot(3).forward([0]):
        with pytest.raises(ValueError, match="zeroBased"):
            refused()


def test_masking():
    x, layer = np.array([[[-1.0, -1], [-1, 2], [-1, -1], [np.nan, -1]]]), nn.Masking(-1)
    assert backward_of_ones(layer, x).tolist() == [[[0, 0], [1, 1], [0, 0], [1, 1]]]
    np.testing.assert_array_equal(layer.output, [[[0, 0], [-1, 2], [0, 0], [np.nan, -1]]])


def test_copy_and_casting():
    x, copy = np.ones(3, np.float32), nn.Copy("torch.FloatTensor", "torch.DoubleTensor")
    assert (backward_of_ones(copy, x).dtype, copy.output.dtype) == (np.float32, np.float64)
    assert copy.float().forward(x) is x
    assert nn.Copy(None, np.float64, dontCast=True).float().forward(x).dtype == np.float64
    assert nn.Copy(None, "torch.LongTensor").forward(x).dtype == np.int64
