"""Padding, hidden states, dropout and users' cells. catalogue/recurrent.py has the formulas."""

import numpy as np
import pytest
from catalogue.recurrent import unrolled
from support import assert_close, leaves, tree_map

import pylayers
from pylayers import nn
from pylayers.testing import check_gradients


class LeakyCell(nn.Cell):
    """h' = h / 2 + tanh(W x), as a user would write it."""

    def __init__(self):
        self.weight = np.linspace(-1, 1, 15).reshape(5, 3)

    def stateShapes(self, inputShape):
        return [(5,)]

    def step(self, input, state):
        news = np.tanh(input @ self.weight.T)
        return [state[0] / 2 + news], news

    def stepBackward(self, input, state, memo, gradState, scale):
        d = gradState[0] * (1 - memo**2)
        self.gradWeight += scale * d.T @ input
        return d @ self.weight, [gradState[0] / 2]


class CellOfLayers(nn.Cell):
    def __init__(self):
        self.modules = [nn.Sequential(nn.JoinTable(2), nn.Linear(8, 5), nn.Tanh())]

    def stateShapes(self, inputShape):
        return [(5,)]

    def step(self, input, state):
        return [self.modules[0].forward([input, *state])], None

    def stepBackward(self, input, state, memo, gradState, scale):
        self.step(input, state)
        gradInput, gradHidden = self.modules[0].backward([input, *state], gradState[0], scale)
        return gradInput, [gradHidden]


class DoubledLSTM(nn.LSTM):
    def step(self, input, state):
        return super().step(2 * input, state)

    def stepBackward(self, input, state, memo, gradState, scale):
        gradInput, gradState = super().stepBackward(input, state, memo, gradState, scale)
        return 2 * gradInput, gradState


CELLS = {
    "plain": lambda: nn.RnnCell(3, 5),
    "LSTM": lambda: nn.LSTM(3, 5),
    "peephole": lambda: nn.LSTMPeephole(3, 5),
    "GRU": lambda: nn.GRU(3, 5, 0, nn.SoftPlus()),
    "convolutional": lambda: nn.ConvLSTMPeephole(3, 2, 3, 2),
    "stack": lambda: nn.MultiRNNCell([nn.GRU(3, 3), nn.MultiRNNCell([LeakyCell(), nn.LSTM(5, 2)])]),
    "user's": LeakyCell,
    "of layers": CellOfLayers,
    "subclass": lambda: DoubledLSTM(3, 5),
    "learned activation": lambda: nn.LSTM(3, 5, 0, nn.PReLU(5), nn.SoftMax()),
    "GRU of layers": lambda: nn.GRU(3, 5, 0, nn.Sequential(nn.Linear(5, 5), nn.Tanh())),
}


@pytest.fixture(params=CELLS)
def model_and_input(request, rng):
    pylayers.manual_seed(0)
    image = (3, 2) if request.param == "convolutional" else ()
    return nn.Recurrent(maskZero=True).add(CELLS[request.param]()).double(), rng.standard_normal((4, 6, 3, *image))


def test_padding_anywhere_is_as_if_left_out(model_and_input, rng):
    model, x = model_and_input
    real = np.array([[1, 1, 1, 1, 0, 0], [0, 0, 1, 1, 1, 1], [1, 0, 1, 0, 0, 1], [0, 0, 0, 0, 0, 0]], bool)
    x[~real] = 0
    alone, y = model.clone(), model.forward(x)
    dy = rng.standard_normal(y.shape)
    dx, last = model.backward(x, dy), model.getHiddenState()
    assert not y[~real].any() and not dx[~real].any()
    for n, steps in enumerate(real):
        assert_close(y[n, steps], alone.forward(x[None, n, steps])[0], 1e-12)
        assert_close(dx[n, steps], alone.backward(x[None, n, steps], dy[None, n, steps])[0], 1e-12)
        assert_close(tree_map(lambda array, n=n: array[None, n], last), alone.getHiddenState(), 1e-12)
    assert_close(model.parameters()[1], alone.parameters()[1], 1e-12)


def test_a_sequence_can_be_streamed(model_and_input):
    model, x = model_and_input
    whole, pieces = model.forward(x), []
    for piece in np.split(x, [1, 4], axis=1):
        pieces.append(model.forward(piece))
        model.setHiddenState(model.getHiddenState())
    assert_close(np.concatenate(pieces, 1), whole, 1e-12)
    assert_close(model.setHiddenState(None).forward(x), whole, 0)


def test_gradients_from_a_given_state(model_and_input, rng):
    model, x = model_and_input
    dy = rng.standard_normal(model.forward(x).shape)
    state = model.getHiddenState()
    check_gradients(model.setHiddenState(state), x[:, :3])
    model.forward(x)
    model.backward(x, dy)
    slope = sum(np.vdot(*pair) for pair in zip(leaves(model.getGradHiddenState()), leaves(state), strict=True))
    above, below = (
        np.vdot(model.setHiddenState(tree_map(lambda array, k=k: k * array, state)).forward(x), dy)
        for k in (1 + 1e-6, 1 - 1e-6)
    )
    assert slope == pytest.approx((above - below) / 2e-6, rel=1e-5)


def test_a_frozen_cell_gets_no_gradient(model_and_input):
    model, x = model_and_input
    model.getCell().freeze()
    assert model.backward(x, np.ones_like(model.forward(x))).any()
    assert not any(gradient.any() for gradient in model.parameters()[1])


def test_a_subclass_s_step_is_used(rng):
    x, doubled, plain = rng.standard_normal((2, 4, 3)), DoubledLSTM(3, 5), nn.LSTM(3, 5)
    plain.load_state_dict(doubled.state_dict())
    assert_close(nn.Recurrent().add(doubled).forward(x), nn.Recurrent().add(plain).forward(2 * x), 1e-6)


def test_random_sizes(rng):
    for _ in range(30):
        batch, steps, inputs, size = rng.integers(1, [14, 5, 40, 70])
        model = nn.Recurrent().add(rng.choice([nn.RnnCell, nn.LSTM, nn.LSTMPeephole, nn.GRU])(inputs, size))
        x = rng.standard_normal((batch, steps, inputs))
        assert_close(model.forward(x), unrolled(model, x), 5e-5)


@pytest.mark.parametrize("cell", [nn.LSTM, nn.LSTMPeephole, nn.GRU])
def test_dropout(cell, rng):
    model, x = nn.Recurrent().add(cell(3, 4, 0.4)), rng.standard_normal((3, 4, 3))
    check_gradients(model, x)
    want = unrolled(model, x)
    assert not np.allclose(model.forward(x), want, atol=1e-3)
    assert not np.allclose(model.forward(0 * x), unrolled(model, 0 * x), atol=1e-3)  # the state is dropped too
    assert_close(model.evaluate().forward(x), want, 5e-5)


def passes(model, x):
    pylayers.manual_seed(1)
    y = model.zeroGradParameters().forward(x)
    dx = model.backward(x, np.cos(y))
    return [y, dx, model.getHiddenState(), model.getGradHiddenState(), model.parameters()[1]]


@pytest.mark.parametrize(
    ("make", "image"),
    [
        (lambda outer, inner: nn.RnnCell(3, 4, outer), ()),
        (lambda outer, inner: nn.LSTM(3, 4, 0.3, outer, inner), ()),
        (lambda outer, inner: nn.GRU(3, 4, 0.3, outer, inner), ()),
        (lambda outer, inner: nn.ConvLSTMPeephole(3, 2, 3, 3, 1, -1, outer, inner), (3, 2)),
    ],
)
def test_any_module_as_an_activation_agrees_with_the_compiled_loop(make, image, rng):
    x = rng.standard_normal((4, 5, 3, *image))
    x[1, 2] = x[2, :2] = 0
    compiled = nn.Recurrent(maskZero=True).add(make(nn.ELU(), nn.Sigmoid())).double()
    stepped = nn.Recurrent(maskZero=True).add(make(nn.Sequential(nn.ELU(1, True)), nn.Decorator(nn.Sigmoid())))
    assert_close(passes(stepped.double().load_state_dict(compiled.state_dict()), x), passes(compiled, x), 1e-12)


def test_an_activation_is_part_of_the_model(rng, tmp_path):
    x, slopes = rng.standard_normal((2, 3, 3)), nn.PReLU()
    model = nn.Recurrent().add(nn.GRU(3, 4, 0, nn.Sequential(slopes, nn.RReLU(0.1, 0.9)))).double()
    check_gradients(model, x)  # each use draws slopes of its own
    assert model.parameters()[0][-1] is slopes.weight and not model.evaluate().findModules(nn.RReLU)[0].train
    slopes.weight[0] = 0.7
    pylayers.save(model, tmp_path / "model")
    assert_close(pylayers.load(tmp_path / "model").forward(x), model.forward(x), 0)
    assert model.reset().parameters()[0][-1][0] == 0.25
    model.replace(lambda module: nn.Tanh() if isinstance(module, nn.Sequential) else module)
    assert type(model[0].activation) is nn.Tanh
    model[0].activation = nn.PReLU()
    with pytest.raises(ValueError, match="given to the constructor"):
        model.forward(x)


@pytest.mark.parametrize("kind", ["plain", "LSTM", "peephole", "GRU"])
@pytest.mark.parametrize("maskZero", [False, True])
def test_batch_normalization(kind, maskZero, rng):
    cell, x = CELLS[kind]().double(), rng.standard_normal((4, 6, 3))
    gains, shifts = rng.uniform(0.5, 1, (2, len(cell.weight)))
    model = nn.Recurrent(nn.BatchNormParams(0.01, 1, gains, shifts), maskZero).add(cell)
    check_gradients(model, x)
    x[0, 2:] = x[2, 1] = 0
    y, sums = model.forward(x), x[x.any(2) | (not maskZero)] @ cell.weight.T + cell.bias
    for variance in sums.var(0), sums.var(0, ddof=1):  # in training, and then in evaluation
        folded, factors = cell.clone(), gains / np.sqrt(variance + 0.01)
        folded.weight, folded.bias = cell.weight * factors[:, None], (cell.bias - sums.mean(0)) * factors + shifts
        assert_close(y, nn.Recurrent(maskZero=maskZero).add(folded).forward(x), 1e-10)
        y = model.evaluate().forward(x)


def test_padding_has_no_part_in_batch_normalization(rng):
    model, x = nn.Recurrent(nn.BatchNormParams(), True).add(nn.GRU(3, 2)).double(), rng.standard_normal((3, 4, 3))
    y, dx, *rest = passes(model.clone(), np.insert(x, [0, 2], 0, axis=1))
    assert_close([np.delete(y, [0, 3], 1), np.delete(dx, [0, 3], 1), *rest], passes(model, x), 1e-10)
    assert not passes(model, 0 * x)[1].any()


def test_normalization_and_a_given_state_are_saved(rng, tmp_path):
    x, both = rng.standard_normal((2, 4, 3)), nn.BiRecurrent(None, nn.BatchNormParams(affine=False)).add(nn.GRU(3, 2))
    model = nn.Sequential(both, nn.Recurrent().add(nn.MultiRNNCell([nn.LSTM(2, 4), nn.GRU(4, 2)])))
    model.forward(x)
    model[1].setHiddenState(model[1].getHiddenState())
    pylayers.save(model.evaluate(), tmp_path / "model")
    loaded = pylayers.load(tmp_path / "model")
    assert_close(loaded.forward(x), model.forward(x), 0)
    assert not np.allclose(loaded.clearState().forward(x), model.forward(x))


def test_both_directions_skip_padding(rng):
    model, x = nn.BiRecurrent(maskZero=True).add(nn.LSTM(3, 4)), rng.standard_normal((1, 3, 3))
    assert_close(model.forward(np.pad(x, [(0, 0), (0, 2), (0, 0)]))[:, :3], model.forward(x), 1e-6)
    assert not np.shares_memory(*(cell.weight for cell in model.findModules(nn.LSTM)))


def test_the_decoder_starts_from_an_encoder_s_state(rng):
    cell, x = nn.LSTM(3, 3), rng.standard_normal((2, 4, 3))
    encoder = nn.Recurrent().add(cell.clone())
    last = encoder.forward(x)[:, -1]
    decoded = nn.RecurrentDecoder(2).add(cell).setHiddenState(encoder.getHiddenState()).forward(last)
    assert_close(decoded[:, 0], encoder.forward(np.concatenate([x, last[:, None]], 1))[:, -1], 1e-6)


def test_a_state_is_copied_and_may_be_lists():
    model, x, h = nn.Recurrent().add(nn.LSTM(1, 2)), np.ones((2, 1, 1)), np.array([[1.0, 2], [3, 4]])
    want = model.setHiddenState([h.tolist(), (-h).tolist()]).forward(x)
    model.setHiddenState([h, -h])
    h[...] = 0
    assert_close(model.forward(x), want, 0)


def test_refusals():
    model = nn.Recurrent().add(nn.LSTM(3, 4))
    for action, message in [
        (model.getHiddenState, "needs a forward"),
        (lambda: model.add(nn.GRU(3, 4)), "one cell"),
        (lambda: nn.Recurrent().add(nn.Linear(3, 4)), "expected a cell"),
        (lambda: nn.Recurrent().forward(np.ones((1, 2, 3))), "one cell"),
        (lambda: nn.Recurrent({"eps": 1}), "batchNormParams"),
        (lambda: nn.LSTM(3, 4, 1), "p of at least 0"),
        (lambda: nn.LSTM(3, 4, 0, np.tanh), "expected an activation"),
        (lambda: nn.Recurrent().add(nn.GRU(3, 4, 0, nn.Linear(4, 2))).forward(np.ones((1, 2, 3))), "keep the shape"),
        (lambda: nn.Recurrent(nn.BatchNormParams()).add(LeakyCell()), "with batchNormParams"),
        (lambda: nn.Recurrent(nn.BatchNormParams(initBias=[1])).add(nn.GRU(3, 4)), r"bias of shape \(12,\)"),
        (lambda: model.forward(np.ones((1, 2, 5))), r"Recurrent\[0\] > LSTM\(3, 4\): expected steps of 3"),
        (lambda: model.setHiddenState([np.ones((2, 4))] * 2).forward(np.ones((1, 2, 3))), "hidden state of shapes"),
        (lambda: nn.RecurrentDecoder(2).add(nn.GRU(3, 4)).forward(np.ones((1, 3))), "its input's shape"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            action()


def test_time_distributed_padding_has_no_part_in_gradients(rng):
    model, x, dy = nn.TimeDistributed(nn.Linear(3, 2), True), rng.standard_normal((2, 3, 3)), np.ones((2, 3, 2))
    x[0, 1] = 0
    assert not model.forward(x)[0, 1].any() and not model.backward(x, dy)[0, 1].any()
    assert_close(model.modules[0].gradBias, np.full(2, 5), 0)


def test_the_mask_criterion_averages_over_real_steps():
    loss, x = nn.TimeDistributedMaskCriterion(nn.CrossEntropyCriterion(), -1), np.zeros((2, 2, 4))
    assert loss.forward(x, [[1, -1], [2, 3]]) == pytest.approx(np.log(4))
    assert loss.forward(x, np.full((2, 2), -1)) == 0 and not loss.backward(x, np.full((2, 2), -1)).any()
