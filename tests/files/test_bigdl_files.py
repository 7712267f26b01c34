"""BigDL's files, beyond those that were recorded."""

import gc
import hashlib
import struct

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

    def load(message, classes=None, **options):
        (tmp_path / "file").write_bytes(message.SerializeToString())
        return pylayers.load(tmp_path / "file", classes, **options)

    return load


def test_names_keep_bigdls_meaning(load, rng):
    x = rng.uniform(1, 2, (2, 3, 4))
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


@pytest.mark.parametrize(
    ("fields", "axis"),
    [({}, 2), ({"package": "nn"}, 0), ({"package": "nn", "pos": 1}, 0), ({"package": "nn", "pos": 2}, 2)],
)
def test_softmax_takes_the_dimension_of_its_release(fields, axis, load, rng):
    x = rng.standard_normal((2, 3, 4))
    assert_close(load(layer("SoftMax", **fields))(x), np.exp(x) / np.exp(x).sum(axis, keepdims=True), 1e-12)


def test_a_separate_weight_file(load, tmp_path, rng):
    weight, file = rng.standard_normal((2, 3)), tmp_path / "weights"
    linear = layer("Linear", parameters=[weight], inputSize=3, outputSize=2, withBias=False)
    storage = linear.parameters[0].storage
    storage.ClearField("doubles")
    content = struct.pack(">5i", 3721, 1, storage.id, 1, 6) + weight.astype(">f8").tobytes()
    content += struct.pack(">i", 16) + hashlib.md5(content).digest()
    file.write_bytes(content)
    assert_close(load(linear, weights=file).weight, weight, 0)
    with pytest.raises(ValueError, match=r"file: its weights are not in it.*weights=\.\.\."):
        load(linear)
    with pytest.raises(ValueError, match="pass this one as `weights`"):
        pylayers.load(file)
    storage.id += 1
    with pytest.raises(ValueError, match="not saved together"):
        load(linear, weights=file)
    flipped = content[:30] + bytes([content[30] ^ 1]) + content[31:]
    for damaged in [flipped, content + b"\0", *(content[:size] for size in range(len(content)))]:
        file.write_bytes(damaged)
        with pytest.raises(ValueError, match="truncated or corrupt"):
            load(linear, weights=file)


def cell_graph(formula):
    """A graph from nested ``(message, *inputs)``, whose nodes are listed in an order that says nothing."""
    nodes = []

    def add(message, *inputs):
        message.preModules.extend([add(*given) for given in inputs])
        message.name = f"node{len(nodes) * 7 % 101}"
        nodes.append(message)
        return message.name

    output = add(*formula)
    return layer("StaticGraph", *sorted(nodes, key=lambda node: node.name), outputNames=[output])


def product(*parameters, of=()):
    return (layer("Linear" if parameters[0].ndim == 2 else "CMul", parameters=parameters), *of)


def combine(*inputs):
    return (layer("CAddTable"), *inputs)


def lstm_formula(cell):
    if not cell.p:
        return product(cell.recurrentWeight)
    for_input = map(product, np.split(cell.weight, 4), np.split(cell.bias - 1, 4))
    return combine(combine(*for_input), combine(*map(product, np.split(cell.recurrentWeight, 4), np.ones((4, 2)))))


def gru_formula(cell):
    if not cell.p:
        return product(cell.candidateWeight, of=[product(cell.recurrentWeight)])
    reset, update, candidate = map(product, np.split(cell.weight, 3), np.split(cell.bias, 3))
    gates = combine(combine(reset, update), combine(*map(product, np.split(cell.recurrentWeight, 2))))
    return combine(candidate, product(cell.candidateWeight, of=[gates]))


def peephole_formula(cell):
    def gate(name, c=()):
        rows = ("input", "forget", "candidate", "output").index(name)
        terms = [product(np.split(cell.weight, 4)[rows], np.split(cell.bias, 4)[rows])] if cell.p else []
        terms.append(product(getattr(cell, f"{name}Weight")))
        return (
            combine(*terms) if name == "candidate" else combine(*terms, product(getattr(cell, f"{name}Peephole"), of=c))
        )

    return gate("output", [combine(gate("forget"), combine(gate("input"), gate("candidate")))])


@pytest.mark.parametrize("p", [0.0, 0.25])
@pytest.mark.parametrize(
    ("kind", "formula"), [("LSTM", lstm_formula), ("GRU", gru_formula), ("LSTMPeephole", peephole_formula)]
)
def test_parameters_are_found_in_the_layers_of_a_cell(kind, formula, p, load, rng):
    cell, x = getattr(nn, kind)(3, 2, p), rng.standard_normal((2, 4, 3))
    parts = {"cell": cell_graph(formula(cell))} | ({} if p else {"preTopology": product(cell.weight, cell.bias)[0]})
    loaded = load(layer("Recurrent", topology=layer(kind, inputSize=3, hiddenSize=2, outputSize=2, p=p, **parts)))
    assert_close(loaded(x), nn.Recurrent().add(cell).evaluate()(x), 1e-12)
    assert loaded[0].p == p


def test_an_activation_that_a_cell_uses_once_may_have_parameters(load, rng):
    model, x = nn.Recurrent().add(nn.RnnCell(3, 2, nn.PReLU())), rng.standard_normal((2, 4, 3))
    parameters = model.parameters()[0]
    activation = layer("PReLU", parameters=parameters[-1:], nOutputPlane=0)
    cell = layer("RnnCell", inputSize=3, hiddenSize=2, activation=activation)
    assert_close(load(layer("Recurrent", parameters=parameters, topology=cell))(x), model(x), 1e-12)


def test_early_releases_keep_some_parameters_in_attributes(load, rng):
    x, w, b = rng.standard_normal((3, 1, 4))
    parts = {"cmul": layer("CMul", parameters=[w]), "cadd": layer("CAdd", parameters=[b])}
    assert_close(load(layer("Scale", size=[1, 4], **parts))(x), x * w + b, 1e-12)
    rectifier = nn.SReLU([4])
    assert_close(load(layer("SReLU", **rectifier.state_dict()))(x), rectifier(x), 0)


def test_options_that_stop_gradients_get_a_warning(load):
    names = {"inputNames": ["a"], "outputNames": ["a"], "stopGradientLayers": ["a"]}
    with pytest.warns(UserWarning, match="stopGradient"):
        load(layer("StaticGraph", layer("ReLU", name="a"), **names))


def test_message_classes_outlive_a_collection(load):
    for _ in range(2):
        assert load(layer("Sequential", layer("MulConstant", constant=2.0)))(np.ones(1)) == 2
        gc.collect()


def test_names_find_modules_and_stay_out_of_the_keys(load, tmp_path):
    linear = layer("Linear", name="fc", inputSize=2, outputSize=1, parameters=[np.ones((1, 2)), np.ones(1)])
    model = load(layer("Sequential", layer("ReLU"), linear))
    pylayers.save(model, tmp_path / "again")
    for each in model, pylayers.load(tmp_path / "again"):
        assert (each["fc"], each[1].getName(), list(each.state_dict())) == (each[1], "fc", ["1.weight", "1.bias"])
