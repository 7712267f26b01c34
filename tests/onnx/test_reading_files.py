"""What an ONNX file may hold, and the files that are refused."""

import pickle
import tracemalloc

import numpy as np
import onnx
import pytest
from drafts import Draft, Tensor, convnet, dense, encoder, kinds
from onnx import TensorProto, helper
from support import assert_close, calls_and_depth

import pylayers
from pylayers import nn

EXTERNAL = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}


@pytest.fixture
def draft(tmp_path):
    return Draft(tmp_path)


def loaded(message, path):
    path.write_bytes(message.SerializeToString())
    return pylayers.load(path)


def test_it_is_known_by_its_content(draft):
    path = draft.save(convnet(draft))
    assert pylayers.load(path.rename(path.with_suffix(".t7"))).input_names == ["image"]


@pytest.mark.parametrize("opset", [7, 9, 11, 13, 18, 21])
def test_operators_mean_what_their_opset_says(tmp_path, opset):
    draft = Draft(tmp_path, opset)
    x = draft.input("x", ["batch", 2, 3])
    x = x.Clip(min=-1.0, max=0.5) if opset < 11 else x.Clip(-1.0, 0.5)
    x = x.Pad(pads=[0, 1, 0, 0, 0, 2]) if opset < 11 else x.Pad([0, 1, 0, 0, 0, 2])
    x = x.Softmax(axis=1) + (x.ReduceMean(axes=[1]) if opset < 18 else x.ReduceMean([1]))
    draft.check(x.Unsqueeze(axes=[1]) if opset < 13 else x.Unsqueeze([1]))


def test_the_newest_opset(tmp_path):
    draft = Draft(tmp_path, onnx.defs.onnx_opset_version())
    assert kinds(draft.load(dense(draft.input("x", [1, 2]), 2, 3, "fc").Gelu().Swish())) == ["Linear", "GELU", "SiLU"]


def test_an_opset_before_7_is_converted(tmp_path):
    draft = Draft(tmp_path, 6)
    x = draft.input("x", [2, 4, 3]).Add(draft.constant([1.0, 2.0, 3.0], "shift"), broadcast=1)
    draft.inputs.append(helper.make_tensor_value_info("shift", TensorProto.FLOAT, [3]))  # as all files then did
    model = draft.load(x.Relu())
    assert model.input_names == ["x"]
    assert model.forward(np.zeros((2, 4, 3)))[1, 0].tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match=r"opset 6.*failed"):
        draft.load(x.Gelu())


def function(name, nodes, inputs=("x",), **options):
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, inputs, ["y"], nodes, opsets, **options)


def test_local_functions_are_inlined(draft):
    leaky = helper.make_node("LeakyRelu", ["x"], ["y"])
    leaky.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT))
    leaky.attribute[0].ref_attr_name = "slope"
    block = [
        helper.make_node("MatMul", ["x", "w"], ["h"], "fc"),
        helper.make_node("Leaky", ["h"], ["y"], domain="local"),
    ]
    draft.functions += [
        function("Leaky", [leaky], attribute_protos=[helper.make_attribute("slope", 0.5)]),
        function("Block", block, ["x", "w"]),
    ]
    y = draft.input("x", ["batch", 3])
    for name in "first", "second":
        y = y.Block(draft.weight(3, 3), domain="local", name=name)
    model = draft.check(y.Leaky(domain="local", slope=0.25))
    assert kinds(model) == ["Linear", "LeakyReLU"] * 2 + ["LeakyReLU"]
    assert list(model.state_dict()) == ["first/fc.weight", "second/fc.weight"]
    assert kinds(pylayers.load(draft.path, outputs="first")) == ["Linear", "LeakyReLU"]


def test_functions_may_not_recur_or_multiply_without_end(draft, monkeypatch):
    x = draft.input("x", [1])
    draft.functions = [function("Again", [helper.make_node("Again", ["x"], ["y"], domain="local")])]
    with pytest.raises(ValueError, match="calls itself"):
        draft.load(x.Again(domain="local"))
    monkeypatch.setattr("pylayers._files.onnx.reading.parsing.MAX_NODES", 1000)
    message = draft.message(x)
    for level in range(30):
        inner = {"op_type": f"F{level + 1}", "domain": "local"} if level < 29 else {"op_type": "Neg"}
        calls = [helper.make_node(inputs=[a], outputs=[b], **inner) for a, b in ("xh", "hy")]
        message.functions.append(function(f"F{level}", calls))
    message.graph.node[0].op_type = "F0"
    with pytest.raises(ValueError, match="more than 1,000 nodes"):
        loaded(message, draft.path)


def test_halves_are_computed_as_float32(tmp_path):
    draft = Draft(tmp_path, dtype=np.float16)
    model = draft.check(encoder(draft), tolerance=2e-2)
    assert {weight.dtype for weight in model.parameters()[0]} == {np.dtype(np.float32)}
    assert {"GELU", "LayerNormalization", "ScaledDotProductAttention"} <= set(kinds(model))
    feeds = draft.example()
    model.backward(feeds, np.ones_like(model.forward(feeds)))
    assert model["scores"].gradBias.tolist() == [3] * 3
    assert model.double().forward(feeds).dtype == np.float64


@pytest.mark.parametrize("name", ["FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16", "INT8", "INT32", "INT64", "UINT64", "BOOL"])
@pytest.mark.parametrize("count", [0, 3, 100])
def test_elements_in_the_fields_for_their_type(draft, name, count):
    values = np.arange(count) % 2 if name == "BOOL" else np.arange(count) - (0 if name[0] == "U" else 50)
    draft.initializers.append(helper.make_tensor("values", getattr(TensorProto, name), [count], values.tolist()))
    y = Tensor(draft, "values").Cast(to=TensorProto.FLOAT) + draft.input("x", [1])
    assert draft.load(y).forward([0]).tolist() == values.tolist()


def test_nodes_may_come_in_any_order(draft):
    y = encoder(draft)
    expected = draft.load(y).forward(feeds := draft.example())
    draft.nodes.reverse()
    assert_close(draft.load(y).forward(feeds), expected, 1e-6)


def test_a_cycle_and_loose_ends(draft):
    x = draft.input("x", [1])
    y = x.Add(Tensor(draft, "later")).Neg(name="end")
    with pytest.raises(ValueError, match="no node, input or initializer gives the tensor 'later'"):
        draft.load(y)
    y.Relu(name="later")
    with pytest.raises(ValueError, match="form a cycle"):
        draft.load(y)
    draft.nodes = []
    with pytest.raises(ValueError, match="'twice' is given twice"):
        draft.load(x.Neg(name="twice"), x.Relu(name="twice"))
    with pytest.raises(ValueError, match="no outputs"):
        draft.nodes = []
        draft.load()


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data(draft, one_file):
    y = convnet(draft)
    inside = draft.load(y).state_dict()
    outside = pylayers.load(draft.save(y, **EXTERNAL, all_tensors_to_one_file=one_file)).state_dict()
    assert len(list(draft.path.parent.iterdir())) > 1
    assert_close(list(outside.values()), list(inside.values()), 0)


def test_external_data_in_a_cache_of_links(draft, tmp_path):
    """As the Hugging Face hub's client keeps it."""
    draft.save(convnet(draft), **EXTERNAL)
    for folder in "blobs", "snapshot":
        (tmp_path / folder).mkdir()
    for number, name in enumerate(["model.onnx", "weights.bin"]):
        (tmp_path / "snapshot" / name).symlink_to((tmp_path / name).rename(tmp_path / "blobs" / str(number)))
    assert pylayers.load(tmp_path / "snapshot" / "model.onnx").output_names == ["scores"]


def test_external_data_that_is_missing_short_or_elsewhere(draft, tmp_path):
    draft.save(convnet(draft), **EXTERNAL)
    message, folder = onnx.load(draft.path, load_external_data=False), tmp_path / "inner"
    folder.mkdir()
    (folder / "link.bin").symlink_to(tmp_path / "weights.bin")
    (folder / "short.bin").write_bytes((tmp_path / "weights.bin").read_bytes()[:-1])
    outside = dict.fromkeys(["../weights.bin", str(tmp_path / "weights.bin"), "link.bin"], "lies outside")
    for location, cause in {**outside, "weights.bin": "is missing", "short.bin": "is truncated"}.items():
        for tensor in message.graph.initializer:
            tensor.external_data[0].value = location
        with pytest.raises(ValueError, match=f"{location}', {cause}"):
            loaded(message, folder / "model.onnx")


def test_unknown_operators_are_named_together(draft):
    x = dense(draft.input("x", ["batch", 2]), 2, 2, "fc").Relu(name="known")
    model = draft.load(x.Mystery(domain="local", name="odd", level=3).Unheard(name="last"))
    assert "odd: Operator(local.Mystery, level=3)" in repr(model) and model.parameters()[0][0].shape == (2, 2)
    for run in model.forward, pylayers.Predictor(model):
        with pytest.raises(ValueError, match=r"lacks: Unheard, local\.Mystery;"):
            run(draft.example())
    assert pylayers.load(draft.path, outputs="known").forward(draft.example()).shape == (3, 2)
    model["odd"], model["last"] = nn.Identity(), nn.Identity()
    assert model.forward(draft.example()).shape == (3, 2)


def test_a_malformed_node_is_named_when_it_runs(draft):
    model = draft.load(draft.input("x", [2, 2]).Relu(name="odd", slope=2).Transpose(perm=[0, 5]))
    with pytest.raises(ValueError, match=r"odd.*unknown attribute 'slope'"):
        model.forward(np.ones((2, 2)))


def test_every_truncation_is_refused(draft):
    data = draft.save(convnet(draft)).read_bytes()
    for length in range(0, len(data) - 12, 7):  # the last bytes only declare a domain that is not used
        draft.path.write_bytes(data[:length])
        with pytest.raises(ValueError, match=r"model\.onnx"):
            pylayers.load(draft.path)


def test_a_file_that_is_cut_between_two_opsets_is_refused(draft):
    message = draft.message(draft.input("x", [2, 3, 4]).Softmax(axis=1))
    message.opset_import.reverse()
    data = message.SerializeToString()
    for length in range(len(data) - 20, len(data)):
        draft.path.write_bytes(data[:length])
        with pytest.raises(ValueError, match="truncated"):
            pylayers.load(draft.path)


@pytest.mark.parametrize("network", [encoder, convnet])
def test_damage_gives_a_model_or_a_value_error(draft, rng, network):
    data, feeds = np.fromfile(draft.save(network(draft)), np.uint8), draft.example()
    refused = 0
    for _ in range(60):
        damaged = data.copy()
        damaged[rng.integers(len(data))] = rng.integers(256)
        damaged.tofile(draft.path)
        try:
            pylayers.load(draft.path).forward(feeds)
        except ValueError:
            refused += 1
    assert refused > 10


def test_a_tensor_may_not_claim_more_than_it_holds(draft):
    y = draft.input("x", [1]) + draft.weight(4, name="w")
    draft.initializers[0].dims[0] = 2**40
    with pytest.raises(ValueError, match=r"'w'.*1099511627776.*16 bytes"):
        draft.load(y)


LARGE = {
    "filled": lambda draft: draft.node("ConstantOfShape", [4000, 4000]).Cos(),
    "expanded": lambda draft: draft.constant(1.0).Expand([4000, 4000]).Cos(),
    "tiled": lambda draft: draft.constant([[1.0]]).Tile([4000, 4000]),
    "range": lambda draft: draft.node("Range", 0.0, 16e6, 1.0),
    "outer product": lambda draft: draft.constant(1.0).Expand([4000, 1]) * draft.constant(1.0).Expand([4000]),
    "padded": lambda draft: draft.constant([[1.0]]).Pad([0, 0, 4000, 4000]),
    "doubled": lambda draft: doubled(draft.weight(2), 23),
}


def doubled(x, times):
    return doubled(x.Concat(x, axis=0), times - 1) if times else x


@pytest.mark.parametrize("make", LARGE.values(), ids=LARGE)
def test_large_constants_are_not_folded(draft, make):
    path = draft.save(draft.input("x", [1]) + make(draft))
    pylayers.load(path)  # for the imports
    pylayers.release_memory()
    tracemalloc.start()
    try:
        model = pylayers.load(path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20e6 and len(pickle.dumps(model)) < 20e6


STEPS = {
    "sums": lambda x, y, weight: x + y,
    "squares": lambda x, y, weight: y * y,
    "one weight": lambda x, y, weight: y @ weight,
    "sizes": lambda x, y, weight: y.Relu().Reshape(y.Shape()),
}


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_ten_times_the_nodes_take_ten_times_the_calls_and_no_more_stack(tmp_path, step):
    costs = []
    for length in 1, 40, 400:  # the first is for the imports
        draft = Draft(tmp_path)
        y = x = draft.input("x", ["batch", 2])
        weight = draft.weight(2, 2)
        for _ in range(length):
            y = step(x, y, weight)
        draft.nodes.reverse()
        costs.append(calls_and_depth(pylayers.load, draft.save(y)))
    assert costs[2][0] < 11 * costs[1][0] and costs[2][1] <= costs[1][1] + 10
