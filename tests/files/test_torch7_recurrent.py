"""The recurrent classes of torch-rnn and Element-Research's rnn, against their formulas in the saved layouts."""

import pickle

import numpy as np
import pytest
from model_files import lua, serialize
from support import assert_close

import pylayers
from pylayers import nn, torch7
from pylayers.testing import check_gradients

T, N, D, H = 5, 3, 4, 2


@pytest.fixture
def load(tmp_path):
    def load(value):
        (tmp_path / "file.t7").write_bytes(serialize(value))
        return pylayers.load(tmp_path / "file.t7")

    return load


@pytest.fixture
def x(rng):
    """Steps of (T, N, D), with padding at the start of one sequence, inside another and at the end of the third."""
    x = rng.standard_normal((T, N, D))
    x[:2, 0] = x[2, 1] = x[-1, 2] = 0
    return x


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def is_real(x):
    return x.any(-1, keepdims=True)


def unroll(step, x, resets=False):
    h, c, outputs = np.zeros((x.shape[1], H)), np.zeros((x.shape[1], H)), []
    for row in x:
        h, c = (state * (is_real(row) if resets else 1) for state in step(row, h, c))
        outputs.append(h)
    return np.array(outputs)


def linear(rng, inputs, outputs, bias=True):
    fields = {"weight": rng.standard_normal((outputs, inputs))}
    return lua("Linear", **fields, bias=rng.standard_normal(outputs)) if bias else lua("LinearNoBias", **fields)


def affine(saved, x):
    return x @ saved.fields["weight"].T + saved.fields.get("bias", 0)


def after_dropout(module):
    return lua("Sequential", lua("Dropout", p=0, v2=True), module)


def cell(name, network, masked, **fields):
    network = lua("MaskZero", network, nInputDim=1) if masked else network
    return lua(name, network, recurrentModule=network, inputSize=D, outputSize=H, step=1, **fields)


def fast_lstm(rng, masked=False, pieces=1):
    """With dropout it has four pieces, one for each gate."""
    of_x, of_h = ([linear(rng, size, 4 * H // pieces, size == D) for _ in range(pieces)] for size in (D, H))
    i2g, o2g = (parts[0] if pieces == 1 else lua("Sequential", lua("ParallelTable", *parts)) for parts in (of_x, of_h))

    def step(x, h, c):
        i, g, f, o = np.split(np.hstack([affine(a, x) + affine(b, h) for a, b in zip(of_x, of_h, strict=True)]), 4, 1)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        return sigmoid(o) * np.tanh(c), c

    return cell("FastLSTM", lua("ParallelTable", i2g, o2g), masked, i2g=i2g, o2g=o2g), step


def gated_lstm(rng, masked=False, peepholes=True, second_bias=False):
    names = "inputGate", "forgetGate", "hiddenLayer", "outputGate"
    parts = {name: (linear(rng, D, H), linear(rng, H, H, second_bias)) for name in names}
    peeps = {name: rng.standard_normal(H) for name in names if peepholes and name != "hiddenLayer"}
    gates = {name: lua("ParallelTable", *map(after_dropout, parts[name])) for name in names}
    for name, weight in peeps.items():
        gates[name].fields["modules"].append(lua("CMul", weight=weight))

    def step(x, h, c):
        def total(name, c):
            return affine(parts[name][0], x) + affine(parts[name][1], h) + peeps.get(name, 0) * c

        c = sigmoid(total("forgetGate", c)) * c + sigmoid(total("inputGate", c)) * np.tanh(total("hiddenLayer", c))
        return sigmoid(total("outputGate", c)) * np.tanh(c), c

    return cell("LSTM", lua("Sequential", *gates.values()), masked, **gates), step


def gru(rng, masked=False):
    parts = i2g, o2g, of_x, of_h = [linear(rng, size, k * H, size == D) for k in (2, 1) for size in (D, H)]

    def step(x, h, c):
        r, z = np.split(sigmoid(affine(i2g, x) + affine(o2g, h)), 2, 1)
        return (1 - z) * np.tanh(affine(of_x, x) + affine(of_h, r * h)) + z * h, c

    return cell("GRU", lua("Sequential", *parts), masked, i2g=i2g, o2g=o2g), step


def whole_sequence(rng, name, **fields):
    gates = {"VanillaRNN": 1, "SeqGRU": 3}.get(name, 4)
    weight, bias = rng.standard_normal((D + H, gates * H)), rng.standard_normal(gates * H)

    def step(x, h, c):
        sums = np.split(np.hstack([x, h]) @ weight + bias, gates, 1)
        if gates == 1:
            return np.tanh(sums[0]), c
        if gates == 3:
            r, u = sigmoid(sums[0]), sigmoid(sums[1])
            return (1 - u) * np.tanh((np.hstack([x, r * h]) @ weight + bias)[:, 2 * H :]) + u * h, c
        c = sigmoid(sums[1]) * c + sigmoid(sums[0]) * np.tanh(sums[3])
        return sigmoid(sums[2]) * np.tanh(c), c

    sizes = {} if name.startswith("Seq") else {"input_dim": D, "hidden_dim": H}
    return lua(name, weight=weight, bias=bias, **sizes, **fields), step


def sequencer(*modules, **fields):
    body = lua("Sequential", *modules)
    return lua("Sequencer", lua("Recursor", body, recurrentModule=body, step=1), **fields)


@pytest.fixture
def check(tmp_path):
    """The result, and that it is the same after saving, pickling and in a Predictor. Then the gradients."""

    def check(model, x, want):
        pylayers.save(model, tmp_path / "converted")
        assert_close(model.forward(x), want, 1e-12)
        for twin in model, pylayers.load(tmp_path / "converted"), pickle.loads(pickle.dumps(model)):
            assert_close(twin.forward(x), want, 1e-12)
        assert_close(pylayers.Predictor(model)(x), want, 1e-12)
        assert b"_files" not in pickle.dumps(model) and "Total" in model.summary(x).title()

    return check


CELLS = {
    "FastLSTM": fast_lstm,
    "FastLSTM in pieces": lambda *args: fast_lstm(*args, pieces=4),
    "LSTM": gated_lstm,
    "LSTM without peepholes": lambda *args: gated_lstm(*args, peepholes=False),
    "LSTM with two biases": lambda *args: gated_lstm(*args, second_bias=True),
    "GRU": gru,
}


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("name", CELLS)
def test_cells_in_a_sequencer(name, masked, load, check, rng, x):
    saved, step = CELLS[name](rng, masked)
    model, want = load(lua("Sequencer", saved)), unroll(step, x, masked)
    check(model, x, want)
    check(model, list(x), list(want))
    assert_close(model.forward(list(x[:, 1])), list(want[:, 1]), 1e-12)
    for dense in x + 1, list(x + 1), list(x[:, 1] + 1):
        check_gradients(model, dense)


@pytest.mark.parametrize("name", ["FastLSTM", "GRU"])
def test_gradients_through_padding(name, load, rng, x):
    """The mask is inside the model, so that finite differences do not disturb the zeros."""
    masked_inside, masked_outside = CELLS[name](rng, True)[0], lua("MaskZero", CELLS[name](rng)[0], nInputDim=1)
    for saved in masked_inside, masked_outside:
        padding = nn.CMul(*x.shape).double().load_state_dict({"weight": x}).freeze()
        check_gradients(nn.Sequential(padding, load(sequencer(saved))), rng.uniform(1, 2, x.shape))


def test_a_mask_around_a_cell_leaves_its_state_running(load, check, rng, x):
    (saved, step), last = fast_lstm(rng), linear(rng, H, 3)
    model = load(sequencer(*(lua("MaskZero", layer, nInputDim=1) for layer in (saved, last, lua("LogSoftMax")))))
    scores = affine(last, unroll(step, x))
    want = (scores - np.log(np.exp(scores).sum(-1, keepdims=True))) * is_real(x)
    check(model, x, want)
    assert_close(model.forward(list(x[:, 1])), list(want[:, 1]), 1e-12)


def test_cells_in_branches(load, rng, x):
    (first, step), (second, other_step) = fast_lstm(rng), gru(rng)
    a, b = unroll(step, x), unroll(other_step, x)
    for saved, given, want in [
        (sequencer(lua("ConcatTable", first, second), lua("CMulTable")), x, a * b),
        (sequencer(lua("Concat", first, second, dimension=2)), x, np.dstack([a, b])),
        (sequencer(lua("ParallelTable", first, second), lua("CSubTable")), [[row, row] for row in x], list(a - b)),
    ]:
        assert_close(load(saved).forward(given), want, 1e-12)
        check_gradients(load(saved), given)
    node = nn.Input()
    graph = torch7.Sequencer(nn.Graph(node, nn.CSubTable()(load(first)(node), load(second)(node))))
    assert_close(graph.forward(x), a - b, 1e-12)
    check_gradients(graph, x)
    with pytest.raises(ValueError, match="state through a Bottle"):
        torch7.Sequencer(nn.Bottle(load(first))).forward(x)


def test_a_cell_alone_takes_one_step_at_a_time(load, rng, x):
    saved, step = fast_lstm(rng, masked=True)
    model, want = load(lua("Recursor", saved)), unroll(step, x, True)
    assert_close(np.array([model.forward(row) for row in x]), want, 1e-12)
    with pytest.raises(ValueError, match="Sequencer"):
        model.backward(x[-1], want[-1])
    assert_close(model.forget().forward(x[0, 1]), want[0, 1], 1e-12)
    whole = torch7.Sequencer(model.clone())
    whole.forward(x[:1, 1])
    assert_close(model.backward(x[0, 1], want[0, 1]), whole.backward(x[:1, 1], want[:1, 1])[0], 1e-12)
    assert_close(model.clearState().forward(x[0]), want[0], 1e-12)


@pytest.mark.parametrize(
    ("name", "fields"),
    [("LSTM", {}), ("VanillaRNN", {})]
    + [(name, {flag: True}) for name in ("SeqLSTM", "SeqGRU") for flag in ("train", "batchfirst", "maskzero")],
)
def test_layers_of_whole_sequences(name, fields, load, check, rng, x):
    saved, step = whole_sequence(rng, name, **fields)
    want = unroll(step, x, "maskzero" in fields)
    if "batchfirst" in fields or not name.startswith("Seq"):
        x, want = x.swapaxes(0, 1), want.swapaxes(0, 1)
    check(load(saved), x, want)
    check_gradients(load(saved), x + 1)


def test_both_directions(load, check, rng, x):
    (ahead, step), (back, back_step) = fast_lstm(rng), gru(rng)
    backwards = lua("Sequential", lua("ReverseTable"), lua("Sequencer", back), lua("ReverseTable"))
    both = lua("ConcatTable", lua("Sequencer", ahead), backwards)
    merge = sequencer(lua("JoinTable", dimension=1, nInputDims=1))
    model = load(lua("BiSequencer", lua("Sequential", both, lua("ZipTable"), merge)))
    check(model, list(x), list(np.dstack([unroll(step, x), unroll(back_step, x[::-1])[::-1]])))
    check_gradients(model, list(x))

    (ahead, step), (back, back_step) = whole_sequence(rng, "SeqLSTM"), whole_sequence(rng, "SeqLSTM")
    backwards = lua("Sequential", lua("SeqReverseSequence", dim=1), back, lua("SeqReverseSequence", dim=1))
    model = load(lua("SeqBRNN", lua("Sequential", lua("ConcatTable", ahead, backwards), lua("CAddTable"))))
    check(model, x, unroll(step, x) + unroll(back_step, x[::-1])[::-1])


def test_a_language_model(load, check, rng):
    embedding, (lstm, step), last = rng.standard_normal((3, D)), whole_sequence(rng, "LSTM"), linear(rng, H, 3)
    norm = lua("BatchNormalization", running_mean=np.ones(H), running_var=np.full(H, 4.0), eps=0)
    layers = lua("LookupTable", weight=embedding), lstm, lua("View"), norm, lua("View"), lua("View"), last, lua("View")
    model = load(lua("LanguageModel", net=lua("Sequential", *layers), idx_to_token=["a", b"\xff", "\n"], train=False))
    tokens = rng.integers(1, 4, (N, T))
    check(model, tokens, affine(last, (unroll(step, embedding[tokens.T - 1]) - 1) / 2).swapaxes(0, 1))
    assert model.idx_to_token == ["a", b"\xff", "\n"]
    adapter = load(lua("TemporalAdapter", net=lua("Sequential", lua("View"), last, lua("View"))))
    assert_close(adapter.forward(np.ones((N, T, H))), affine(last, np.ones((N, T, H))), 1e-12)


def test_a_padded_model_trains(load, rng):
    embedding = lua("LookupTableMaskZero", weight=rng.standard_normal((4, D)))
    head = lua("MaskZero", lua("Sequential", linear(rng, H, 3), lua("LogSoftMax")), nInputDim=1)
    loss = lua(
        "SequencerCriterion", criterion=lua("MaskZeroCriterion", criterion=lua("ClassNLLCriterion"), nInputDim=1)
    )
    model, loss = load([sequencer(embedding, fast_lstm(rng, masked=True)[0], head), loss])
    tokens = np.array([[0, 0, 0], [0, 1, 2], [3, 2, 1], [1, 0, 3]])
    y = model.forward(tokens)
    picked = np.take_along_axis(y, tokens[..., None] - 1, -1)[..., 0]
    first = loss.forward(y, tokens)
    assert not y[tokens == 0].any() and first == pytest.approx(-(picked[1:].sum(1) / [2, 3, 2]).sum())
    for given in [tokens, list(tokens)] * 10:
        model.zeroGradParameters()
        model.backward(given, loss.backward(model.forward(given), given))
        model.updateParameters(0.2)
    assert loss.forward(model.forward(tokens), tokens) < 0.7 * first
    assert not model.findModules(nn.LookupTable)[0].weight[0].any()


def test_rearranged_weights_stay_shared(load, rng):
    saved, _ = whole_sequence(rng, "SeqGRU")
    pair = load(lua("ParallelTable", saved, lua("SeqGRU", **saved.fields)))
    assert pair.getParameters()[0].size == (D + H + 1) * 3 * H


def test_a_saved_state_is_not_dropped_in_silence(load, rng):
    load(whole_sequence(rng, "LSTM", remember_states=True, h0=np.ones(0))[0])
    midway = fast_lstm(rng)[0]
    midway.fields["step"] = 7
    remembering = whole_sequence(rng, "LSTM", remember_states=True, h0=np.ones((N, H)))[0]
    for saved in remembering, lua("Sequencer", midway, _remember="both"):
        with pytest.warns(UserWarning, match="each sequence starts from zeros"):
            load(saved)


def test_other_classes_of_these_names_are_placeholders(load, rng):
    normalized = fast_lstm(rng)[0]
    normalized.fields["recurrentModule"] = lua(
        "Sequential", lua("BatchNormalization", running_mean=np.ones(1), running_var=np.ones(1))
    )
    others = [normalized, lua("LanguageModel", core=1), lua("GRU", hidden_dim=1), lua("cudnn.LSTM", hidden_dim=1)]
    assert all(isinstance(module, pylayers.Placeholder) for module in load(others))
    with pytest.raises(ValueError, match=r"lacks: nn\.FastLSTM;"):
        load(sequencer(normalized)).forward(np.ones((T, N, D)))


@pytest.mark.parametrize("is_batch", [True, False])
def test_export_to_onnx(is_batch, load, rng, x, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    branches = lua("ConcatTable", fast_lstm(rng, masked=True)[0], lua("MaskZero", gru(rng)[0], nInputDim=1))
    model, x = load(sequencer(branches, lua("CAddTable"))), x.astype(np.float32)
    steps = list(x if is_batch else x[:, 1])
    pylayers.export_onnx(model, tmp_path / "model.onnx", steps)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    got = session.run(None, {f"input_{t}": step for t, step in enumerate(steps)})
    assert_close(got, model.float().forward(steps), 1e-5)
    pylayers.export_onnx(model, tmp_path / "model.onnx", x)
    assert_close(onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"input": x}), [model(x)], 1e-5)
