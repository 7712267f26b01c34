"""ONNX's Loop: its results, its gradient and its limits."""

import numpy as np
import onnx
import pytest
from test_operators import assert_same, run_in_onnxruntime

import pylayers

RECURRENCE = """
    <ir_version: 8, opset_import: ["": 17]>
    graph (float[t, 2] x, float[2] first, float limit) => (float[2] last, float[?, 2] all)
    <float[2, 2] weight = {0.5, -0.3, 0.8, 0.1}, bool start = {1}> {
        shape = Shape<end = 1>(x)
        count = Squeeze(shape)
        last, all = Loop(count, start, first) <
            body = body (int64 i, bool going, float[2] state) => (bool more, float[2] next, float[2] part) {
                row = Gather(x, i)
                product = MatMul(state, weight)
                total = Add(row, product)
                next = Tanh(total)
                part = Mul(next, row)
                largest = ReduceMax<keepdims = 0>(row)
                more = %s
            }
        >
    }"""
COUNTED, STOPPED = "Identity(going)", "Less(largest, limit)"


def load(text, folder):
    onnx.save(file := onnx.parser.parse_model(text), folder / "loop.onnx")
    return file, pylayers.load(folder / "loop.onnx")


def feeds_of(rng, steps):
    x = rng.uniform(-1, 1, (steps, 2)).astype(np.float32)
    x[steps // 2, 0] = 2
    return {"x": x, "first": np.float32([0.3, -0.2]), "limit": np.array(1.5, np.float32)}


@pytest.mark.parametrize("condition", [COUNTED, STOPPED])
def test_it_agrees_with_onnx_runtime(condition, rng, tmp_path):
    file, model = load(RECURRENCE % condition, tmp_path)
    pylayers.save(model, tmp_path / "loop.safetensors")
    predictor = pylayers.Predictor(model)
    for steps in 5, 1, 70, 6:
        feeds = feeds_of(rng, steps)
        for run in model.forward, predictor, pylayers.load(tmp_path / "loop.safetensors").forward:
            assert_same(run(feeds), run_in_onnxruntime(file, feeds))
    assert ("[Python]" in predictor.explain()) == (condition == STOPPED)


def test_it_is_exported_round_by_round(rng, tmp_path):
    file, model = load(RECURRENCE % COUNTED, tmp_path)
    pylayers.export_onnx(model, tmp_path / "again.onnx", feeds := feeds_of(rng, 4), free_axes=[])
    assert_same(run_in_onnxruntime(onnx.load(tmp_path / "again.onnx"), feeds), run_in_onnxruntime(file, feeds))
    with pytest.warns(UserWarning, match="its number of rounds"):
        pylayers.export_onnx(load(RECURRENCE % STOPPED, tmp_path)[1], tmp_path / "again.onnx", feeds, free_axes=[])


def test_its_gradient_matches_finite_differences(rng, tmp_path):
    model = load(RECURRENCE % STOPPED, tmp_path)[1].double()
    feeds = {name: array.astype(np.float64) for name, array in feeds_of(rng, 7).items()}
    weights, gradients = model.getParameters()
    seeds = [rng.standard_normal(y.shape) for y in model.forward(feeds)]
    dx = model.backward(feeds, seeds)
    for array, gradient in (weights, gradients), (feeds["x"], dx["x"]), (feeds["first"], dx["first"]):
        direction, losses = rng.standard_normal(array.shape), []
        for step in 1e-6, -2e-6, 1e-6:
            array += step * direction
            losses.append(sum((y * seed).sum() for y, seed in zip(model.forward(feeds), seeds, strict=True)))
        assert (gradient * direction).sum() == pytest.approx((losses[0] - losses[1]) / 2e-6, rel=1e-5)
    assert weights.size == 4


def test_a_body_that_does_not_fit_is_refused(tmp_path):
    with pytest.raises(ValueError, match="does not fit its inputs and outputs"):
        load((RECURRENCE % COUNTED).replace("start, first", "start, first, first"), tmp_path)
