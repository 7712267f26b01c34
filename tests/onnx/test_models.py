"""A loaded ONNX model is an ordinary module: its inputs, its names, training it, and writing it again."""

import cProfile
import pickle
import pstats
import re

import numpy as np
import pytest
from drafts import Draft, convnet, dense, encoder, kinds, session_of
from onnx import TensorProto
from support import assert_close, run_python

import pylayers
from pylayers import nn, optim
from pylayers._command import main
from pylayers._trees import leaves

every_network = pytest.mark.parametrize("network", [encoder, convnet])


@pytest.fixture
def draft(tmp_path):
    return Draft(tmp_path)


def branching(draft):
    x, flag = draft.input("x", ["batch", 4]), draft.input("flag", [], bool)
    hidden = dense(x, 4, 4, "shared")
    then, otherwise = draft.branch(lambda: dense(hidden, 4, 2, "left")), draft.branch(lambda: x @ draft.weight(4, 2))
    return flag.If(then_branch=then, else_branch=otherwise).Sin()


def general(draft):
    """Weights that no layer takes, a constant, and a cast."""
    x, counts = draft.input("x", ["batch", 3]), draft.input("counts", ["batch", 1], np.int32)
    y = draft.node("Einsum", x, draft.weight(3, 2, 2), equation="bi,ijk->bj")
    return (y.Max(draft.weight(2)) * counts.Cast(to=TensorProto.FLOAT) + draft.constant([0.0, -1e4]).Tanh()).Cos()


@every_network
@pytest.mark.parametrize("in_nodes", [False, True])
def test_it_agrees_at_every_size_in_one_program(tmp_path, network, in_nodes):
    draft = Draft(tmp_path, in_nodes=in_nodes)
    model = draft.check(network(draft))
    assert isinstance(model, nn.Graph) and not any(module.train for module in model.listModules())
    predictor, session = pylayers.Predictor(draft.path), session_of(draft.path)
    for batch, size in (1, 1), (2, 7), (1, 5):
        feeds = draft.example(batch=batch, length=size, height=size, width=size + 1)
        assert_close(predictor(feeds), session.run(None, feeds), 2e-5)
        assert "[Python]" not in predictor.explain()


def test_the_forms_of_an_input(draft):
    a, b = draft.input("a", ["n", 2]), draft.input("b", [2], np.int32)
    model = draft.load(a.Add(b.Cast(to=TensorProto.FLOAT), name="sum"), b.Neg(name="negated"))
    assert (model.input_names, model.output_names) == (["a", "b"], ["sum", "negated"])
    assert (model.input_shapes, model.input_types) == ([["n", 2], [2]], [np.float32, np.int32])
    x, counts = np.ones((1, 2)), np.array([1, 2])
    for run in model.forward, pylayers.Predictor(model):
        for given in {"b": counts, "a": x}, [x, counts], (x, counts * 1.0), [[[1, 1]], [1, 2]]:
            total, negated = run(given)
            assert (total.tolist(), total.dtype) == ([[2, 3]], np.float32)
            assert (negated.tolist(), negated.dtype) == ([-1, -2], np.int32)


def test_one_input_is_also_taken_as_it_is(draft):
    model = draft.load(draft.input("x", [2]).Neg())
    for run in model.forward, pylayers.Predictor(model):
        for given in np.array([1, 2]), [1, 2], [np.array([1, 2])], {"x": [1, 2]}:
            assert run(given).tolist() == [-1, -2]


IDS = np.ones((2, 3), int)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"ids": IDS}, "'mask' is missing"),
        ([IDS], "'mask' is missing"),
        (IDS, "'mask' is missing"),
        ([IDS] * 3, "but got 3"),
        ({"ids": IDS, "mask": IDS, "types": IDS}, "no input 'types'"),
        ([IDS, IDS[0]], r"'mask' of shape \(batch, length\), got \(3,\)"),
        ([IDS / 2, IDS], "'ids' to hold numbers of int64, got 0.5"),
        ([IDS * 11, IDS], r"\['words'\] > LookupTable.*got 11"),
    ],
)
def test_a_bad_input_is_refused_by_name(draft, given, message):
    model = draft.load(encoder(draft))
    for run in model.forward, pylayers.Predictor(model):
        with pytest.raises(ValueError, match=message):
            run(given)


def test_results_are_the_callers(draft):
    x, weight = draft.input("x", [2]), draft.weight(2)
    y = x.Relu()
    model, given = draft.load(y, y.Identity(), weight.Identity(), x.Shape()), np.float32([-1, 1])
    for run in model.forward, pylayers.Predictor(model):
        before = [array.copy() for array in run(given)]
        for array in run(given):
            array += 1
        assert_close([given, run(given)], [np.float32([-1, 1]), before], 0)


def test_cutting_at_named_tensors(draft):
    whole, feeds = draft.load(encoder(draft)), draft.example()
    body = pylayers.load(draft.path, outputs="pooled")
    assert body.output_names == ["pooled"] and "scores" not in body
    assert_close(whole["scores"].forward(body.forward(feeds)), whole.forward(feeds), 0)
    # One that is inside a pattern, or only a step on the way to a layer's result, keeps its own value.
    product, hidden = pylayers.load(draft.path, outputs=["widen", "hidden"]).forward(feeds)
    assert_close(nn.GELU().forward(product + whole["widen"].bias), hidden, 1e-6)
    words = pylayers.load(draft.path, outputs=["words"])
    assert words.input_names == ["ids"]
    assert_close(words.forward(feeds), words.forward(feeds["ids"]), 0)
    with pytest.raises(ValueError, match=r"no tensor named 'pool'; the nearest names are 'pooled'"):
        pylayers.load(draft.path, outputs=["pool"])


def test_modules_have_the_files_names(draft):
    model = draft.load(convnet(draft))
    assert isinstance(model["stem"], nn.SpatialConvolution) and model["stem"].getName() == "stem"
    norm = [f"norm.{name}" for name in ("weight", "bias", "running_mean", "running_var")]
    assert list(model.state_dict()) == ["stem.weight", *norm, "mix.weight", "mix.bias", "scores.weight", "scores.bias"]
    assert "[7] scores: Linear(4, 2)" in repr(model) and repr(model).startswith("Model(image -> scores)")
    assert model.summary((1, 2, 5, 5)).totals["parameters"] == 72 + 8 + 20 + 10
    model["scores"] = nn.Linear(4, 7)
    assert model.forward(draft.example()).shape == (3, 7) and "scores.weight" in model.state_dict()


@pytest.mark.parametrize("in_nodes", [False, True])
def test_only_weights_are_parameters(tmp_path, in_nodes):
    draft = Draft(tmp_path, in_nodes=in_nodes)
    x = (draft.input("x", ["batch", 3, 3]) - draft.constant([0.4, 0.5, 0.6])) / draft.constant([0.2, 0.3, 0.1])
    y = (x @ draft.weight(3, 3)) * 0.25 * draft.constant(np.tri(3)) + draft.constant(-1e9 * np.tri(3, k=-1))
    model = draft.check(y.Softmax().Reshape([0, 9]).Max(draft.weight(9)))
    assert [weight.shape for weight in model.parameters()[0]] == [(3, 3), (9,)]


def test_tied_weights_stay_tied(draft):
    table = draft.weight(5, 4)
    model = draft.check(table.Gather(draft.input("ids", ["n"], np.int64, high=5)) @ table.Transpose())
    assert kinds(model) == ["LookupTable", "Linear"]
    pylayers.save(model, saved := draft.path.with_suffix(".safetensors"))
    for copy in model, pylayers.load(saved), pickle.loads(pickle.dumps(model)):
        assert copy.getParameters()[0].size == 20


@pytest.mark.parametrize("network", [encoder, convnet, branching, general])
@pytest.mark.parametrize("mode", ["evaluate", "training"])
def test_gradients_in_double_precision(draft, rng, network, mode):
    model = getattr(draft.load(network(draft)).double(), mode)()
    weights, gradients = model.getParameters()
    for flag in False, True:
        feeds = {name: x.astype(float) if x.dtype.kind == "f" else x for name, x in draft.example().items()}
        feeds |= {"flag": np.array(flag)} if "flag" in feeds else {}
        y = model.forward(feeds)
        assert y.dtype == pylayers.Predictor(model)(feeds).dtype == np.float64
        dy = rng.standard_normal(y.shape)
        dx = model.zeroGradParameters().backward(feeds, dy)
        for array, gradient in (weights, gradients), *((x, dx[name]) for name, x in feeds.items() if x.dtype == float):
            direction, losses = rng.standard_normal(array.shape), []
            for step in 1e-6, -2e-6:
                array += step * direction
                losses.append((model.forward(feeds) * dy).sum())
            array += 1e-6 * direction
            assert (losses[0] - losses[1]) / 2e-6 == pytest.approx((gradient * direction).sum(), rel=1e-6)


def test_fine_tuning_a_frozen_body_and_then_all_of_it(draft):
    draft.save(convnet(draft))
    body, loss = pylayers.load(draft.path, outputs=["pooled"]).freeze(), nn.CrossEntropyCriterion(zeroBased=True)
    tuned, before = nn.Sequential(body, nn.Linear(4, 2)), body.state_dict()
    labels = np.arange(32) % 2
    x = draft.example(batch=32)["image"] + np.float32(labels[:, None, None, None])
    pylayers.fit(tuned, loss, x, labels, epochs=2)
    assert_close(list(body.state_dict().values()), list(before.values()), 0)
    pylayers.fit(tuned.unFreeze(), loss, x, labels, epochs=60, method=optim.Adam(0.03))
    assert all((array != before[name]).any() for name, array in body.state_dict().items())
    pylayers.export_onnx(tuned, draft.path, x[:2])
    assert (session_of(draft.path).run(None, {"image": x})[0].argmax(1) == labels).mean() > 0.9


def test_fit_takes_named_inputs_and_resumes(draft, tmp_path):
    draft.save(encoder(draft))
    x, labels, loss = draft.example(batch=12), np.arange(12) % 3, nn.CrossEntropyCriterion(zeroBased=True)
    straight, interrupted, resumed = (pylayers.load(draft.path) for _ in range(3))
    pylayers.fit(straight, loss, x, labels, epochs=3, batch_size=4, seed=1)
    for model, epochs in (interrupted, 1), (resumed, 3):
        pylayers.fit(model, loss, x, labels, epochs=epochs, batch_size=4, seed=1, checkpoint=tmp_path / "checkpoint")
    assert_close(resumed.parameters()[0], straight.parameters()[0], 0)
    assert (resumed["query"].weight != interrupted["query"].weight).any()


@pytest.mark.parametrize("network", [encoder, convnet, branching, general])
@pytest.mark.parametrize("is_double", [False, True])
def test_copies_give_the_same_bits(draft, network, is_double):
    model, feeds = draft.check(network(draft)), draft.example()
    pylayers.save(model.double() if is_double else model, saved := draft.path.with_suffix(".safetensors"))
    for copy in pylayers.load(saved), pickle.loads(pickle.dumps(model)), model.clone():
        assert (repr(copy), copy.input_shapes, copy.names) == (repr(model), model.input_shapes, model.names)
        assert list(copy.state_dict()) == list(model.state_dict())
        np.testing.assert_array_equal(copy.forward(feeds), model.forward(feeds), strict=True)
    predictor = pylayers.Predictor(model)
    assert_close(predictor(feeds), pickle.loads(pickle.dumps(predictor))(feeds), 0)


def test_loading_saving_and_running_need_no_onnx_package(draft):
    expected = draft.load(encoder(draft)).forward([IDS, IDS])
    code = f"""
        import sys
        sys.modules.update(dict.fromkeys(["onnx", "google", "google.protobuf"]))
        import pylayers
        path = {str(draft.path)!r}
        pylayers.save(pylayers.load(path), path)
        print(*pylayers.Predictor(path)(dict.fromkeys(["ids", "mask"], {IDS.tolist()})).flat)
    """
    assert_close(np.float32(run_python(code).split()), expected.ravel(), 1e-5)


@pytest.mark.parametrize("network", [encoder, convnet, general])
@pytest.mark.parametrize("form", [dict, lambda feeds: [*feeds.values()], lambda feeds: dict(reversed(feeds.items()))])
def test_exporting_again_keeps_names_types_and_free_axes(draft, tmp_path, network, form):
    model, path = draft.load(network(draft)), tmp_path / "again.onnx"
    pylayers.export_onnx(model, path, form(draft.example(batch=1)))
    again, feeds = pylayers.load(path), draft.example(batch=4, length=6, height=2, width=5)
    for name in "input_names", "input_shapes", "input_types", "output_names":
        assert getattr(again, name) == getattr(model, name)
    assert_close([again.forward(feeds), *session_of(path).run(None, feeds)], [model.forward(feeds)] * 2, 2e-5)


def test_an_export_inside_a_larger_model_may_fix_its_axes(draft):
    draft.save(encoder(draft))
    tuned = nn.Sequential(pylayers.load(draft.path, outputs="pooled"), nn.Linear(8, 5))
    pylayers.export_onnx(tuned, draft.path, [IDS, IDS])
    assert [x.shape for x in session_of(draft.path).get_inputs()] == [["batch", "length"]] * 2
    pylayers.export_onnx(tuned, draft.path, [IDS, IDS], free_axes={"ids": [0], "mask": [0]})
    assert [x.shape for x in session_of(draft.path).get_inputs()] == [["batch", 3]] * 2


def beside_its_mask(draft):
    draft.save(encoder(draft))
    return nn.Sequential(nn.ConcatTable(pylayers.load(draft.path), nn.SelectTable("mask")))


def test_an_export_keeps_the_free_axes_of_a_model_in_a_branch(draft):
    tuned, longer = beside_its_mask(draft), np.tile(IDS, 2)
    pylayers.export_onnx(tuned, draft.path, {"mask": IDS, "ids": IDS})
    feeds = {"ids": longer, "mask": np.ones_like(longer)}
    assert_close(session_of(draft.path).run(None, feeds), leaves(tuned.forward(feeds)), 2e-5)


def test_the_command_finds_the_inputs_of_a_model_in_a_branch(draft, tmp_path):
    pylayers.save(beside_its_mask(draft), path := tmp_path / "tuned.safetensors")
    assert main(["convert", str(path), str(draft.path), "--shape", "2,3"]) == 0
    assert [x.shape for x in session_of(draft.path).get_inputs()] == [["batch", "length"]] * 2


def test_a_predictor_knows_the_names_in_its_file(draft):
    model = draft.load(encoder(draft))
    predictor = pylayers.Predictor(model)
    assert (predictor.input_names, predictor.output_names) == (["ids", "mask"], model.output_names)
    assert pylayers.Predictor(nn.Tanh()).input_names is None
    with pytest.raises(AttributeError, match=r"use a call, as in predictor\(input\)"):
        predictor.run(None, {})


def test_an_export_says_that_it_keeps_one_branch(draft):
    model, feeds = draft.load(branching(draft)), draft.example()
    with pytest.warns(UserWarning, match="only the branch that the example takes"):
        pylayers.export_onnx(model, draft.path, feeds)
    assert_close(session_of(draft.path).run(None, feeds), model.forward(feeds), 1e-5)


def test_the_command(draft, tmp_path, monkeypatch, capsys):
    def command(line):
        assert main(line.split()) == 0
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    model, feeds = draft.load(y := encoder(draft)), draft.example()
    text = command("inspect model.onnx --shape 2,5")
    assert "input mask: int64 (batch, length)" in text and "pooled: Tanh()  -> pooled" in text and "(2, 5, 8)" in text
    for name in re.findall(r"  -> (\S+)$", text, re.MULTILINE):
        pylayers.load(draft.path, outputs=name).forward(feeds)
    np.savez("inputs.npz", **feeds)
    for name in "copy.safetensors", "copy.onnx":
        command(f"convert model.onnx {name} --shape 1,4")
        command(f"run {name} inputs.npz -o outputs.npz")
        with np.load("outputs.npz") as outputs:
            assert_close(outputs["scores"], model.forward(feeds), 1e-5)
    command("run model.onnx inputs.npz -o pooled.npy --cut pooled")
    assert np.load("pooled.npy").shape == (3, 8)
    assert "ScaledDotProductAttention" in command("bench model.onnx --shape 1,4 --seconds 0")
    draft.save(y.Unheard())
    assert "unknown operators: Unheard" in command("inspect model.onnx")


def test_a_layer_that_no_gradient_reaches_gets_a_warning(draft):
    grid = np.float32(0.1), np.int8(0)
    hidden = draft.input("x", ["batch", 3]).MatMul(draft.weight(3, 3), name="first")
    scores = hidden.QuantizeLinear(*grid).DequantizeLinear(*grid) @ draft.weight(3, 2)
    model, x, dy = draft.load(scores), np.ones((4, 3)), np.ones((4, 2))
    model.forward(x)
    (frozen := model.clone())["first"].freeze()
    with pytest.warns(UserWarning, match="first will not train"):
        model.backward(x, dy)
    for quiet in model, frozen:
        quiet.forward(x)
        quiet.backward(x, dy)


def test_ten_times_the_inputs_take_ten_times_the_calls(tmp_path):
    calls = []
    for count in 2, 6, 60:  # the first only imports what is needed
        draft = Draft(tmp_path)
        path = draft.save(draft.node("Sum", *(draft.input(f"x{index}", ["batch", 2]) for index in range(count))))
        with cProfile.Profile() as profile:
            model, feeds = pylayers.load(path), draft.example()
            model.backward(feeds, model.forward(feeds))
            pylayers.Predictor(model)(feeds)
            pylayers.export_onnx(model, path, feeds)
        calls.append(pstats.Stats(profile).total_calls)
    assert calls[2] < 12 * calls[1]


def test_an_export_says_which_sizes_it_does_not_serve(draft):
    x = draft.input("x", ["length"])
    model = draft.load(x.Shape().Less([8]).If(then_branch=draft.branch(x.Sin), else_branch=draft.branch(x.Cos)))
    with pytest.warns(UserWarning, match="far below the example's along axis 0 of 'x'"):
        pylayers.export_onnx(model, draft.path, np.ones(40))
    assert session_of(draft.path).run(None, draft.example(length=9))[0].shape == (9,)
    with pytest.warns(UserWarning, match="fixes axis 0 of 'x'"):
        pylayers.export_onnx(model, draft.path, np.ones(6))
