"""RNN, GRU and LSTM: a cell for each direction, in a `Recurrence`.

The cells order their gates differently from ONNX, so they hold copies of the file's weights. Where ONNX has two biases
that are only ever added, a cell with one holds their sum.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..... import nn
from ....._graph.onnx.recurrent import directions_of
from ....._types import Array
from .....ops._recurrence import Activation, CellForm
from ...recurrence import Recurrence
from ..network import Node, Tensor
from .rules import Match, array_of, replaces

_ACTIVATIONS: dict[tuple[Any, ...], Any] = {
    ("relu",): nn.ReLU,
    ("sigmoid",): nn.Sigmoid,
    ("tanh",): nn.Tanh,
    ("clipped_line", 0.2, 0.5): nn.HardSigmoid,
}


@replaces("GRU", "LSTM", "RNN")
def _recurrence(
    match: Match, x: Tensor, *inputs: Tensor | None, hidden_size: Any = None, layout: int = 0, **settings: Any
) -> list[Node] | None:
    node = match.node
    weight, recurrent, biases, lengths, hidden, memory, peepholes = [*inputs] + [None] * (7 - len(inputs))
    operators, arrays = directions_of(node.op_type, **settings), list(map(array_of, (weight, recurrent, biases)))
    size, gates = arrays[1].shape[2], len(operators[0].form.gates)
    arrays.append(array_of(peepholes))
    shapes = (gates * size, arrays[0].shape[2]), (gates * size, size), (2 * gates * size,), (3 * size,)
    if any(a is not None and a.shape != (len(operators), *shape) for a, shape in zip(arrays, shapes, strict=True)):
        return None
    if hidden_size not in (None, size) or (peepholes and node.op_type != "LSTM") or not x.is_float:
        return None
    cells = []
    for number, operator in enumerate(operators):
        own: list[Any] = [None if array is None else array[number] for array in arrays]
        cells.append(_cell(match, operator.form, *own))
    further = {name: given for name, given in [("lengths", lengths), ("hidden", hidden), ("memory", memory)] if given}
    layer = Recurrence(cells, settings.get("direction", "forward"), list(further), len(node.outputs), layout)
    replacement = Node("", node.opset, [x, *further.values()], node.outputs, {}, node.name)
    replacement.module = layer
    return [replacement]


def _layer_for(activation: Activation) -> nn.Module:
    """Files hold the settings as float32."""
    return _ACTIVATIONS[activation.name, *(round(value, 7) for value in activation.settings)]()


@functools.cache
def _regrouping(given: str, wanted: str) -> Callable[..., Array]:
    """A function that sums its arrays, and takes some gates' blocks of rows. Being one object, it keeps ties."""

    def regrouped(*terms: Array) -> Array:
        blocks = dict(zip(given, np.split(functools.reduce(np.add, terms), len(given)), strict=True))
        return np.concatenate([blocks[gate] for gate in wanted])

    return regrouped


def _cell(match: Match, form: CellForm, weight: Array, recurrent: Array, biases: Any, peepholes: Any) -> Any:
    if form.coupled or form.clip < np.inf or form.of_memory != form.of_candidate:
        raise ValueError("no cell computes this")

    def rows_of(gates: str, *terms: Array, given: str = form.gates) -> Any:
        return match.weights.rearranged(_regrouping(given, gates), *terms) if terms else None

    def make(cls: Any, order: str, options: dict[str, Any], **arrays: Any) -> Any:
        arrays = {"weight": rows_of(order, weight), "bias": rows_of(order, *both), **arrays}
        return match.weights.make(cls, weight.shape[1], recurrent.shape[1], options=options, **arrays)

    both = [] if biases is None else np.split(biases, 2)  # the input's and the state's
    named = {"activation": _layer_for(form.of_candidate), "innerActivation": _layer_for(form.of_gates)}
    usual = {"activation": nn.Tanh, "innerActivation": nn.Sigmoid}
    options: dict[str, Any] = {name: layer for name, layer in named.items() if type(layer) is not usual[name]}
    if form.gates == "g":
        options = {"activation": named["activation"], "isInputWithBias": bool(both), "isHiddenWithBias": bool(both)}
        apart = {"bias": rows_of("g", *both[:1]), "recurrentBias": rows_of("g", *both[1:])}
        return make(nn.RnnCell, "g", options, recurrentWeight=rows_of("g", recurrent), **apart)
    if form.resets_after:
        of_state = rows_of("rzg", both[1]) if both else np.zeros(len(weight), weight.dtype)
        apart = {"bias": rows_of("rzg", *both[:1]), "recurrentBias": of_state}
        return make(nn.GRU, "rzg", options | {"resetAfter": True}, recurrentWeight=rows_of("rzg", recurrent), **apart)
    if "r" in form.gates:
        parts = {"recurrentWeight": rows_of("rz", recurrent), "candidateWeight": rows_of("g", recurrent)}
        return make(nn.GRU, "rzg", options, **parts)
    if peepholes is None:
        return make(nn.LSTM, "igfo", options, recurrentWeight=rows_of("igfo", recurrent))
    names = {"i": "input", "f": "forget", "o": "output", "g": "candidate"}
    parts = {f"{name}Weight": rows_of(gate, recurrent) for gate, name in names.items()}
    parts |= {f"{names[gate]}Peephole": rows_of(gate, peepholes, given="iof") for gate in "iof"}
    return make(nn.LSTMPeephole, "ifgo", options, **parts)
