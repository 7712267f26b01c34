"""The recipes for the classes of torch-rnn and of Element-Research's rnn package.

Their cells become ours, with the weights rearranged. Both packages have an ``nn.LSTM``, and other projects reuse these
names too, so a recipe checks the layout and returns None for one that it does not know.
"""

from typing import Any

import numpy as np

from ... import nn
from ..._types import Array
from ...ops._compute import elementwise
from ..saved import Recipes
from . import sequences
from .fields import Fields
from .parser import Instance

RECIPES = Recipes()
_recipe = RECIPES.add

_LINEARS = ("nn.Linear", "nn.LinearNoBias")
_MASKS = ("nn.MaskZero", "nn.TrimZero")  # TrimZero only saved time, by leaving out the rows that it masked


def _recurrent(cell: nn.Cell, is_masked: bool = False) -> nn.Recurrent:
    return (sequences.ResettingRecurrent() if is_masked else nn.Recurrent()).add(cell)


def _has_values(fields: Fields, *names: str) -> bool:
    return any(isinstance(array := fields.raw.get(name), np.ndarray) and array.size for name in names)


def _remembers(fields: Fields) -> bool:
    """Whether a forward continued from the last state of the one before, in any mode."""
    return bool(fields.get("remember_states")) or fields.get("_remember") not in (None, False, "neither")


def _warn_of_lost_state(fields: Fields) -> None:
    fields.warn(f"a {fields.name} was saved with a state to continue from; here each sequence starts from zeros")


# Layers of whole sequences. They have one weight of (inputs + hidden, gates * hidden), with the input's rows first.


def _split_weight(weight: Array, bias: Array, order: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """Our `weight`, `bias` and `recurrentWeight`. `order` has the saved position of each of our gates."""
    hidden, remainder = divmod(bias.size, len(order))
    if remainder or weight.ndim != 2 or weight.shape[1:] != bias.shape or len(weight) <= hidden:
        raise ValueError(f"its weight of shape {weight.shape} does not fit its bias of shape {bias.shape}")
    columns = np.arange(bias.size).reshape(len(order), hidden)[list(order)].ravel()
    of_input, of_state = (np.ascontiguousarray(part.T[columns]) for part in np.split(weight, [-hidden]))
    return of_input, bias[columns], of_state


def _whole_sequence_layer(fields: Fields, cls: type[Any], order: tuple[int, ...], **options: Any) -> nn.Recurrent:
    weight, bias, recurrent = fields.derive(_split_weight, fields["weight"], fields["bias"], order)
    hidden = recurrent.shape[1]
    fields.raw.update(weight=weight, bias=bias, recurrentWeight=recurrent)
    if cls is nn.GRU:
        fields.raw.update(recurrentWeight=recurrent[:-hidden], candidateWeight=recurrent[-hidden:])
    if (_remembers(fields) and _has_values(fields, "h0")) or _has_values(fields, "userPrevOutput", "userPrevCell"):
        _warn_of_lost_state(fields)
    return _recurrent(fields.make(cls, weight.shape[1], hidden, **options), fields.get("maskzero", False))


def _fused_lstm(fields: Fields) -> nn.Recurrent:
    """The saved gates are input, forget, output, candidate. Ours are input, candidate, forget, output."""
    return _whole_sequence_layer(fields, nn.LSTM, (0, 3, 1, 2))


def _in_saved_layout(fields: Fields, recurrent: nn.Recurrent) -> nn.Module:
    if fields.get("batchfirst"):
        return recurrent
    return nn.Sequential(nn.Transpose((1, 2)), recurrent, nn.Transpose((1, 2)))


_recipe("nn.VanillaRNN")(lambda f: _whole_sequence_layer(f, nn.RnnCell, (0,), isHiddenWithBias=False))
_recipe("nn.SeqLSTM")(lambda f: _in_saved_layout(f, _fused_lstm(f)))
_recipe("nn.SeqGRU")(lambda f: _in_saved_layout(f, _whole_sequence_layer(f, nn.GRU, (0, 1, 2))))
_recipe("nn.SeqReverseSequence")(lambda f: f.build(nn.Reverse, "dim"))
_recipe("nn.TemporalAdapter")(lambda f: nn.TimeDistributed(f.convert(f.of(f.raw["net"]).children()[1])))


@_recipe("nn.LanguageModel")
def _language_model(fields: Fields) -> nn.Module | None:
    """torch-rnn's model, without the Views that merged batch and time: our Linear takes any leading dimensions."""
    if "net" not in fields.raw or "idx_to_token" not in fields.raw:
        return None
    layers = [fields.convert(child) for child in fields.of(fields.raw["net"]).children() if child.name != "nn.View"]
    model: Any = nn.Sequential(*(nn.TimeDistributed(x) if isinstance(x, nn.BatchNormalization) else x for x in layers))
    model.idx_to_token = fields["idx_to_token"]
    return model


# Layers of one step. Their arithmetic is spelt out in a small network, whose Linears hold the weights.


def _parts(fields: Fields, instance: Instance, *names: str) -> list[Fields]:
    """The modules of these classes in `instance`, in the order in which they were added."""
    found, waiting = [], [instance]
    while waiting:
        part = fields.of(waiting.pop())
        fields.builder.count(len(part.raw))  # which ends the loop if the file holds a cycle
        found += [part] if part.name in names else []
        waiting += part.children()[::-1]
    return found


def _concatenate(*arrays: Array) -> Array:
    return np.concatenate(arrays)


def _joined(fields: Fields, arrays: list[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else fields.derive(_concatenate, *arrays)


def _add(a: Array, b: Array) -> Array:
    if (a.shape, a.dtype) != (b.shape, b.dtype) or a.dtype.kind != "f":
        raise ValueError(f"its biases of shapes {a.shape} and {b.shape} do not match")
    return elementwise("add", a, b)


def _take_input_weights(fields: Fields, of_input: list[Fields], of_state: list[Fields]) -> None:
    """Set `weight` and `bias`. In early files the state's Linears have a bias too, which is added to the input's."""
    biases = [
        first["bias"] if second.get("bias") is None else fields.derive(_add, first["bias"], second["bias"])
        for first, second in zip(of_input, of_state, strict=True)
    ]
    fields.raw.update(weight=_joined_weights(fields, of_input), bias=_joined(fields, biases))


def _joined_weights(fields: Fields, linears: list[Fields]) -> Array:
    return _joined(fields, [linear["weight"] for linear in linears])


def _step(fields: Fields, cls: type[Any]) -> sequences.Step:
    if _has_values(fields, "userPrevOutput", "userPrevCell"):
        _warn_of_lost_state(fields)
    cell = fields.make(cls, fields["weight:1"], fields["outputSize"], fields.get("p", 0))
    step = sequences.Step(_recurrent(cell, fields.raw["recurrentModule"].name in _MASKS))
    return step if fields.get("train", True) else step.evaluate()


@_recipe("nn.FastLSTM")
def _fast_lstm(fields: Fields) -> nn.Module | None:
    """FastLSTM has its gates in our order. With dropout, each gate has Linears of its own."""
    if "i2g" not in fields.raw or _parts(fields, fields.raw["recurrentModule"], "nn.BatchNormalization"):
        return None
    of_input, of_state = (_parts(fields, fields.raw[name], *_LINEARS) for name in ("i2g", "o2g"))
    _take_input_weights(fields, of_input, of_state)
    fields.raw["recurrentWeight"] = _joined_weights(fields, of_state)
    return _step(fields, nn.LSTM)


@_recipe("nn.LSTM")
def _lstm(fields: Fields) -> nn.Module | None:
    if "hidden_dim" in fields.raw:  # torch-rnn's
        return _fused_lstm(fields)
    if "inputGate" not in fields.raw:
        return None
    saved_names = {"input": "inputGate", "forget": "forgetGate", "candidate": "hiddenLayer", "output": "outputGate"}
    gates = {gate: _parts(fields, fields.raw[name], *_LINEARS, "nn.CMul") for gate, name in saved_names.items()}
    has_peepholes = len(gates["input"]) == 3  # after the Linears of the input and of the state
    order = list(gates) if has_peepholes else ["input", "candidate", "forget", "output"]
    of_input, of_state = [gates[gate][0] for gate in order], [gates[gate][1] for gate in order]
    _take_input_weights(fields, of_input, of_state)
    if not has_peepholes:
        fields.raw["recurrentWeight"] = _joined_weights(fields, of_state)
        return _step(fields, nn.LSTM)
    fields.raw.update({f"{gate}Weight": gates[gate][1]["weight"] for gate in order})
    fields.raw.update({f"{gate}Peephole": gates[gate][2]["weight"] for gate in ("input", "forget", "output")})
    return _step(fields, nn.LSTMPeephole)


@_recipe("nn.GRU")
def _gru(fields: Fields) -> nn.Module | None:
    """The Linears of the two gates have names. Those of the candidate state are the network's last two."""
    if "i2g" not in fields.raw:
        return None
    of_input, of_state = (_parts(fields, fields.raw[name], *_LINEARS) for name in ("i2g", "o2g"))
    *_, candidate_input, candidate_state = _parts(fields, fields.raw["recurrentModule"], *_LINEARS)
    _take_input_weights(fields, [*of_input, candidate_input], [*of_state, candidate_state])
    fields.raw.update(recurrentWeight=_joined_weights(fields, of_state), candidateWeight=candidate_state["weight"])
    return _step(fields, nn.GRU)


# Wrappers.


def _inner(fields: Fields) -> Instance:
    """The module inside a wrapper, which different classes and versions keep in different fields."""
    return fields.raw.get("recurrentModule") or (fields.children() or [fields.raw["module"]])[0]


def _wrapped(fields: Fields) -> Any:
    return fields.convert(_inner(fields))


@_recipe("nn.Sequencer")
def _sequencer(fields: Fields) -> nn.Module:
    if _remembers(fields) and fields.of(_inner(fields)).get("step", 1) > 1:
        _warn_of_lost_state(fields)
    return sequences.Sequencer(_wrapped(fields))


# A Recursor kept a clone of its module for each step. The other two hold a network that does all their work.
_recipe("nn.Recursor nn.BiSequencer nn.SeqBRNN")(_wrapped)
_recipe(" ".join(_MASKS))(lambda f: sequences.MaskZero(_wrapped(f), f["nInputDim"]))
_recipe("nn.ReverseTable")(lambda f: sequences.ReverseTable())
_recipe("nn.SequencerCriterion")(lambda f: _wrap_criterion(f, sequences.SequencerCriterion, "criterion sizeAverage"))
_recipe("nn.MaskZeroCriterion")(lambda f: _wrap_criterion(f, sequences.MaskZeroCriterion, "criterion nInputDim"))


def _wrap_criterion(fields: Fields, cls: type[nn.Criterion], arguments: str) -> nn.Criterion | None:
    return fields.build(cls, arguments) if isinstance(fields.get("criterion"), nn.Criterion) else None


@_recipe("nn.LookupTableMaskZero")
def _lookup_table_mask_zero(fields: Fields) -> nn.Module:
    """Index 0 is the first row, which Torch7 cleared before each forward. Here that row gets no gradient instead."""
    sizes, norm = (fields["weight:0"], fields["weight:1"]), (fields.get("maxNorm"), fields.get("normType", 2))
    table = fields.make(nn.LookupTable, *sizes, 0, *norm, zeroBased=True)
    table.weight[0] = 0
    return table.scaleGradByFreq() if fields.get("shouldScaleGradByFreq") else table
