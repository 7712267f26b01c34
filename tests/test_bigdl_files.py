"""BigDL's files, beyond those that were recorded. They are made here as its serialisers lay them out."""

import itertools

import numpy as np
import pytest
from support import assert_close

import pylayers
from pylayers import nn
from pylayers._files.bigdl.schema import parse

pytest.importorskip("google.protobuf")

STORAGE_IDS = itertools.count(1)
NHWC = object()


def put_tensor(message, array):
    array = np.ascontiguousarray(array, np.float64)
    message.size[:], message.stride[:], message.offset = array.shape, [step // 8 for step in array.strides], 1
    message.storage.id, message.storage.doubles = next(STORAGE_IDS), array.tobytes()


def put_value(message, value):
    if value is NHWC:
        message.format = 1
    elif isinstance(value, np.ndarray):
        put_tensor(message.tensor, value)
    elif isinstance(value, list):
        getattr(message.array, {int: "int32", str: "string"}.get(type(value[0]), "module")).extend(value)
    elif isinstance(value, dict):
        for key, item in value.items():
            put_value(message.entries.attr.add(key=key).value, item)
    elif kind := {bool: "bool", int: "int32", float: "double"}.get(type(value)):
        setattr(message, kind, value)
    else:
        message.module.CopyFrom(value)


def layer(kind, *children, parameters=(), name="", after=(), **attributes):
    message = parse(b"")
    message.moduleType, message.name = f"com.intel.analytics.bigdl.dllib.nn.{kind}", name
    message.subModules.extend(children), message.preModules.extend(after)
    for array in parameters:
        put_tensor(message.parameters.add(), array)
    for key, value in attributes.items():
        put_value(message.attr.add(key=key).value, value)
    return message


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


def test_a_graph_with_several_inputs_and_an_edge_from_a_table(load):
    nodes = [
        layer("CSubTable", name="gap", after=["b", "halves"]),
        layer("BifurcateSplitTable", name="halves", after=["a"], dimension=1),
        *(layer("Input", name=name) for name in "ab"),
    ]
    names = {"inputNames": ["a", "b"], "outputNames": ["gap", "b"], "gap_edges": {"b": -1, "halves": 2}}
    graph = load(layer("StaticGraph", *nodes, **names))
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
