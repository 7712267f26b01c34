"""`Module.quantize`: what the copy holds and computes, in a Predictor too, and what can be done with it."""

import pickle

import numpy as np
import pytest
from catalogue import LAYERS
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_close, sample, tolerance_of

import pylayers
from pylayers import Predictor, nn
from pylayers.nn._convolution import standard
from pylayers.ops._quantized import QuantizedArray


def quantized_names(model):
    return [key.removesuffix("Scale") for key in model.state_dict() if key.endswith("Scale")]


def with_rounded_weights(model, quantized):
    """A float model that has the weights which the quantised one stands for."""
    twin = model.clone().evaluate()
    for ours, theirs in zip(twin.listModules(), quantized.listModules(), strict=True):
        for name, weight in theirs._quantized_parameters().items():
            getattr(ours, name)[...] = weight
    return twin


def relative_error(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def perceptron():
    return nn.Sequential(
        nn.Linear(130, 200).setName("first"),
        nn.GELU(),
        nn.Linear(200, 131),
        nn.ReLU(),
        nn.Linear(131, 260),
        nn.Linear(260, 3),
    )


def encoder():
    return nn.Sequential(nn.LookupTable(50, 128), nn.TransformerEncoderLayer(128, 4, 300), nn.Linear(128, 5))


def bottleneck():
    def unit(inputs, outputs, side, stride):
        convolution = nn.SpatialConvolution(inputs, outputs, side, side, stride, stride, side // 2, side // 2)
        return nn.Sequential(convolution, nn.SpatialBatchNormalization(outputs))

    branch = nn.Sequential(unit(270, 130, 3, 2), nn.ReLU(), unit(130, 700, 1, 1))
    return nn.Sequential(nn.ConcatTable(branch, unit(270, 700, 1, 2)), nn.CAddTable(), nn.ReLU())


def recurrent():
    return nn.Sequential(nn.Recurrent().add(nn.LSTM(128, 130)), nn.Recurrent().add(nn.GRU(130, 128)))


MODELS = {
    recurrent: lambda rng, n: rng.standard_normal((n, 4, 128)),
    perceptron: lambda rng, n: rng.standard_normal((n, 130)),
    encoder: lambda rng, n: rng.integers(1, 51, (n, 9)),
    bottleneck: lambda rng, n: rng.standard_normal((n, 270, 5, 4)),
}
each_model = pytest.mark.parametrize("make", MODELS)


@pytest.mark.parametrize("case", LAYERS, ids=lambda case: case.name)
def test_every_layer_computes_with_its_rounded_weights(case, rng, monkeypatch, tmp_path):
    monkeypatch.setattr(standard, "_LARGE_WEIGHT", 0)
    monkeypatch.setattr(standard, "_LARGE_FILTER", 0)
    model, x = case.make(), sample(case.input, rng, np.float32)
    if not quantized_names(quantized := model.quantize()):
        assert not isinstance(model, (nn.Linear, nn.Attention, nn.LSTM, nn.GRU, nn.SpatialConvolution))
        return
    pylayers.save(quantized, tmp_path / "model")
    reference, predictor = with_rounded_weights(model, quantized), Predictor(tmp_path / "model")
    want = reference.forward(x)
    got = predictor(x)
    tolerance = 0.02 if "[int8]" in predictor.explain() else tolerance_of(np.float32)  # the input is rounded too
    assert_close(quantized.forward(x), want, tolerance)
    assert_close(got, want, tolerance)
    assert predictor.explain().count("[Python]") == Predictor(reference).explain(x).count("[Python]")


@each_model
def test_results_are_close_to_float(make, dtype, rng):
    model, x = make().evaluate(), MODELS[make](rng, 7)
    before, quantized = model.state_dict(), model.quantize()
    want, predictor = model.forward(x), Predictor(quantized)
    for got in quantized.forward(x), predictor(x):
        assert got.dtype == dtype
        assert 1e-4 < relative_error(got, want) < 0.03
    assert "[int8]" in predictor.explain()
    assert_close([*model.state_dict().values()], [*before.values()], 0)


@each_model
def test_a_result_depends_on_neither_batch_nor_threads(make, rng, always_parallel):
    quantized, x = make().quantize(), MODELS[make](rng, 110)
    if make is perceptron:
        quantized.remove()  # it is too small for integers, and a float product rounds by its shape
        x[1], x[2], x[3, 5] = 0, 1e20, np.nan
    tolerance = 0 if make is perceptron else 1e-5
    for run in quantized.forward, Predictor(quantized):
        pylayers.set_num_threads(1)
        whole = run(x)
        assert np.isnan(whole).any() == np.isnan(whole[3]).all() == (make is perceptron)
        for threads in 2, 3:
            pylayers.set_num_threads(threads)
            assert_array_equal(run(x), whole)
        for rows in slice(1), slice(2, 9):
            assert_allclose(run(x[rows]), whole[rows], atol=tolerance)


def test_chained_products_round_as_separate_ones(rng):
    quantized = perceptron().quantize()[:5]
    for rows in 1, 20, 150:
        x = rng.standard_normal((rows, 130), np.float32)
        assert_array_equal((predictor := Predictor(quantized))(x), quantized.forward(x))
    assert len(predictor.explain().splitlines()) == 2


def test_a_product_with_one_hot_rows_stays_a_look_up(rng):
    quantized, x = nn.Sequential(nn.OneHot(200), nn.Linear(200, 128)).quantize(), rng.integers(1, 201, 9)
    assert_close((predictor := Predictor(quantized))(x), quantized.forward(x), 1e-6)
    assert "[int8]" not in predictor.explain()


@each_model
def test_copies_and_files(make, dtype, rng, tmp_path):
    model, x = make(), MODELS[make](rng, 3)
    quantized, other = model.quantize(), make().quantize()
    want, predictor = quantized.forward(x), Predictor(quantized)
    for name, saved in ("float", model), ("int8", quantized):
        pylayers.save(saved, tmp_path / name)
    assert (tmp_path / "int8").stat().st_size < 0.3 * (tmp_path / "float").stat().st_size
    assert len(pickle.dumps(quantized)) < 0.3 * (tmp_path / "float").stat().st_size + 30_000
    loaded = pylayers.load(tmp_path / "int8"), pickle.loads(pickle.dumps(quantized))
    for twin in *loaded, quantized.clone(), quantized.quantize(), other.load_state_dict(quantized.state_dict()):
        assert_array_equal(twin.forward(x), want, strict=True)
        with pytest.raises(ValueError, match="quantised model is for inference"):
            twin.backward(x, want, propagateBack=False)
    first = predictor(x)  # after which only the packed weights are left
    assert_array_equal(pickle.loads(pickle.dumps(predictor))(x), first)
    assert relative_error(quantized.clone().double().forward(x), quantized.clone().float().forward(x)) < 0.01
    assert quantized.summary(x).totals["parameters"] == model.getParameters()[0].size


@each_model
def test_export_keeps_the_weights_in_8_bits(make, rng, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, x = make(), MODELS[make](rng, 3)
    x, quantized = x.astype(np.float32) if x.dtype.kind == "f" else x, model.quantize()
    pylayers.export_onnx(quantized, path := tmp_path / "model.onnx", x)
    assert path.stat().st_size < 0.32 * model.getParameters()[0].nbytes
    want = with_rounded_weights(model, quantized).forward(x)
    assert relative_error(onnxruntime.InferenceSession(path).run(None, {"input": x})[0], want) < 0.02
    assert relative_error(Predictor(path)(x), want) < 1e-5


def test_layers_are_left_out_by_name():
    model = nn.Sequential(perceptron().setName("body"), nn.LookupTable(3, 4))
    everything = set(quantized_names(model.quantize()))
    for exclude, kept in [
        ("first", {"body.first.weight"}),
        (["body.2", "LookupTable"], {"body.2.weight", "1.weight"}),
        (iter(["body"]), everything - {"1.weight"}),
    ]:
        assert everything - set(quantized_names(model.quantize(exclude=exclude))) == kept
    with pytest.raises(ValueError, match="no layer is named 'frist'; the nearest names are 'first'"):
        model.quantize(exclude="frist")
    with pytest.raises(TypeError, match="names of layers"):
        model.quantize(exclude=[model[0]])


def test_tied_weights_stay_tied(rng, tmp_path):
    table, head = nn.LookupTable(300, 64), nn.Linear(64, 300, bias=False)
    model, x = nn.Sequential(table, head.share(table, "weight")), rng.integers(1, 301, 5)
    pylayers.save(model.quantize(), tmp_path / "model")
    loaded = pylayers.load(tmp_path / "model")
    assert np.shares_memory(loaded[0].weight.codes, loaded[1].weight.codes)
    predictor = Predictor(loaded)
    for _ in range(2):
        assert relative_error(predictor(x), model.forward(x)) < 0.03


class Gated(nn.Module):
    def __init__(self):
        self.value, self.gate = nn.Linear(128, 128), nn.Linear(128, 128)

    def updateOutput(self, input):
        return self.value.forward(input) * (input @ self.gate.weight.T)


def test_a_users_module_and_a_frozen_backbone(rng):
    model, x = Gated(), rng.standard_normal((4, 128), np.float32)
    quantized = model.quantize()
    assert quantized_names(quantized) == ["value.weight", "gate.weight"]
    assert relative_error(Predictor(quantized)(x), model.forward(x)) < 0.03
    whole = nn.Sequential(quantized, nn.Linear(128, 2))
    weights, gradients = whole.getParameters()
    whole.backward(x, whole.forward(x), propagateBack=False)
    assert weights.size == 258
    assert gradients.all()
    with pytest.raises(ValueError, match=r"Gated.*no backward pass"):
        whole.backward(x, whole.output)


def test_odd_weights(rng):
    layer, x = nn.Linear(128, 128), rng.standard_normal((3, 128), np.float32)
    layer.weight[0], layer.weight[1, 3], layer.weight[2, 4], layer.weight[3, 5] = 0, np.nan, np.inf, 1e30
    quantized = layer.quantize()
    for y in quantized.forward(x), Predictor(quantized)(x):
        assert (y[:, 0] == layer.bias[0]).all()
        assert not np.isfinite(y[:, 1:3]).any()
        assert relative_error(y[:, 4:], layer.forward(x)[:, 4:]) < 0.03
    assert quantized.forward(x[:0]).shape == Predictor(quantized)(x[:0]).shape == (0, 128)


def test_a_users_layer_can_read_a_quantised_weight_as_an_array():
    weight = nn.Linear(4, 3).quantize().weight
    floats = np.asarray(weight)
    for read in lambda w: w.mean(0), lambda w: w.dot(floats.T), lambda w: w[1:].copy(), lambda w: float(w[2, 1]):
        assert_array_equal(read(weight), read(floats), strict=True)
    with pytest.raises(ValueError, match="read-only"):
        weight.ravel()[0] = 1
    with pytest.raises(AttributeError, match="quantised weight has no attribute 'fill'"):
        weight.fill(0)


def test_what_would_spoil_a_weight_is_refused():
    layer = nn.Linear(4, 3)
    quantized = layer.quantize()
    with pytest.raises(TypeError, match="cannot be changed"):
        quantized.weight[0] = 1
    with pytest.raises(TypeError, match="cannot be changed"):
        quantized.weight *= 2
    for model in quantized, nn.LookupTable(3, 4).quantize(), nn.LSTM(3, 4).quantize():
        with pytest.raises(TypeError, match="cannot be changed"):
            model.reset()
    for strict in True, False:
        with pytest.raises(TypeError, match="expected the int8 codes"):
            quantized.load_state_dict(layer.state_dict(), strict=strict)
        with pytest.raises(TypeError, match="expected floats for weight"):
            layer.load_state_dict(quantized.state_dict(), strict=strict)
    with pytest.raises(ValueError, match="does not fit"):
        QuantizedArray(np.zeros((3, 4), np.int8), np.ones((4, 1)))
    quantized.weight = nn.Linear(5, 3).quantize().weight
    with pytest.raises(ValueError, match=r"expected weight of shape \(3, 4\)"):
        quantized.forward(np.ones((1, 4)))
