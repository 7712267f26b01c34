"""BigDL's files, beyond those that were recorded."""

import numpy as np
import pytest
from bigdl_messages import NHWC, layer
from support import assert_close

import pylayers
from pylayers import nn
from pylayers.testing import check_gradients

pytest.importorskip("google.protobuf")


@pytest.fixture
def load(tmp_path):
    pylayers.set_default_dtype(np.float64)

    def load(message, classes=None):
        (tmp_path / "file").write_bytes(message.SerializeToString())
        return pylayers.load(tmp_path / "file", classes)

    return load


def test_names_keep_bigdls_meaning(load, rng):
    x = rng.uniform(1, 2, (2, 3, 4))
    assert_close(load(layer("SoftMax", pos=2))(x), np.exp(x) / np.exp(x).sum(2, keepdims=True), 1e-12)
    assert_close(load(layer("SoftMax", pos=1))(x), np.exp(x) / np.exp(x).sum(0), 1e-12)
    assert_close(load(layer("Power", power=2.0, scale=3.0, shift=1.0))(x), (3 * x + 1) ** 2, 1e-12)
    assert_close(load(layer("Dropout", initP=0.25, scale=False))(x), 0.75 * x, 1e-12)
    assert_close(load(layer("Mean", dimension=-2, nInputDims=2, squeeze=True))(x), x.mean(2), 1e-12)
    assert_close(load(layer("Transpose", size=1, permutation_0=[1, 3]))(x), x.T, 0)
    assert load(layer("TemporalMaxPooling", kW=2, dW=-1))(x).shape == (2, 1, 4)
    assert load(layer("Squeeze", dims=[1], batchMode=True))(x[:1, :1]).shape == (1, 4)
    assert load(layer("Max", dim=2, numInputDims=-(2**31)))(x).shape == (2, 4)


def test_parameters_and_indices_are_placed_as_in_bigdl(load, rng):
    x, w = rng.standard_normal((2, 3, 3, 3)), rng.standard_normal(3)
    planes = w[:, None, None]
    for message, given, want in [
        (layer("CMul", parameters=[w], size=[3]), x, x * planes),
        (layer("CMul", parameters=[w], size=[3]), x[:, :, 0, 0], x[:, :, 0, 0] * w),
        (layer("CMul", parameters=[x[0].ravel()], size=[27]), x[1], x[1] * x[0]),
        (layer("CAdd", parameters=[w[None]], size=[1, 3]), x, x + planes),
        (layer("CAdd", parameters=[planes], size=[3, 1, 1]), x, x + planes),
        (layer("Add", parameters=[x[0].ravel()], inputSize=27), x, x + x[0]),
        (layer("PReLU", parameters=[w], nOutputPlane=3), x, np.where(x > 0, x, x * planes)),
        (layer("PReLU", parameters=[w], nOutputPlane=3), x[0], np.where(x > 0, x, x * planes)[0]),
        (layer("SelectTable", index=-1), list(x[0]), x[0, 1]),
        (layer("Unsqueeze", pos=[0], numInputDims=-(2**31)), x, x[..., None]),
    ]:
        model = load(message)
        assert_close(model(given), want, 1e-12)
        assert_close(pylayers.Predictor(model)(given), want, 1e-12)
        check_gradients(model, given)


def test_a_recurrent_layer_with_batch_normalization(load, rng):
    model, x = nn.Recurrent(nn.BatchNormParams(0.1, 0.3)).add(nn.LSTM(3, 2)), rng.standard_normal((2, 4, 3))
    model(x)
    (weight, bias, recurrent, *affine), norm = model.parameters()[0], model[1]
    state = {"runningMean": norm.running_mean, "runningVar": norm.running_var}
    inner = layer("BatchNormalization", parameters=affine, nOutput=8, eps=0.1, momentum=0.3, affine=True, **state)
    before = layer("Sequential", layer("TimeDistributed"), layer("TimeDistributed", layer=inner))
    parts = {"topology": layer("LSTM", inputSize=3, hiddenSize=2), "preTopology": before, "bnorm": True}
    loaded = load(layer("Recurrent", parameters=[weight, bias, *affine, recurrent], **parts))
    assert_close(loaded(x), model.evaluate()(x), 1e-12)


def test_channels_last(load, rng):
    x, weight = rng.standard_normal((2, 4, 5, 3)), rng.standard_normal((1, 2, 1, 3, 6))
    sizes = {"nInputPlane": 3, "nOutputPlane": 6, "kernelW": 1, "kernelH": 2}
    convolution = layer("SpatialConvolution", parameters=[weight], withBias=False, format=NHWC, **sizes)
    pooling = layer("SpatialAveragePooling", globalPooling=True, divide=True, format=NHWC)
    want = x[:, :-1] @ weight[0, 0, 0] + x[:, 1:] @ weight[0, 1, 0]
    assert_close(load(layer("Sequential", convolution, pooling))(x), want.mean((1, 2), keepdims=True), 1e-12)


def test_both_directions_of_a_recurrent_layer(load, rng):
    def direction(recurrent):
        cell = layer(
            "GRU", inputSize=3, outputSize=2, p=0.0, activation=layer("ReLU"), innerActivation=layer("Sigmoid")
        )
        return layer("Recurrent", parameters=recurrent.parameters()[0], topology=cell, bnorm=False)

    model, x = nn.BiRecurrent(nn.JoinTable(3)).add(nn.GRU(3, 2, 0, nn.ReLU())).reset(), rng.standard_normal((2, 4, 3))
    backwards = layer("Sequential", layer("Reverse"), direction(model.modules[1]), layer("Reverse"))
    both = layer("ParallelTable", direction(model.modules[0]), backwards)
    inner = layer("Sequential", layer("ConcatTable"), both, layer("JoinTable", dimension=3, nInputDims=0))
    assert_close(load(layer("BiRecurrent", birnn=inner, isSplitInput=False))(x), model(x), 1e-12)


@pytest.mark.parametrize("kind", ["DynamicGraph", "Graph", "StaticGraph"])
def test_a_graph_with_several_inputs_and_an_edge_from_a_table(kind, load):
    nodes = [
        layer("CSubTable", name="gap", after=["b", "halves"]),
        layer("BifurcateSplitTable", name="halves", after=["a"], dimension=1),
        *(layer("Input", name=name) for name in "ab"),
    ]
    names = {"inputNames": ["a", "b"], "outputNames": ["gap", "b"], "gap_edges": {"b": -1, "halves": 2}}
    graph = load(layer(kind, *nodes, **names))
    assert_close(graph([np.array([1.0, 2]), np.array([10.0])]), [np.array([8.0]), np.array([10.0])], 0)
    assert type(graph.node("gap")) is nn.CSubTable


def test_what_pylayers_lacks_becomes_a_placeholder(load):
    root = layer("Sequential", layer("RoiAlign", pooledH=2), layer("keras.ReLU"), layer("SplitTable", keepDim=True))
    with pytest.raises(ValueError, match=r"RoiAlign, SplitTable with keepDim, keras\.ReLU"):
        load(root)(np.ones(2))
    assert load(root, {"RoiAlign": lambda fields: nn.MulConstant(fields["pooledH"])})[0].constant_scalar == 2


def test_bad_files_are_refused(load):
    linear = layer("Linear", parameters=[np.ones((2, 3))], inputSize=3, outputSize=2, withBias=False)
    linear.parameters[0].offset = 2
    with pytest.raises(ValueError, match="outside its storage"):
        load(linear)
    linear.parameters[0].storage.ClearField("doubles")
    with pytest.raises(ValueError, match="weightPath"):
        load(linear)
    with pytest.raises(ValueError, match="far larger than the file"):
        load(layer("Linear", inputSize=10**9, outputSize=10**9))
