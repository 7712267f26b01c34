"""Shapes, tables, reductions and the containers that wrap and join, beyond what the table of layers covers."""

import itertools

import numpy as np
import pytest
from support import assert_close

import pylayers
from pylayers import nn


def backward_of_ones(layer, x):
    return layer.backward(x, np.ones_like(layer.forward(x)))


def scrambled(rng, shape, dtype=np.float64):
    """Few distinct values, so that there are ties, in a random memory order."""
    order = rng.permutation(len(shape))
    return rng.integers(-3, 4, np.take(shape, order)).astype(dtype).transpose(np.argsort(order))


def random_shapes(rng, count):
    for _ in range(count):
        shape = tuple(rng.choice([1, 1, 2, 3, 5], rng.integers(2, 5)))
        axis = int(rng.integers(len(shape)))
        yield (*shape[:axis], rng.choice([1, 2, 33, 131]), *shape[axis + 1 :]), axis


def test_extremes_send_the_gradient_to_the_first(rng, dtype):
    for (shape, axis), (cls, find) in itertools.product(
        random_shapes(rng, 60), [(nn.Max, np.argmax), (nn.Min, np.argmin)]
    ):
        x, layer = scrambled(rng, shape, dtype), cls(axis=axis)
        x[rng.random(shape) < 0.01] = np.nan
        first = find(x, axis, keepdims=True)
        np.testing.assert_array_equal(layer.forward(x), np.take_along_axis(x, first, axis).squeeze(axis))
        dy, want = scrambled(rng, layer.output.shape, dtype), np.zeros_like(x)
        np.put_along_axis(want, first, dy.reshape(first.shape), axis)
        np.testing.assert_array_equal(layer.backward(x, dy), want)


def test_no_winner():
    x = np.full(2, -np.inf)
    assert backward_of_ones(nn.Max(), x).tolist() == [1, 0]
    assert np.array_equal(backward_of_ones(nn.CMaxTable(), [x, x, x]), [[1, 1], [0, 0], [0, 0]])
    assert np.isnan(nn.CMinTable().forward([x, np.full(2, np.nan), x])).all()


def test_index_in_any_memory_order(rng):
    for shape, axis in random_shapes(rng, 100):
        x, indices = scrambled(rng, shape), rng.integers(0, shape[axis], rng.choice([0, 1, 7]))
        layer = nn.Index(axis=axis, zeroBased=True)
        np.testing.assert_array_equal(layer.forward([x, indices]), x.take(indices, axis))
        dy, want = scrambled(rng, layer.output.shape), np.zeros(shape)
        np.add.at(want, (slice(None),) * axis + (indices,), dy)
        np.testing.assert_array_equal(layer.backward([x, indices], dy)[0], want)


def test_joining_keeps_channels_last():
    x = np.moveaxis(np.ones((2, 4, 5, 3)), -1, 1)
    for y in nn.JoinTable(2).forward([x[:, :1], x]), nn.DepthConcat(2).add(nn.Narrow(3, 1, 2)).add(nn.Abs()).forward(x):
        assert np.moveaxis(y, 1, -1).flags.c_contiguous
    assert nn.Contiguous().forward(x).flags.c_contiguous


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


@pytest.mark.parametrize("p", [0.5, 1, 2, 3, np.inf])
def test_normalize_zeros(p):
    layer = nn.Normalize(p)
    assert np.isfinite(backward_of_ones(layer, np.array([[0.0, 0], [0, 2]]))).all()
    assert_close(layer.output, np.array([[0, 0], [0, 1]]), 1e-9)


def test_copy_and_casting():
    x, copy = np.ones(3, np.float32), nn.Copy("torch.FloatTensor", "torch.DoubleTensor")
    assert (backward_of_ones(copy, x).dtype, copy.output.dtype) == (np.float32, np.float64)
    assert copy.float().forward(x) is x
    assert nn.Copy(None, np.float64, dontCast=True).float().forward(x).dtype == np.float64
    assert nn.Copy(None, "torch.LongTensor").forward(x).dtype == np.int64


def test_dont_cast():
    inner = nn.Linear(3, 2)
    model = nn.Sequential(nn.Linear(3, 3), nn.DontCast(inner, castin=True)).double()
    assert backward_of_ones(model, np.ones(3)).dtype == model.output.dtype == model[0].weight.dtype == np.float64
    assert inner.output.dtype == inner.weight.dtype == np.float32


def residual_graph():
    x = nn.Input()
    return nn.Graph(x, nn.CMulTable().inputs(x, nn.Tanh().inputs(nn.Linear(3, 3).inputs(x))))


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Sequential(nn.Linear(3, 8), nn.Dropout(), nn.Concat(-1).add(nn.Tanh()).add(nn.Linear(8, 1))),
        lambda: nn.Bottle(nn.BatchNormalization(3)),
        lambda: nn.Recurrent().add(nn.RnnCell(3, 2, nn.Tanh())),
        residual_graph,
    ],
)
def test_map_table_equals_clones_that_share(make, rng):
    inner = make()
    names = {name for module in inner.listModules() for name in module.parameterNames}
    twin, x, results = inner.clone(), [rng.standard_normal((n, 4, 3)) for n in (2, 2, 5)], []
    for model in nn.MapTable(inner), nn.ParallelTable(*[twin.clone(*names) for _ in x]):
        pylayers.manual_seed(1)
        gradients = model.getParameters()[1]
        results.append([model.forward(x), model.backward(x, model.output), gradients])
        assert model.getParameters()[1] is gradients
    assert_close(*results, 1e-6)


def test_nan_says_where():
    x, layer = np.ones(2), nn.NaN(nn.Sequential(nn.Linear(2, 2), nn.Abs()), "probe")
    with pytest.raises(ValueError, match=r"NaN\(probe\): NaN found in input"):
        layer.forward(x * np.nan)
    with pytest.raises(ValueError, match="in gradOutput"):
        layer.backward(x, layer.forward(x) * np.nan)
    layer[0][0].bias[0] = np.nan
    with pytest.raises(ValueError, match="in parameters"):
        layer.forward(x)
    with pytest.raises(ValueError, match="in output of Log"):
        nn.NaN(nn.Log()).forward(-x)


def test_printing(capsys):
    model = nn.Profile(nn.PrintSize("here"), 2, "part")
    for _ in range(2):
        backward_of_ones(model, np.ones(3))
    lines = capsys.readouterr().out.splitlines()
    assert lines[:3] == ["here: input (3,)", "here: gradOutput (3,)", "here: input (3,)"]
    assert [line.split(" for ")[1] for line in lines[3::2]] == ["2 forward passes", "2 backward passes"]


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


@pytest.mark.parametrize(("shape", "padded"), [((2,), (3,)), ((2, 2), (2, 3)), ((2, 2, 2), (2, 3, 2))])
def test_padding_takes_any_further_dimensions_for_a_batch(shape, padded):
    assert nn.Padding(1, 1, 1).forward(np.ones(shape)).shape == padded
