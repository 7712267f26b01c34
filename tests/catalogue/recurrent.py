import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from support import Case

from pylayers import nn

from .dense import linear

FUNCTIONS = {
    "Tanh": np.tanh,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "ReLU": lambda x: np.maximum(x, 0),
    "SoftPlus": lambda x: np.logaddexp(x, 0),
    "SoftMax": lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True),
    "HardSigmoid": lambda x: np.clip(0.2 * x + 0.5, 0, 1),
}


def activations(m):
    return FUNCTIONS[type(m.activation).__name__], FUNCTIONS[type(m.innerActivation).__name__]


def plain_step(m, x, h):
    h = activations(m)[0](linear(m, x) + h @ m.recurrentWeight.T + (0 if m.recurrentBias is None else m.recurrentBias))
    return h, h


def lstm_step(m, x, state):
    (outer, inner), (h, c) = activations(m), state
    i, g, f, o = np.split(linear(m, x) + h @ m.recurrentWeight.T, 4, 1)
    c = inner(f) * c + inner(i) * outer(g)
    return inner(o) * outer(c), [inner(o) * outer(c), c]


def peephole_step(m, x, state):
    (tanh, s), (h, c) = activations(m), state
    i, f, g, o = np.split(linear(m, x), 4, 1)
    forget = s(f + h @ m.forgetWeight.T + m.forgetPeephole * c)
    let_in = s(i + h @ m.inputWeight.T + m.inputPeephole * c)
    c = forget * c + let_in * tanh(g + h @ m.candidateWeight.T)
    h = s(o + h @ m.outputWeight.T + m.outputPeephole * c) * tanh(c)
    return h, [h, c]


def gru_step(m, x, h):
    outer, inner = activations(m)
    gates, n = np.split(linear(m, x), [2 * m.hiddenSize], 1)
    if m.resetAfter:
        of_gates, of_candidate = np.split(h @ m.recurrentWeight.T + m.recurrentBias, [2 * m.hiddenSize], 1)
        r, z = map(inner, np.split(gates + of_gates, 2, 1))
        h = (1 - z) * outer(n + r * of_candidate) + z * h
        return h, h
    r, z = np.split(inner(gates + h @ m.recurrentWeight.T), 2, 1)
    h = (1 - z) * outer(n + (r * h) @ m.candidateWeight.T) + z * h
    return h, h


def same_convolution(x, weight, stride=1):
    """For an odd kernel and, with a stride, an odd size."""
    pad = weight.shape[2] // 2
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)]), weight.shape[2:], (2, 3))
    return np.einsum("nchwij,fcij->nfhw", windows[:, :, ::stride, ::stride], weight)


def convolutional_step(m, x, state):
    (outer, inner), (h, c) = activations(m), state

    def total(gate, c):
        w, b, u, p = (getattr(m, gate + part, None) for part in ("Weight", "Bias", "RecurrentWeight", "Peephole"))
        peek = 0 if p is None else p[:, None, None] * c
        return same_convolution(x, w, m.stride) + b[:, None, None] + same_convolution(h, u) + peek

    c = inner(total("forget", c)) * c + inner(total("input", c)) * outer(total("candidate", c))
    h = inner(total("output", c)) * outer(c)
    return h, [h, c]


def stacked_step(m, x, states):
    new = []
    for cell, state in zip(m.modules, states, strict=True):
        x, state = step(cell, x, state)
        new.append(state)
    return x, new


STEPS = {
    "RnnCell": plain_step,
    "LSTM": lstm_step,
    "LSTMPeephole": peephole_step,
    "GRU": gru_step,
    "ConvLSTMPeephole": convolutional_step,
    "MultiRNNCell": stacked_step,
}


def step(cell, x, state):
    return STEPS[type(cell).__name__](cell, x, state)


def one_step(cell, table):
    return list(step(cell, *table))


def zero_state(cell, x):
    if isinstance(cell, nn.MultiRNNCell):
        return [zero_state(inner, x) for inner in cell.modules]
    h = np.zeros((len(x), cell.hiddenSize if x.ndim == 2 else cell.outputSize, *x.shape[2:]))
    return [h, h] if "LSTM" in type(cell).__name__ else h


def unrolled(m, x):
    state, outputs = zero_state(m[0], x[:, 0]), []
    for t in range(x.shape[1]):
        y, state = step(m[0], x[:, t], state)
        outputs.append(y)
    return np.stack(outputs, 1)


def normalized_and_unrolled(m, x):
    cell, norm, sums = m[0].clone(), m[1], linear(m[0], x)
    mean, variance = (sums.mean((0, 1)), sums.var((0, 1))) if m.train else (norm.running_mean, norm.running_var)
    factors = norm.weight / np.sqrt(variance + norm.eps)
    cell.weight, cell.bias = cell.weight * factors[:, None], (cell.bias - mean) * factors + norm.bias
    return unrolled([cell], x)


def decoded(m, x):
    state, outputs = zero_state(m[0], x), []
    for _ in range(m.seqLength):
        x, state = step(m[0], x, state)
        outputs.append(x)
    return np.stack(outputs, 1)


def both_ways(m, x):
    first, second = np.split(x, 2, 2) if m.isSplitInput else (x, x)
    pair = unrolled(m.modules[0], first), unrolled(m.modules[1], second[:, ::-1])[:, ::-1]
    return sum(pair) if isinstance(m.modules[2], nn.CAddTable) else np.concatenate(pair, 2)


def recurrent(make_cell):
    bad = (3, 5), (3, 4, 6), (3, 4, 5, 1)
    return Case(
        lambda: nn.Recurrent().add(make_cell()), (3, 4, 5), unrolled, large=(23, 60, 5), empty=(0, 4, 5), refuses=bad
    )


def stack():
    return nn.MultiRNNCell([nn.LSTM(5, 4), nn.GRU(4, 5)])


CASES = [
    Case(lambda: nn.RnnCell(5, 4), [(3, 5), (3, 4)], one_step, refuses=((3, 5), [(3, 5), (2, 4)], [(5,), (4,)])),
    Case(lambda: nn.LSTM(40, 19), [(3, 40), [(3, 19), (3, 19)]], one_step, refuses=([(3, 40), (3, 19)],)),
    Case(lambda: nn.LSTMPeephole(5, 4), [(9, 5), [(9, 4), (9, 4)]], one_step),
    Case(lambda: nn.GRU(5, 19), [(3, 5), (3, 19)], one_step, large=[(500, 5), (500, 19)], empty=[(0, 5), (0, 19)]),
    Case(stack, [(3, 5), [[(3, 4), (3, 4)], (3, 5)]], one_step),
    recurrent(lambda: nn.RnnCell(5, 19, nn.SoftPlus(), False)),
    recurrent(lambda: nn.LSTM(5, 19)),
    recurrent(lambda: nn.LSTM(5, 7, 0, nn.SoftPlus(), nn.HardSigmoid())),
    recurrent(lambda: nn.LSTMPeephole(5, 9)),
    recurrent(lambda: nn.GRU(5, 19, 0, nn.ReLU(), nn.HardSigmoid())),
    recurrent(lambda: nn.GRU(5, 19, resetAfter=True)),
    recurrent(lambda: nn.GRU(5, 4, 0, nn.Tanh(), nn.SoftMax(), resetAfter=True)),
    recurrent(stack),
    recurrent(lambda: nn.LSTM(5, 7, 0, nn.Tanh(), nn.SoftMax())),
    Case(
        lambda: nn.Recurrent(nn.BatchNormParams()).add(nn.RnnCell(5, 19)),
        (3, 4, 5),
        normalized_and_unrolled,
        large=(23, 60, 5),
        empty=(0, 4, 5),
        refuses=((3, 5), (3, 4, 6)),
    ),
    Case(lambda: nn.Recurrent().add(nn.GRU(2, 165)), (3, 3, 2), unrolled),
    Case(lambda: nn.ConvLSTMPeephole(2, 3, 3, 1, 2), [(2, 2, 5, 3), [(2, 3, 3, 2)] * 2], one_step),
    Case(
        lambda: nn.Recurrent().add(nn.ConvLSTMPeephole(2, 3, 1, 3, withPeephole=False)),
        (2, 3, 2, 4, 3),
        unrolled,
        large=(3, 2, 2, 30, 31),
        empty=(0, 3, 2, 4, 3),
        refuses=((2, 3, 2), (2, 3, 3, 4, 3)),
    ),
    Case(lambda: nn.RecurrentDecoder(3).add(stack()), (2, 5), decoded, empty=(0, 5), refuses=((5,), (2, 4))),
    Case(lambda: nn.BiRecurrent().add(nn.GRU(5, 3)), (3, 4, 5), both_ways, empty=(0, 4, 5), refuses=((3, 5),)),
    Case(
        lambda: nn.BiRecurrent(nn.JoinTable(3), isSplitInput=True).add(nn.LSTM(2, 3)),
        (3, 5, 4),
        both_ways,
        refuses=((3, 5, 5),),
    ),
    Case(
        lambda: nn.TimeDistributed(nn.Linear(5, 2), True),
        (3, 4, 5),
        lambda m, x: linear(m.modules[0], x),
        empty=(0, 4, 5),
        refuses=((5,), (3, 4, 6)),
    ),
]
