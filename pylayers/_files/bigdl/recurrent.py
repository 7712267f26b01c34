"""BigDL's recurrent layers.

A cell there is a small network of ordinary layers: `preTopology`, which takes the input of all steps at once, and
`cell`, for one step. A container of release 0.6 or later lists their parameters in the order that our cells have them.
An earlier one lists none, and a cell with dropout has separate layers for each gate. Then the parameters are
collected from the cell's layers.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ... import nn
from ..._types import Array
from .attributes import Attributes, node_name, unsupported_if

# The name of a cell -> the attributes that hold our constructor's arguments.
CELLS = {
    "ConvLSTMPeephole": "inputSize outputSize kernelI kernelC stride padding activation innerActivation withPeephole",
    "GRU": "inputSize outputSize p activation innerActivation",
    "LSTM": "inputSize hiddenSize p activation innerActivation",
    "LSTMPeephole": "inputSize hiddenSize p",
    "RnnCell": "inputSize hiddenSize activation isInputWithBias isHiddenWithBias",
}

Layer = list[Array]  # the weight of one layer in a cell, and its bias if it has one


def recurrent(saved: Attributes) -> Any:
    """A Recurrent or a RecurrentDecoder."""
    topology, masks = saved.inner("topology"), saved.get("maskZero", False)
    cell = _blank_cell(topology)
    normalization = saved.inner("preTopology", 1)["layer"] if saved.get("bnorm") else None
    if not saved["parameters"] or _has_dropout(topology):
        _fill_from_layers(cell, topology)
    else:
        if normalization is not None:  # its parameters are listed after those of the product with the input
            start = 1 if cell.bias is None else 2
            del saved["parameters"][start : start + (2 if normalization.affine else 0)]
        saved.fill(cell)
    if saved.name == "RecurrentDecoder":
        return nn.RecurrentDecoder(saved["seqLength"]).add(cell)
    if normalization is None:
        return nn.Recurrent(maskZero=masks).add(cell)
    settings = nn.BatchNormParams(normalization.eps, normalization.momentum, affine=normalization.affine)
    return saved.holding(nn.Recurrent(settings, masks), [cell, normalization])


def bi_recurrent(saved: Attributes) -> Any:
    """BigDL's BiRecurrent holds a Sequential of three: a copier of the input, the two directions, and the merge."""
    forwards, backwards = recurrent(saved.inner("birnn", 1, 0)), recurrent(saved.inner("birnn", 1, 1, 1))
    merge = saved.file.module(saved.inner("birnn", 2).message)
    return saved.holding(nn.BiRecurrent(merge, None, saved["isSplitInput"]), [forwards, backwards, merge])


def _blank_cell(saved: Attributes) -> Any:
    if saved.name == "MultiRNNCell":
        return nn.MultiRNNCell([_blank_cell(cell) for cell in saved.inner_list("cells")])
    unsupported_if(saved.name not in CELLS, f"a {saved.name}")
    cls = getattr(nn, saved.name)
    cell = saved.builder.construct(cls, *saved.arguments(cls, CELLS[saved.name]))
    # BigDL copies an activation for each further use, and ours have one set of parameters for all uses.
    used_once = cell.activation if saved.name in ("GRU", "RnnCell") else None
    unsupported_if(any(x.parameters()[0] for x in cell.modules if x is not used_once), "parameters in an activation")
    return cell


def _has_dropout(saved: Attributes) -> bool:
    return any(map(_has_dropout, saved.inner_list("cells"))) if saved.name == "MultiRNNCell" else bool(saved.get("p"))


def _fill_from_layers(cell: Any, saved: Attributes) -> None:
    if saved.name == "MultiRNNCell":
        for part, its_message in zip(cell.modules, saved.inner_list("cells"), strict=True):
            _fill_from_layers(part, its_message)
        return
    layers = [
        layer for name in ("preTopology", "cell") if saved.has_module(name) for layer in _layers(saved.inner(name))
    ]
    if _has_dropout(saved):
        layers = _join_gates(saved, layers)
    elif saved.name == "LSTMPeephole":
        for_input, output, forget, forget_peephole, input, input_peephole, candidate, output_peephole = layers
        layers = [for_input, forget_peephole, forget, input_peephole, input, candidate, output_peephole, output]
    saved.give_parameters([cell], [array for layer in layers for array in layer])


def _join_gates(saved: Attributes, layers: list[Layer]) -> list[Layer]:
    """Stack the separate layers of a cell with dropout. As in our cells' formulas, w takes x, u takes h, p takes c."""

    def stacked(*parts: Layer) -> Layer:
        saved.builder.spend(*(array for part in parts for array in part))
        return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]

    if saved.name == "LSTM":
        (weight, bias), (recurrent_weight, recurrent_bias) = stacked(*layers[:4]), stacked(*layers[4:])
        return [[weight, bias + recurrent_bias, recurrent_weight]]  # only the sum of the two biases has an effect
    if saved.name == "GRU":
        w_n, w_r, w_z, u_r, u_z, u_n = layers
        return [stacked(w_r, w_z, w_n), stacked(u_r, u_z), u_n]
    w_o, u_o, w_f, u_f, p_f, w_i, u_i, p_i, w_g, u_g, p_o = layers
    return [stacked(w_i, w_f, w_g, w_o), p_f, u_f, p_i, u_i, u_g, p_o, u_o]


def _layers(saved: Attributes) -> Iterator[Layer]:
    """The parameters of the products in a part of a cell, in the order in which its formula reads them."""
    if saved.name in ("Linear", "CMul", "SpatialConvolution"):
        yield saved["parameters"]
    elif saved.name == "TimeDistributed":
        yield from _layers(saved.inner("layer"))
    else:
        for child in _depth_first(saved) if saved.name.endswith("Graph") else saved.children():
            yield from _layers(child)


def _depth_first(graph: Attributes) -> list[Attributes]:
    """Each node after its inputs, and those from left to right. The order in the file differs between releases."""
    unvisited = {node_name(child.message): child for child in graph.children()}
    order = []

    def visit(name: str) -> None:
        if (node := unvisited.pop(name, None)) is not None:
            for source in node.message.preModules:
                visit(source)
            order.append(node)

    for name in graph["outputNames"]:
        visit(name)
    return order
