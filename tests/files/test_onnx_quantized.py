"""Files from ONNX Runtime's quantiser: a Predictor runs them on the integer product, and they keep their meaning."""

import pickle
from functools import partial

import numpy as np
import pytest

import pylayers
from pylayers import Predictor, nn

quantization = pytest.importorskip("onnxruntime.quantization")
INT8, UINT8, FORMATS = quantization.QuantType.QInt8, quantization.QuantType.QUInt8, quantization.QuantFormat


def dynamic(source, target, x, **options):
    quantization.quantize_dynamic(source, target, **options)


def static(source, target, x, **options):
    class Calibration(quantization.CalibrationDataReader):
        get_next = partial(next, iter([{"input": x}]), None)

    quantization.quantize_static(source, target, Calibration(), **options)


QUANTIZERS = {
    "dynamic": dynamic,
    "dynamic, by channel": partial(dynamic, per_channel=True),
    "dynamic, 7 bits": partial(dynamic, per_channel=True, reduce_range=True),
    "dynamic, unsigned": partial(dynamic, weight_type=UINT8),
    "pairs": static,
    "pairs, by channel": partial(static, per_channel=True),
    "pairs, unsigned": partial(static, activation_type=UINT8, weight_type=UINT8),
    "operators": partial(
        static, quant_format=FORMATS.QOperator, activation_type=UINT8, op_types_to_quantize=["MatMul", "Conv", "Gather"]
    ),
}


def perceptron(rng):
    model = nn.Sequential(nn.Linear(130, 200), nn.ReLU(), nn.Linear(200, 129, bias=False), nn.Linear(129, 3))
    return model, rng.standard_normal((4, 7, 130), np.float32)


def embedding(rng):
    model = nn.Sequential(nn.LookupTable(300, 128, zeroBased=True), nn.Linear(128, 128))
    return model, rng.integers(0, 300, (4, 7))


def convolutions(rng):
    model = nn.Sequential(
        nn.SpatialConvolution(8, 260, 3, 3, 1, 1, 1, 1), nn.ReLU(), nn.SpatialConvolution(260, 270, 1, 1)
    )
    return model, rng.standard_normal((4, 8, 5, 5), np.float32)


def relative_error(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


@pytest.mark.parametrize("make", [perceptron, embedding, convolutions])
@pytest.mark.parametrize("quantize", QUANTIZERS.values(), ids=QUANTIZERS)
def test_a_quantised_file_is_compiled(quantize, make, rng, tmp_path):
    """The plain model follows ONNX's definitions, and sums in float64. A near tie may round the other way in it."""
    model, x = make(rng)
    pylayers.export_onnx(model, tmp_path / "float.onnx", x)
    quantize(tmp_path / "float.onnx", path := tmp_path / "int8.onnx", x)
    plain, predictor = pylayers.load(path), Predictor(path)
    assert relative_error(plain.forward(x), model.forward(x)) < 0.05
    for batch in x, x[:1]:
        assert relative_error(predictor(batch), plain.forward(batch)) < 1e-3
    assert "[int8]" in predictor.explain() and "[Python]" not in predictor.explain()
    assert len(copy := pickle.dumps(predictor)) < 0.4 * (tmp_path / "float.onnx").stat().st_size
    assert np.array_equal(pickle.loads(copy)(x), predictor(x))


def test_a_dynamic_scale_is_fitted_to_the_whole_batch(rng, tmp_path):
    model, x = nn.Linear(128, 128), rng.standard_normal((2, 3, 128), np.float32)
    pylayers.export_onnx(model, tmp_path / "float.onnx", x)
    dynamic(tmp_path / "float.onnx", path := tmp_path / "int8.onnx", x)
    predictor, x[1] = Predictor(path), 1e4 * x[1]
    assert np.allclose(predictor(x)[0], model.bias, atol=1e-6)  # beside the second sample, the first rounds to 0
    assert relative_error(predictor(x[:1]), model.forward(x[:1])) < 0.02
    assert np.allclose(predictor(0 * x), model.bias)
