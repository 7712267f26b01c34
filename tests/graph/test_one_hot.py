"""A Predictor looks rows up where a model multiplies by a one-hot matrix."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import pylayers
from pylayers import Predictor, nn


@pytest.mark.parametrize("bias", [True, False])
def test_a_layer_after_one_hot_is_a_look_up(bias, dtype, rng):
    model = nn.Sequential(nn.OneHot(7), nn.Linear(7, 3, bias), nn.Tanh())
    predictor = Predictor(model)
    for shape in (2, 5), (3, 1):
        labels = rng.integers(1, 8, shape)
        np.testing.assert_allclose(predictor(labels), model.forward(labels), rtol=1e-5)
    assert "[packed]" not in predictor.explain()


def test_an_infinite_weight_still_spreads():
    model = nn.Sequential(nn.OneHot(3), nn.Linear(3, 2))
    model[1].weight[0, 0] = np.inf
    assert np.isnan(Predictor(model)(np.array([2]))).tolist() == [[True, False]]


@pytest.mark.parametrize(("columns", "is_look_up"), [([0, 1, 2], True), ([0, 2, 1], False), ([1, 2, 3], False)])
def test_positions_out_of_range_pick_nothing(columns, is_look_up, tmp_path, rng):
    file = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]> g (int32[n, 1] x) => (float[n, 4] y) {
            same = Equal(x, columns)
            hot = Cast<to = 1>(same)
            y = MatMul(hot, weight)
        }""")
    weight = rng.standard_normal((3, 4), np.float32)
    constants = {"weight": weight, "columns": np.array(columns, np.int32)}
    file.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
    onnx.save(file, tmp_path / "hot.onnx")
    predictor, x = pylayers.Predictor(tmp_path / "hot.onnx"), np.arange(-5, 6, dtype=np.int32)[:, None]
    np.testing.assert_array_equal(predictor(x), (x == columns) @ weight)
    assert ("[packed]" not in predictor.explain()) == is_look_up
