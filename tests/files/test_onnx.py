"""Export to ONNX, checked by ONNX Runtime."""

import numpy as np
import onnx_sessions
import pytest
from catalogue import LAYERS
from model_files import MODEL_FILES, recorded_model
from support import assert_close, copied, leaves, sample, tree_map

import pylayers
from pylayers import nn

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

WITHOUT_A_FORM = {
    *("CriterionTable", "GaussianSampler", "MaskedSelect"),
    *("SpatialFractionalMaxPooling", "VolumetricFractionalMaxPooling"),
    *("Convert", "FeatureLPPooling"),  # with the batch last, and without one
    *("IndexLinear", "SpatialFullConvolution"),  # with sizes, and with a table
}


@pytest.fixture
def exported(tmp_path):
    return lambda model, example, **options: onnx_sessions.exported(model, example, tmp_path, **options)


def repeated(x, size):
    batch = leaves(x)[0].shape[:1]
    return tree_map(lambda array: array[np.arange(size) % len(array)] if array.shape[:1] == batch else array, x)


@pytest.mark.parametrize("case", [case for case in LAYERS if "Unpooling" not in case.name], ids=lambda case: case.name)
def test_every_layer_is_exported_or_named(case, exported, rng):
    module, x = case.make(), sample(case.input, rng, np.float32)
    module.forward(copied(x))  # moves the running statistics
    for weight in module.parameters()[0]:
        weight += rng.uniform(0, 0.1, weight.shape)
    try:
        run = exported(module, x)
    except ValueError as error:
        assert case.name in WITHOUT_A_FORM and "ONNX form" in str(error), error
        return
    for given in [x, repeated(x, 7)] if run.has_batch else [x]:
        assert_close(run(given), module.evaluate().forward(copied(given)), 1e-4)


@pytest.mark.parametrize("path", MODEL_FILES, ids=lambda path: path.name)
def test_recorded_models(path, exported):
    model, record = recorded_model(path)
    run = exported(model, record["input"])
    assert_close(run(record["input"]), record["output"], 1e-4)
    if run.has_batch:
        assert_close(run(repeated(record["input"], 5)), repeated(record["output"], 5), 1e-4)


def test_a_single_example_leaves_the_batch_free_and_the_model_alone(exported, rng):
    pylayers.set_default_dtype(np.float64)
    model = nn.Sequential(nn.SpatialConvolution(1, 2, 3, 3), nn.Dropout(), nn.View(8), nn.Linear(8, 3))
    run, x = exported(model, np.ones((1, 1, 4, 4))), rng.standard_normal((6, 1, 4, 4))
    assert model.train and model[0].weight.dtype == np.float64
    assert_close(run(x), model.evaluate().forward(x), 1e-5)
    assert run(x[:1])[0].shape == (1, 3)


@pytest.mark.parametrize("ceil", [False, True])
@pytest.mark.parametrize("pad", [-1, 0, 1])
@pytest.mark.parametrize("stride", [1, 2, 3])
def test_windows_at_the_edges(ceil, pad, stride, exported, rng):
    window = 3, 2, stride, stride, pad, pad
    average = nn.SpatialAveragePooling(*window)
    pools = [nn.SpatialMaxPooling(*window), average, average.clone().setCountExcludePad()]
    model = nn.ConcatTable(nn.SpatialConvolution(2, 4, *window, 2), *(pool.ceil() if ceil else pool for pool in pools))
    for x in rng.standard_normal((3, 2, 7, 8)), rng.standard_normal((2, 6, 5)):
        assert_close(exported(model, x)(x), model.forward(x), 1e-5)


CELLS = [
    lambda: nn.RnnCell(3, 3, nn.ELU()),
    lambda: nn.RnnCell(3, 3, nn.ReLU(), False, False),
    lambda: nn.LSTM(3, 3),
    lambda: nn.LSTM(3, 3, 0, nn.SoftSign(), nn.HardSigmoid()),
    lambda: nn.LSTMPeephole(3, 3),
    lambda: nn.GRU(3, 3, 0, nn.PReLU(3), nn.SoftMax()),
    lambda: nn.GRU(3, 3),
    lambda: nn.MultiRNNCell([nn.GRU(3, 4), nn.LSTM(4, 3)]),
]


@pytest.mark.parametrize("make_cell", CELLS)
def test_recurrent_layers(make_cell, exported, rng):
    runners = [nn.Recurrent(), nn.Recurrent(maskZero=True), nn.BiRecurrent(nn.JoinTable(3))]
    decoder = nn.Sequential(nn.Select(2, 1), nn.RecurrentDecoder(3).add(make_cell()))
    model = nn.ConcatTable(*(runner.add(make_cell()) for runner in runners), decoder)
    x = rng.standard_normal((5, 4, 3)) * (rng.random((5, 4, 1)) > 0.3)
    assert_close(exported(model, x[:2])(x), model.forward(x), 1e-5)


@pytest.mark.parametrize("cell", [lambda: nn.LSTM(3, 2), lambda: nn.RnnCell(3, 2, None, False)])
@pytest.mark.parametrize("maskZero", [False, True])
def test_normalized_recurrent_layers(cell, maskZero, exported, rng):
    model = nn.Recurrent(nn.BatchNormParams(0.1, 0.5), maskZero).add(cell())
    x = rng.standard_normal((5, 4, 3)) * (rng.random((5, 4, 1)) > 0.3)
    model.forward(x)
    assert_close(exported(model, x[:2])(x), model.evaluate().forward(x), 1e-5)


@pytest.mark.parametrize("normalize", [False, True])
def test_sparse_batches(normalize, exported, rng):
    keys, values = rng.integers(1, 8, (5, 4)), rng.standard_normal((5, 4))
    indexed = nn.IndexLinear(9, 3, keysOffset=2, normalize=normalize).reset()
    indexed.forward([keys[:3], values[:3]])
    assert_close(exported(indexed, [keys[:2], values[:2]])([keys, values]), indexed.evaluate()([keys, values]), 1e-5)
    sparse, pairs = nn.SparseLinear(7, 3), np.stack([keys, values], 2)
    pairs[1, 2:] = -99, 0
    assert_close(exported(sparse, pairs[:2])(pairs), sparse(pairs), 1e-5)


def test_pooling_over_features(exported, rng):
    model, x = nn.FeatureLPPooling(3, 2, 3, True), rng.standard_normal((5, 8, 2))
    assert_close(exported(model, x[:2])(x), model.forward(x), 1e-5)


def test_a_dicts_keys_name_the_inputs(exported, rng):
    model = nn.Sequential(nn.ConcatTable(nn.SelectTable("b"), nn.SelectTable("a")), nn.JoinTable(2))
    run = exported(model, {"a": np.ones((2, 3)), "b": np.ones((2, 4))}, free_axes={"b": [1]})
    assert run.inputs == {"a": [2, 3], "b": [2, "b_axis_1"]}
    x = {"a": rng.random((2, 3)), "b": rng.random((2, 9))}
    assert_close(run(list(x.values())), model.forward(x), 1e-6)


@pytest.mark.parametrize("key", ["output", "constant:0", "Gemm_0:0"])
def test_any_name_may_be_an_inputs_or_an_outputs(key, exported, rng):
    model, x = nn.Sequential(nn.SelectTable(key), nn.Linear(3, 2)), rng.random((2, 3))
    assert_close(exported(model, {key: x})(x), model.forward({key: x}), 1e-6)
    assert_close(exported(nn.Identity(), {key: x})(x), x, 1e-6)


def test_free_axes_let_images_and_lengths_vary(exported, rng):
    images = nn.Sequential(nn.SpatialConvolution(3, 4, 3, 3, 2, 2, -1, -1), nn.SpatialMaxPooling(2, 2).ceil())
    images.add(nn.View(4, -1).setNumInputDims(3)).add(nn.Mean(3))
    texts = nn.Sequential(nn.LookupTable(9, 4), nn.TransformerEncoderLayer(4, 2, 8), nn.Select(2, -1))
    model = nn.Sequential(nn.ParallelTable(images, texts), nn.CAddTable()).evaluate()
    run = exported(model, [np.ones((1, 3, 8, 8)), np.ones((1, 5), int)], free_axes=[[0, 2, -1], [0, 1]])
    for batch, height, width, length in (1, 8, 8, 5), (3, 11, 5, 1), (2, 6, 20, 17):
        x = [rng.standard_normal((batch, 3, height, width)), rng.integers(1, 10, (batch, length))]
        assert_close(run(x), model.forward(x), 1e-5)


@pytest.mark.parametrize(
    ("free_axes", "message"),
    [
        ([0, 1], r"Linear\(4, 2\): axis 1 of the input cannot be free"),
        ([2], "elements along axis 2"),
        ([[0], [0]], "a list for each of 1 inputs, got 2"),
        ({"x": [0]}, r"some of the inputs \['input'\]"),
        (0, "a list of axes"),
        ([0.5], "free_axes"),
    ],
)
def test_axes_that_cannot_be_free_are_refused(free_axes, message, tmp_path):
    with pytest.raises((ValueError, TypeError), match=message):
        pylayers.export_onnx(nn.Linear(4, 2), tmp_path / "model.onnx", np.ones((3, 4)), free_axes=free_axes)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("layer", [nn.CAddTable, nn.CSubTable, nn.CMulTable, nn.CMaxTable, lambda: nn.JoinTable(2)])
@pytest.mark.parametrize("other", [bool, np.uint8, np.int64, np.float64])
def test_floats_beside_other_types(layer, other, exported, rng):
    x = [rng.standard_normal((3, 4), np.float32), (rng.random((3, 4)) > 0.5).astype(other)]
    for given in x, x[::-1]:
        assert_close(exported(layer(), given)(given), layer().forward(given), 1e-6)


@pytest.mark.parametrize(
    ("make", "setting"),
    [
        (lambda: nn.BatchNormalization(4), "eps"),
        (lambda: nn.LayerNormalization(4), "eps"),
        (nn.ELU, "alpha"),
        (nn.LeakyReLU, "negval"),
    ],
)
@pytest.mark.parametrize("number", [0, 1, np.float32(0.5)])
def test_a_setting_may_be_any_kind_of_number(make, setting, number, exported, rng):
    layer, x = make().evaluate(), rng.standard_normal((3, 4))
    assert hasattr(layer, setting)
    setattr(layer, setting, number)
    assert_close(exported(layer, x)(x), layer.forward(x), 1e-5)


@pytest.mark.parametrize("dilation", [2, 3, 5])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_dilated_window_with_padding_as_large_as_its_kernel(dilation, stride, exported, rng):
    model = nn.SpatialDilatedMaxPooling(2, 2, stride, stride, -1, -1, dilation, dilation)
    x = rng.standard_normal((2, 2, 9, 10), np.float32)
    assert_close(exported(model, x)(x), model.forward(x), 0)


def test_a_bias_as_long_as_the_batch_does_not_get_its_axis(exported, rng):
    model, bias = nn.Attention(8, 2).evaluate(), rng.standard_normal((5, 5))
    x = rng.standard_normal((7, 5, 8))
    run = exported(model, [x[:5], x[:5], bias])
    assert list(run.inputs.values()) == [["batch", 5, 8], ["batch", 5, 8], [5, 5]]
    assert_close(run([x, x, bias]), model.forward([x, x, bias]), 1e-5)


def test_attention_with_queries_that_see_nothing(exported, rng):
    model, x = nn.Attention(8, 2, causal=True, withBias=True), rng.standard_normal((3, 5, 8))
    given = [x, x[:, :4], rng.random((3, 1, 1, 4)) > 0.5]
    assert_close(exported(model, given)(given), model.forward(given), 1e-5)


def test_a_layer_without_a_form_is_named_with_its_position(tmp_path):
    class Block(nn.Sequential):
        pass

    class Doubled(nn.ReLU):
        def updateOutput(self, input):
            return 2 * super().updateOutput(input)

    model = nn.Sequential(nn.Linear(2, 2), Block(nn.Tanh(), Doubled()))
    with pytest.raises(ValueError, match=r"Sequential\[1\] > Block\[1\] > Doubled\(\): this layer has no ONNX form"):
        pylayers.export_onnx(model, tmp_path / "model.onnx", np.ones((2, 2)))
    assert not list(tmp_path.iterdir())


def test_a_size_that_broadcasting_has_fixed_is_not_free(tmp_path):
    """The halves have 1 and 2 elements. At other sizes the file must not go on taking the first for a single one."""
    model = nn.Sequential(nn.BifurcateSplitTable(2), nn.CAddTable())
    with pytest.raises(ValueError, match=r"CAddTable.*axis 1 of the input cannot be free"):
        pylayers.export_onnx(model, tmp_path / "model.onnx", np.ones((2, 3)), free_axes=[1])


def test_all_arithmetic_is_in_float32(exported, rng):
    """ONNX Runtime has no float64 kernel for ELU, nor for most others."""
    pylayers.set_default_dtype(np.float64)
    wide = nn.DontCast(nn.Sequential(nn.Linear(4, 4), nn.ELU()), castin=True)
    model = nn.ConcatTable(nn.ELU(), nn.Sequential(nn.Tanh(), wide), nn.Sequential(nn.Copy(None, "float64"), nn.ELU()))
    for x in rng.standard_normal((3, 4)), rng.integers(-5, 5, (3, 4)):
        results = exported(model, x)(x)
        assert_close(results, model.forward(x), 1e-6)
        assert {y.dtype.name for y in results} == {"float32"}


@pytest.mark.parametrize("tied", [False, True])
def test_only_shared_parameters_come_back_tied(tied, tmp_path):
    first = nn.Linear(4, 4)
    second = first.clone("weight", "bias") if tied else first.clone()
    model = nn.Sequential(first, nn.LayerNormalization(4), second, nn.LayerNormalization(4))
    pylayers.export_onnx(model, tmp_path / "model.onnx", np.ones((2, 4)))
    assert pylayers.load(tmp_path / "model.onnx").getParameters()[0].size == model.getParameters()[0].size
