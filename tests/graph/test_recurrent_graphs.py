"""Recurrent layers as operators: in a Predictor, in an exported file, and with ONNX's attributes."""

import numpy as np
import pytest
from compiling import assert_compiles, assert_exports
from support import assert_close

import pylayers
from pylayers import nn
from pylayers._graph.onnx import apply
from pylayers._graph.tape import Tape

CELLS = {
    "RNN": lambda inputs: nn.RnnCell(inputs, 5, nn.ReLU()),
    "LSTM": lambda inputs: nn.LSTM(inputs, 19, 0.2, None, nn.HardSigmoid()),
    "LSTM with peepholes": lambda inputs: nn.LSTMPeephole(inputs, 5),
    "GRU": lambda inputs: nn.GRU(inputs, 5),
    "GRU as in PyTorch": lambda inputs: nn.GRU(inputs, 40, resetAfter=True),
}


@pytest.mark.parametrize("maskZero", [False, True])
@pytest.mark.parametrize("cell", CELLS)
def test_any_length_compiles_and_exports_as_one_operator(cell, maskZero, rng, tmp_path, always_parallel):
    both = nn.BiRecurrent(nn.JoinTable(3), maskZero=maskZero).add(CELLS[cell](3))
    both.modules[1].reset()
    model = nn.Sequential(both, nn.TimeDistributed(nn.Linear(2 * both.modules[0][0].hiddenSize, 4), maskZero))
    inputs = [rng.standard_normal((*shape, 3)) * (rng.random((*shape, 1)) > 0.4) for shape in [(2, 4), (1, 1), (7, 50)]]
    inputs[2][3] = 0
    steps = assert_compiles(model, inputs)
    assert sum("[packed]" in step for step in steps) == 2  # both directions share the product with the input
    assert assert_exports(model, inputs, tmp_path).count(cell.split()[0]) == 2


def test_a_first_state_is_compiled_and_exported(rng, tmp_path):
    model = nn.Recurrent(maskZero=True).add(nn.LSTM(3, 4)).setHiddenState(list(rng.standard_normal((2, 2, 4))))
    inputs = [rng.standard_normal((2, steps, 3)) * (rng.random((2, steps, 1)) > 0.3) for steps in (3, 9)]
    assert_compiles(model, inputs)
    assert_exports(model, inputs, tmp_path, [1])
    with pytest.raises(ValueError, match="expected a hidden state of shapes"):
        pylayers.Predictor(model)(np.ones((3, 2, 3)))


def test_a_rare_cell_is_unrolled_only_over_a_few_steps(rng):
    model = nn.Recurrent().add(nn.GRU(3, 4, 0, nn.PReLU(4)))
    assert_compiles(model, [rng.standard_normal((2, 5, 3))])
    predictor, x = pylayers.Predictor(model), rng.standard_normal((2, 500, 3))
    assert_close(predictor(x), model.evaluate().forward(x), 1e-5)
    assert len(predictor.explain().splitlines()) < 5


def test_summary_counts_both_products():
    assert nn.Recurrent().add(nn.LSTM(3, 8)).summary((2, 5, 3)).totals["flops"] == 2 * 5 * 4 * 8 * (2 * (3 + 8) + 1)


def test_a_gru_takes_pytorchs_weights(rng):
    torch = pytest.importorskip("torch")
    theirs, ours = torch.nn.GRU(3, 7, batch_first=True).double(), nn.Recurrent().add(nn.GRU(3, 7, resetAfter=True))
    parameters = [getattr(theirs, f"{name}_l0") for name in ("weight_ih", "bias_ih", "weight_hh", "bias_hh")]
    for weight, given in zip(ours.double().parameters()[0], parameters, strict=True):
        weight[...] = given.detach().numpy()
    x, dy = rng.standard_normal((4, 6, 3)), rng.standard_normal((4, 6, 7))
    y = theirs(torch.tensor(x))[0]
    y.backward(torch.tensor(dy))
    assert_close(ours.forward(x), y.detach().numpy(), 1e-12)
    ours.backward(x, dy)
    assert_close(ours.parameters()[1], [parameter.grad.numpy() for parameter in parameters], 1e-12)


def random_node(seed):
    """The kind, inputs and attributes of one of ONNX's recurrent nodes."""
    rng, (kind, gates) = np.random.default_rng(seed), [("RNN", 1), ("GRU", 3), ("LSTM", 4)][seed % 3]
    direction = str(rng.choice(["forward", "reverse", "bidirectional"]))
    count, steps, batch, size = 1 + (direction == "bidirectional"), 4, 3, 5
    shapes = [(steps, batch, 2), (count, gates * size, 2), (count, gates * size, size), (count, 2 * gates * size), ()]
    shapes += [(count, batch, size), (count, batch, size), (count, 3 * size)][: 3 if kind == "LSTM" else 1]
    inputs = [rng.standard_normal(shape) * 0.5 for shape in shapes]
    inputs[4] = rng.integers(0, steps + 1, batch, np.int32)
    inputs[3:] = [given if rng.random() < 0.7 else None for given in inputs[3:]]
    attributes = {"direction": direction, "hidden_size": size}
    if kind != "RNN":
        attributes["linear_before_reset" if kind == "GRU" else "input_forget"] = int(rng.integers(2))
    if rng.random() < 0.4:
        attributes["clip"] = 0.75
    if kind != "RNN" and rng.random() < 0.6:
        rare = str(rng.choice(["Affine", "ScaledTanh", "LeakyRelu", "Elu", "Softsign", "Softplus", "ThresholdedRelu"]))
        attributes["activations"] = ["HardSigmoid", rare, "Softsign"][: gates - 1] * count
        attributes["activation_alpha"] = [0.25, 0.5][: 1 + (not rare.startswith("Soft"))] * count
        attributes["activation_beta"] = [0.5, 0.75][: 1 + (rare in ("Affine", "ScaledTanh"))] * count
    return kind, inputs, attributes


def run_node(kind, inputs, attributes):
    tape = Tape()
    given = [None if array is None else tape.variable(array) for array in inputs]
    return tape, given, apply(tape, kind, 14, given, attributes, 3 if kind == "LSTM" else 2)


def write_node(path, kind, inputs, attributes):
    """A file of one node, whose weights are constants. Return the positions of the other inputs."""
    onnx = pytest.importorskip("onnx")
    names, outputs = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)], list("yhc")[: 2 + (kind == "LSTM")]
    passed = [i for i in (0, 4, 5, 6) if i < len(names) and names[i]]
    constants = [
        onnx.numpy_helper.from_array(x, names[i]) for i, x in enumerate(inputs) if names[i] and i not in passed
    ]
    info, code = onnx.helper.make_tensor_value_info, onnx.helper.np_dtype_to_tensor_dtype
    given = [info(names[i], code(inputs[i].dtype), None) for i in passed]
    results = [info(name, code(inputs[0].dtype), None) for name in outputs]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(kind, names, outputs, **attributes)], "g", given, results, constants
    )
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 14)], ir_version=8), path)
    return passed


@pytest.mark.parametrize("seed", range(30))
def test_a_loaded_node_is_made_of_cells_that_compute_and_train_as_it_does(seed, rng, tmp_path):
    kind, inputs, attributes = random_node(seed)
    attributes = {name: x for name, x in attributes.items() if name in ("direction", "linear_before_reset")}
    if seed % 4 == 1 and len(inputs) < 8:
        attributes["activations"] = ["HardSigmoid", "Relu"][kind == "RNN" :] * len(inputs[1])
    if seed % 2:
        attributes["layout"] = 1
        inputs = [x.swapaxes(0, 1) if i in (0, 5, 6) and x is not None else x for i, x in enumerate(inputs)]
    passed = write_node(tmp_path / "node.onnx", kind, inputs, attributes)
    pylayers.save(pylayers.load(tmp_path / "node.onnx"), tmp_path / "saved")
    model, x = pylayers.load(tmp_path / "saved"), [inputs[i] for i in passed] if len(passed) > 1 else inputs[0]
    assert len(model.findModules(nn.Cell)) == len(inputs[1])
    tape, given, results = run_node(kind, inputs, attributes)
    seeds = [rng.standard_normal(value.shape) for value in results]
    gradients = tape.backward(zip(results, seeds, strict=True))
    assert_close(model.forward(x), [value.array for value in results], 1e-12)
    dx = model.backward(x, seeds)
    for i, d in zip(passed, dx if len(passed) > 1 else [dx], strict=True):
        if i != 4:
            assert_close(d, gradients[given[i]], 1e-12)
    found = np.concatenate([cell.gradWeight for cell in model.findModules(nn.Cell)])
    assert_close(np.sort(found, None), np.sort(gradients[given[1]], None), 1e-12)  # the gates are in another order
    assert_compiles(model, [x])


@pytest.mark.parametrize("seed", range(36))
def test_onnx_nodes_agree_with_onnx_runtime(seed, tmp_path):
    onnxruntime, (kind, inputs, attributes) = pytest.importorskip("onnxruntime"), random_node(seed)
    got = [value.array for value in run_node(kind, inputs, attributes)[2]]
    inputs = [x.astype(np.float32) if x is not None and x.dtype.kind == "f" else x for x in inputs]
    feeds = {f"x{i}": inputs[i] for i in write_node(tmp_path / "node.onnx", kind, inputs, attributes)}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    assert_close(got, onnxruntime.InferenceSession(tmp_path / "node.onnx", options).run(None, feeds), 1e-5)
    assert_close(got, pylayers.load(tmp_path / "node.onnx").forward(feeds), 1e-5)


@pytest.mark.parametrize("seed", range(36))
def test_gradients_of_onnx_nodes(seed, rng):
    kind, inputs, attributes = random_node(seed)
    tape, given, results = run_node(kind, inputs, attributes)
    seeds = [rng.standard_normal(value.shape) for value in results]
    gradients = tape.backward(zip(results, seeds, strict=True))
    for position, x in enumerate(inputs):
        if x is None or x.dtype.kind != "f":
            continue
        direction, totals = rng.standard_normal(x.shape), []
        for step in 1e-7, -1e-7:
            moved = run_node(kind, [*inputs[:position], x + step * direction, *inputs[position + 1 :]], attributes)[2]
            totals.append(sum(np.vdot(value.array, dy) for value, dy in zip(moved, seeds, strict=True)))
        slope = np.vdot(gradients[given[position]], direction)
        assert slope == pytest.approx((totals[0] - totals[1]) / 2e-7, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("reduction", [nn.MaskedLast, nn.MaskedMax, nn.MaskedMean])
def test_padding_changes_nothing_in_a_text_classifier(reduction, rng, tmp_path):
    lstm = nn.BiRecurrent(nn.JoinTable(3), maskZero=True).add(nn.LSTM(4, 3))
    model = nn.Sequential(nn.LookupTable(9, 4, maskZero=True), lstm, reduction(), nn.Linear(6, 2)).double()
    padded, dy, alone = np.array([[3, 9, 1, 0, 0], [0, 0, 5, 0, 2]]), rng.standard_normal((2, 2)), model.clone()
    y = model.forward(padded)
    model.backward(padded, dy)
    for sample, words in enumerate(padded):
        assert_close(alone.forward(words[words > 0][None])[0], y[sample], 1e-12)
        alone.backward(words[words > 0][None], dy[sample][None])
    assert_close(model.parameters()[1], alone.parameters()[1], 1e-12)
    inputs = [padded, rng.integers(0, 3, (20, 2)), rng.integers(0, 10, (1, 40))]
    assert_compiles(model, inputs)
    assert_exports(model, inputs, tmp_path)
