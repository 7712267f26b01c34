"""Which of a file's constants are weights, and how they become the parameters of modules.

A file does not say what was trained. A weight is an array of floats that the file stores, that is neither a scalar nor
a mask, and that a gradient can reach from the outputs.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ...._types import Array
from ....nn import Module
from ....nn._core.parameters import identity
from ...building import Builder
from .network import Network, Node, Tensor

M = TypeVar("M", bound=Module)

# How many of an operator's first inputs take a gradient, where not all do. The rest are settings or statistics.
_DIFFERENTIABLE_INPUTS = {
    **dict.fromkeys(["ConstantOfShape", "DequantizeLinear", "OneHot", "RandomNormalLike", "Range"], 0),
    **dict.fromkeys(["CastLike", "Clip", "Dropout", "Pad", "Pow", "Resize", "RotaryEmbedding", "STFT", "Upsample"], 1),
    **dict.fromkeys(["GRU", "LSTM", "RNN"], 4),
    **dict.fromkeys(["NegativeLogLikelihoodLoss", "RoiAlign", "SoftmaxCrossEntropyLoss"], 1),
    "BatchNormalization": 3,
}
_MASKED = -1e4  # the mildest number that exporters add to hide a score
_MAX_UNTIED = 1 << 24  # elements, in all the copies that `_untied` makes


class Weights:
    def __init__(self, network: Network, file_size: int) -> None:
        self._builder = Builder(file_size)
        self._builder.max_elements = np.iinfo(np.intp).max  # each layer is sized by arrays that exist already
        stored = (tensor for tensor in _reached_by_gradients(network) if tensor.is_stored)
        self._trained = {tensor for tensor in stored if tensor.size > 1}
        self._is_mask = functools.cache(lambda tensor: _is_mask(tensor.array))  # it reads all the elements
        self._given: dict[Any, Array] = {}
        self._rearranged: dict[Any, Any] = {}
        self._untied_elements = 0

    def is_trained(self, tensor: Tensor) -> bool:
        return tensor in self._trained and not self._is_mask(tensor)

    def make(self, cls: type[M], *args: Any, options: dict[str, Any] | None = None, **arrays: Array | None) -> M:
        """``cls(*args, **options)``, which holds these very arrays."""
        module = self._builder.construct(cls, *args, **options or {})
        for name, array in arrays.items():
            self._builder.give(module, name, None if array is None else self._untied(array))
        module._named_parameters()  # checks their shapes
        return module

    def rearranged(self, function: Callable[..., Any], *arrays: Array) -> Any:
        """``function(*arrays)``, once for the same arrays, so that weights stay tied in a layer's own layout."""
        key = function, *((identity(array), array.shape, array.strides) for array in arrays)
        if key not in self._rearranged:
            self._rearranged[key] = function(*arrays)
        return self._rearranged[key]

    def _untied(self, array: Array) -> Array:
        """Exporters store equal tensors once. The ones and zeros of a fresh model are equal, but not one parameter."""
        key = identity(array)
        if key in self._given and self._untied_elements < _MAX_UNTIED:
            self._untied_elements += array.size
            if array.min() == array.max():
                return array.copy()
        self._given[key] = array
        return array


def _is_mask(array: Any) -> bool:
    """It hides with a very negative number, or has nothing but zeros and one other number."""
    low, high = array.min(), array.max()
    if low <= _MASKED or not np.isfinite(high):
        return True
    return low != high and 0 in (low, high) and array.size > 2 and ((array == low) | (array == high)).all()


def _reached_by_gradients(network: Network) -> set[Tensor]:
    nodes = list(network.all_nodes())
    features = _features(nodes)
    reached = {tensor for tensor in network.outputs if _may_be_float(tensor)}
    for node in reversed(nodes):
        # Rotary and sinusoidal embeddings take the sine of positions times fixed frequencies.
        is_positional = node.op_type in ("Sin", "Cos") and features.isdisjoint(node.inputs)
        if reached.isdisjoint(node.outputs) or is_positional:
            continue
        inputs = node.tensors_read() if node.branches else node.inputs[: _DIFFERENTIABLE_INPUTS.get(node.op_type)]
        if node.op_type in ("Sub", "Div") and (last := node.input(1)) and last.array is not None:
            inputs = inputs[:1]  # the mean and deviation by which an input is standardised
        reached.update(tensor for tensor in inputs if tensor is not None and _may_be_float(tensor))
    return reached


def _features(nodes: list[Node]) -> set[Tensor | None]:
    """The tensors that are computed from an input of floats, or from an embedding."""
    features: set[Tensor | None] = set()
    for node in nodes:
        operands = node.tensors_read()
        features.update(x for x in operands if x.is_float and x.node is None and x.array is None)
        embeds = node.op_type == "Gather" and any(x.is_stored and x.is_float for x in operands)
        if embeds or not features.isdisjoint(operands):
            features.update(y for y in node.outputs if _may_be_float(y))
    return features


def _may_be_float(tensor: Tensor) -> bool:
    return tensor.dtype is None or tensor.is_float
