"""The ONNX forms of recurrent layers and attention."""

import math
from typing import Any

import numpy as np

from ... import nn, torch7
from ..._trees import map_leaves
from ..._types import Shape
from ..torch7.sequences import Unrolled
from .arithmetic import is_unlike
from .images import convolve
from .tracing import Trace, Value, form, leaves, nearest

State = list[Value]
_NATIVE_ACTIVATIONS: dict[type, str] = {nn.Tanh: "Tanh", nn.Sigmoid: "Sigmoid", nn.ReLU: "Relu"}


def _blocks(array: Any, *order: int) -> Any:
    """The gates' rows in another order."""
    return np.concatenate([np.split(array, len(order))[i] for i in order])


def _native(cell: Any, x: Value) -> Value | None:
    """ONNX's own operator, for a cell that it can express. Its result is (T, N, H)."""
    outer, inner = (
        _NATIVE_ACTIVATIONS.get(type(getattr(cell, name, None))) for name in ("activation", "innerActivation")
    )
    if outer is None or inner is None or type(cell) not in (nn.RnnCell, nn.LSTM, nn.GRU):
        return None
    order: tuple[int, ...]
    if type(cell) is nn.LSTM:
        kind, order, activations, recurrent = "LSTM", (0, 3, 2, 1), [inner, outer, outer], cell.recurrentWeight
    elif type(cell) is nn.GRU:
        kind, order, activations = "GRU", (1, 0, 2), [inner, outer]
        recurrent = np.concatenate([cell.recurrentWeight, cell.candidateWeight])
    else:
        kind, order, activations, recurrent = "RNN", (0,), [outer], cell.recurrentWeight
    bias = cell._input_bias()
    biases = None if bias is None else np.concatenate([_blocks(bias, *order), np.zeros_like(bias)])[None]
    weights = [_blocks(weight, *order)[None] for weight in (cell.weight, recurrent)]
    steps = x.transpose(1, 0, 2)
    return steps.op(kind, *weights, biases, hidden_size=cell.hiddenSize, activations=activations).op("Squeeze", [1])


def _sums(cell: Any, x: Value, gates: int) -> list[Value]:
    return x.trace.ops("Split", gates, x.op("Gemm", cell.weight, cell._input_bias(), transB=1), axis=1)


def _activated(activation: nn.Module, x: Value, like: Value) -> Value:
    return x.trace.run(activation, x.like(like))


def _rnn_step(cell: Any, x: Value, state: State) -> State:
    return [_activated(cell.activation, _sums(cell, x, 1)[0] + state[0] @ cell.recurrentWeight.T, state[0])]


def _lstm_step(cell: Any, x: Value, state: State) -> State:
    h, c = state
    i, g, f, o = (
        total + h @ weight.T for total, weight in zip(_sums(cell, x, 4), np.split(cell.recurrentWeight, 4), strict=True)
    )
    i, f, o = (_activated(cell.innerActivation, gate, h) for gate in (i, f, o))
    c = f * c + i * _activated(cell.activation, g, h)
    return [o * _activated(cell.activation, c, h), c]


def _peephole_step(cell: Any, x: Value, state: State) -> State:
    (h, c), (i, f, g, o) = state, _sums(cell, x, 4)
    i = (i + h @ cell.inputWeight.T + c * cell.inputPeephole).op("Sigmoid")
    f = (f + h @ cell.forgetWeight.T + c * cell.forgetPeephole).op("Sigmoid")
    c = f * c + i * (g + h @ cell.candidateWeight.T).op("Tanh")
    return [(o + h @ cell.outputWeight.T + c * cell.outputPeephole).op("Sigmoid") * c.op("Tanh"), c]


def _gru_step(cell: Any, x: Value, state: State) -> State:
    (h,), (r, z, n), (to_r, to_z) = state, _sums(cell, x, 3), np.split(cell.recurrentWeight, 2)
    r, z = _activated(cell.innerActivation, r + h @ to_r.T, h), _activated(cell.innerActivation, z + h @ to_z.T, h)
    return [(1 - z) * _activated(cell.activation, n + (r * h) @ cell.candidateWeight.T, h) + z * h]


def _convolutional_step(cell: Any, x: Value, state: State) -> State:
    (h, c), (of_input, of_state) = state, cell._windows()
    sums = convolve(x, h, cell._joined("Weight"), cell._joined("Bias"), of_input, 1)
    i, f, g, o = x.trace.ops(
        "Split", 4, sums + convolve(h, h, cell._joined("RecurrentWeight"), None, of_state, 1), axis=1
    )

    def gate(total: Value, peephole: Any, seen: Value) -> Value:
        return _activated(
            cell.innerActivation, total if peephole is None else total + seen * peephole[:, None, None], h
        )

    c = gate(f, cell.forgetPeephole, c) * c + gate(i, cell.inputPeephole, c) * _activated(cell.activation, g, h)
    return [gate(o, cell.outputPeephole, c) * _activated(cell.activation, c, h), c]


_STEPS: dict[type, Any] = {
    nn.ConvLSTMPeephole: _convolutional_step,
    nn.GRU: _gru_step,
    nn.LSTM: _lstm_step,
    nn.LSTMPeephole: _peephole_step,
    nn.RnnCell: _rnn_step,
}


def _stacked_cells(cell: Any) -> list[Any]:
    return [x for inner in cell.modules for x in _stacked_cells(inner)] if type(cell) is nn.MultiRNNCell else [cell]


class _Unrolled:
    """A cell, or a stack of them, written out step by step. The states start as `given`, or else as zeros."""

    def __init__(self, cell: Any, given: State | None = None) -> None:
        self.cells = _stacked_cells(cell)
        self.given = iter(given or ())
        self.states: list[State] = [[] for _ in self.cells]

    def step(self, x: Value, present: Value | None = None, resets: bool = False) -> Value:
        """Where `present` is 0, the output is 0, and the states stay or, with `resets`, become 0."""
        for cell, state in zip(self.cells, self.states, strict=True):
            step = nearest(_STEPS, cell)
            if not state:
                state += [next(self.given, None) or _zeros(x, shape) for shape in cell.stateShapes(x.example.shape[1:])]
            new = step(cell, x, state)
            x = (new[0] if present is None else new[0] * present).like(state[0])
            for i, (value, old) in enumerate(zip(new, state, strict=True)):
                if present is not None:
                    value = value * present if resets else value * present + old * (1 - present)
                state[i] = value.like(old)
        return x


def _zeros(x: Value, shape: Shape) -> Value:
    zeros = x.op("Shape", end=1).op("Concat", list(shape), axis=0).op("ConstantOfShape")
    return Value(x.trace, zeros.name, [np.zeros((len(example), *shape), np.float32) for example in x.examples])


def _cell_of(runner: Any) -> Any:
    """The cell, into whose weights any batch normalisation is folded."""
    if runner.initHiddenState is not None:
        raise ValueError("it has no ONNX form after setHiddenState")
    if len(runner) == 1:
        return runner.getCell()
    cell, norm = runner.getCell().clone(), runner[1]
    factors = (1 if norm.weight is None else norm.weight) / np.sqrt(norm.running_var + norm.eps)
    shifts = (0 if cell.bias is None else cell.bias) - norm.running_mean
    cell.weight *= factors[:, None]
    cell._add_parameter("bias", shifts.shape)
    cell.bias[...] = shifts * factors + (0 if norm.bias is None else norm.bias)
    return cell


@form(nn.MultiRNNCell, *_STEPS)
def _one_step(trace: Trace, m: Any, x: list[Any], y: list[Any]) -> list[Any]:
    unrolled = _Unrolled(m, leaves(x[1]))
    output, states = unrolled.step(x[0].real()), iter(leaves(unrolled.states))
    return [output, map_leaves(lambda _: next(states), y[1])]


def _stacked(trace: Trace, outputs: list[Value]) -> Value:
    return trace.op("Concat", *(output.op("Unsqueeze", [1]) for output in outputs), axis=1)


@form(nn.Recurrent, torch7.ResettingRecurrent)
def _recurrent(trace: Trace, m: Any, x: Value, y: Value) -> Value:
    x, cell = x.real(), _cell_of(m)
    if not m.maskZero and (native := _native(cell, x)):
        return native.transpose(1, 0, 2)
    unrolled, present, outputs = _Unrolled(cell), is_unlike(x, 0) if m.maskZero else None, []
    resets = isinstance(m, torch7.ResettingRecurrent)
    for t in map(np.array, range(*x.fixed(1))):
        step = Value(trace, x.op("Gather", t, axis=1).name, [example[:, t] for example in x.examples])
        outputs.append(unrolled.step(step, present and present.op("Gather", t, axis=1), resets))
    return _stacked(trace, outputs)


@form(torch7.Sequencer)
def _sequencer(trace: Trace, m: Any, x: Any, y: Any) -> Any:
    if not isinstance(x, list) and x.shape[0] is None:
        raise ValueError("it has no ONNX form for a free number of steps; give the example as a table of steps")
    return trace.run(m._equivalent(isinstance(x, list)), x)


@form(Unrolled)
def _table_of_steps(trace: Trace, m: Any, x: list[Value], y: list[Value]) -> list[Value]:
    sequences = trace.run(nn.Pack(axis=-2), x)
    if sequences.ndim > 2:
        return trace.run(nn.SplitTable(2), trace.child(m, 0, sequences))
    return trace.run(nn.Sequential(nn.Unsqueeze(1), m.modules[0], nn.Select(1, 1), nn.SplitTable(1)), sequences)


@form(torch7.MaskZero)
def _mask_zero(trace: Trace, m: Any, x: Any, y: Any) -> Any:
    first = leaves(x)[0].real()
    batch = 1 if first.ndim > m.nInputDim else 0
    present = is_unlike(first.reshape(lambda shape: (1, math.prod(shape[:batch]), -1)), 0)
    return map_leaves(lambda out: out.real() * present.op("Reshape", [-1, *[1] * (out.ndim - 1)]), trace.child(m, 0, x))


@form(nn.RecurrentDecoder)
def _recurrent_decoder(trace: Trace, m: Any, x: Value, y: Value) -> Value:
    unrolled, outputs = _Unrolled(_cell_of(m)), [x.real()]
    for _ in range(m.seqLength):
        outputs.append(unrolled.step(outputs[-1]))
    return _stacked(trace, outputs[1:])


@form(nn.BiRecurrent)
def _bi_recurrent(trace: Trace, m: Any, x: Value, y: Any) -> Any:
    forwards, backwards = trace.run(nn.BifurcateSplitTable(3), x) if m.isSplitInput else (x, x)
    return trace.child(m, 2, [trace.child(m, 0, forwards), trace.child(m, 1, backwards.reverse(1)).reverse(1)])


@form(nn.Attention)
def _attention(trace: Trace, m: Any, given: Any, y: Value) -> Value:
    x, source, *biases = given if isinstance(given, list) else (given, given)
    bias = biases[0] if biases else None
    size = m.hiddenSize // m.numHeads
    q, k, v = (
        trace.child(m, i, rows).op("Reshape", [0, 0, m.numHeads, size]) for i, rows in enumerate((x, source, source))
    )
    scores = q.transpose(0, 2, 1, 3) @ k.transpose(0, 2, 3, 1) / math.sqrt(size)
    if bias is not None:
        scores = bias.where(scores, -math.inf) if bias.example.dtype == bool else scores + bias
    if m.causal:
        (queries,), (keys,) = x.fixed(1), source.fixed(1)
        scores = scores + np.where(np.tri(queries, keys, keys - queries, bool), 0, -np.inf)
    weights = scores.op("Softmax", axis=-1)
    if bias is not None or m.causal:  # a query may see no key at all
        weights = (scores > -math.inf).where(weights, 0)
    joined = (weights @ v.transpose(0, 2, 1, 3)).transpose(0, 2, 1, 3).op("Reshape", [0, 0, m.hiddenSize])
    return trace.child(m, 3, joined.like(y))


@form(nn.TransformerEncoderLayer)
def _encoder_layer(trace: Trace, m: Any, given: Any, y: Any) -> Any:
    """Each half has three modules: the branch, its dropout and the normalisation."""
    x, mask = given if isinstance(given, list) else (given, None)
    for start in m._ATTENTION, m._FEED_FORWARD:
        inner: Any = trace.child(m, start + 2, x) if m.normFirst else x
        if mask is not None and start == m._ATTENTION:
            inner = [inner, inner, mask.reshape(lambda shape: (shape[0], 1, 1, shape[1]))]
        total = (trace.child(m, start + 1, trace.child(m, start, inner)) + x.real()).like(x.real())
        x = total if m.normFirst else trace.child(m, start + 2, total)
    return x if mask is None else [x, mask]
