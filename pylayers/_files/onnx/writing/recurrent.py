"""The form of a recurrent layer: one of ONNX's RNN, GRU and LSTM, which have time first and an order of gates."""

import math
from typing import Any

import numpy as np

from ...._graph.onnx.recurrent import ACTIVATIONS, GATES
from ....ops import _operators as op
from ....ops._recurrence import CellForm
from .writer import Tensor, Writer, writes

_KINDS = {len(gates): kind for kind, gates in GATES.items()}
_NAMES = {function: name for name, (function, _, _) in ACTIVATIONS.items()} | {"hard_sigmoid": "HardSigmoid"}


def _attributes(kind: str, form: CellForm) -> dict[str, Any]:
    activations = [form.of_candidate] if kind == "RNN" else [form.of_gates, form.of_candidate, form.of_memory]
    names: list[str] = []
    alphas: list[float] = []
    betas: list[float] = []
    for activation in activations[:2] if kind == "GRU" else activations:
        names.append(_NAMES[activation.name])
        defaults = ACTIVATIONS[names[-1]][1]
        for values, setting in zip((alphas, betas), (activation.settings or defaults)[: len(defaults)], strict=False):
            values.append(float(setting))
    optional = {
        "activation_alpha": alphas,
        "activation_beta": betas,
        "clip": form.clip if form.clip < math.inf else None,
        "input_forget": int(form.coupled),
        "linear_before_reset": int(form.resets_after),
    }
    return {"activations": names} | {name: value for name, value in optional.items() if value}


def _gathered(writer: Writer, parts: list[Any], rows: Any, flat: bool = False) -> Tensor:
    """Some rows of the parts, joined, under a new first axis. A part is a tensor or an array."""
    arrays = [part if isinstance(part, np.ndarray) else part.array for part in parts]
    if all(array is not None for array in arrays):
        chosen = np.concatenate(arrays)[rows]
        return writer.constant(chosen.reshape(1, -1) if flat else chosen[None])
    chosen = writer.op("Concat", *parts, axis=0).op("Gather", rows[None])
    return chosen.reshape([1, -1]) if flat else chosen


def _parameters(writer: Writer, gates: str, wanted: str, given: op.RecurrentInputs) -> list[Tensor | None]:
    """W, R, B and P."""
    size = int(given.recurrent_weight.shape[1])
    rows = np.concatenate([gates.index(gate) * size + np.arange(size) for gate in wanted])
    recurrent = [part for part in (given.recurrent_weight, given.candidate_weight) if part is not None]
    zeros, biases, peepholes = np.zeros(len(rows), given.x.dtype), None, None
    if given.bias or given.candidate_bias:
        parts = [given.bias or zeros, zeros[size:], given.candidate_bias or zeros[:size]]
        biases = _gathered(writer, parts, np.concatenate([rows, len(rows) + rows]))
    if given.peepholes:
        order = np.array([gates.replace("g", "").index(gate) for gate in wanted.replace("g", "")])
        peepholes = _gathered(writer, [given.peepholes], order, flat=True)
    return [_gathered(writer, [given.weight], rows), _gathered(writer, recurrent, rows), biases, peepholes]


class _Compaction:
    """ONNX knows only padding at the end. So each sample's real steps go to the front, and their outputs back again."""

    def __init__(self, writer: Writer, mask: Tensor) -> None:
        self._mask, self._steps, flags = mask, mask.shape[1], mask.cast(np.int64)
        self._counts = flags.op("CumSum", np.int64(1))
        self.lengths = flags.op("ReduceSum", [1], keepdims=0)
        # TopK keeps the order of equal elements.
        self._sources = writer.ops("TopK", 2, flags, [self._steps], axis=1)[1]

    @staticmethod
    def _take(x: Tensor, places: Tensor) -> Tensor:
        return x.op("GatherElements", places.op("Unsqueeze", [2]).op("Expand", x.op("Shape")), axis=1)

    def to_front(self, x: Tensor) -> Tensor:
        return self._take(x, self._sources)

    def back(self, y: Tensor) -> Tensor:
        return self._mask.op("Unsqueeze", [2]).op("Where", self._take(y, self._counts - np.int64(1)), 0)


@writes(op.Recurrent)
def _recurrent(writer: Writer, operator: op.Recurrent, *inputs: Any) -> list[Tensor]:
    given, form = op.RecurrentInputs(*inputs), operator.form
    kind, x, lengths, compaction = _KINDS[len(form.gates)], given.x, given.real_steps, None
    if lengths and lengths.dtype == bool:
        compaction = _Compaction(writer, lengths)
        x, lengths = compaction.to_front(x), compaction.lengths
    *weights, peepholes = _parameters(writer, form.gates, GATES[kind], given)
    y, *last = writer.ops(
        kind,
        1 + form.state_count,
        x.transpose(1, 0, 2),
        *weights,
        lengths and lengths.cast(np.int32),
        *(first and first.op("Unsqueeze", [0]) for first in (given.hidden, given.memory)),
        peepholes,
        hidden_size=int(given.recurrent_weight.shape[1]),
        direction="reverse" if operator.reverse else "forward",
        **_attributes(kind, form),
    )
    y, last = y.op("Squeeze", [1]).transpose(1, 0, 2), [array.op("Squeeze", [0]) for array in last]
    for position, first in enumerate((given.hidden, given.memory)):
        if lengths and first:  # ONNX Runtime gives zeros for an empty sequence
            last[position] = lengths.op("Greater", np.int64(0)).op("Unsqueeze", [1]).op("Where", last[position], first)
    return [compaction.back(y) if compaction else y, *last]
