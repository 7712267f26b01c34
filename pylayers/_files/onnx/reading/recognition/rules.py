"""How rules are registered and applied.

A rule's arguments are a node's inputs and attributes. It returns the nodes that take that node's place, or None::

    @replaces("Elu")
    def _elu(match: Match, x: Tensor, *, alpha: float = 1) -> list[Node]:
        return match.layer(nn.ELU(alpha), x)

A rule that raises an error has not matched. So a node with an attribute that the rule does not name, or with settings
that the layer refuses, stays a general module, which runs it or says what is wrong with it.

The nodes are visited from the last to the first, so a pattern is met at its last node, before any part of it has been
replaced. Its other nodes then have no reader, and are dropped.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from .....nn import Module
from ..network import Network, Node, Tensor, constant
from ..shapes import MALFORMED, infer
from ..weights import Weights

Rule = TypeVar("Rule", bound=Callable[..., "list[Node] | None"])

_OPSET = 17  # of the nodes that rules add
_WITH_EXTRA_RESULTS = {"Dropout", "LayerNormalization", "MaxPool"}  # which a file may name, though nothing reads them
_RULES: dict[str, list[Callable[..., list[Node] | None]]] = defaultdict(list)


def replaces(*op_types: str, is_pattern: bool = False) -> Callable[[Rule], Rule]:
    """The rules for patterns are tried before those for single nodes."""

    def register(rule: Rule) -> Rule:
        for op_type in op_types:
            _RULES[op_type].insert(0 if is_pattern else len(_RULES[op_type]), rule)
        return rule

    return register


class Match:
    """One attempt of a rule on `node`."""

    def __init__(self, node: Node, weights: Weights, readers: Counter[Tensor]) -> None:
        self.node, self.weights, self._readers = node, weights, readers
        #: For the layer. By default it is the last node's, and a rule may choose that of the node with the weight.
        self.name = node.name
        self._added: list[Node] = []

    def inner(self, tensor: Tensor | None, *op_types: str) -> Any:
        """The node that makes `tensor`, if it is of one of these types and nothing else needs its result."""
        node = made_by(tensor, *op_types)
        return node if node and (node is self.node or self._readers[node.output] <= 1) else None

    def add(self, op_type: str, *inputs: Any, module: Module | None = None, **attributes: Any) -> Tensor:
        """The result of one more node. An input may be an array."""
        tensors = [constant("", x) if isinstance(x, np.ndarray) else x for x in inputs]
        node = Node(op_type, _OPSET, tensors, [Tensor("")], attributes, "" if module is None else self.name)
        node.module = module
        infer(node)
        self._added.append(node)
        return node.output

    def result(self, *tensors: Tensor) -> list[Node]:
        """The added nodes, which give these tensors for the outputs of the one that they replace."""
        twins = dict(zip(tensors, self.node.outputs, strict=True))
        for node in self._added:
            node.inputs = [tensor and twins.get(tensor, tensor) for tensor in node.inputs]
            node.outputs = [twins.get(tensor, tensor) for tensor in node.outputs]
        return self._added

    def layer(self, module: Module, *inputs: Tensor) -> list[Node]:
        return self.result(self.add("", *inputs, module=module))


class Recognizer:
    def __init__(self, network: Network, weights: Weights) -> None:
        self._weights, self._needed = weights, set[Tensor]()
        # A Shape does not count, since what reads it is mostly a part of the same pattern.
        nodes = [node for node in network.all_nodes() if node.op_type != "Shape"]
        self._readers = Counter([*network.outputs, *(tensor for node in nodes for tensor in node.tensors_read())])

    def with_layers(self, network: Network) -> Network:
        self._needed.update(network.outputs)
        kept, waiting = [], list(network.nodes)
        while waiting:
            node = waiting.pop()
            if self._needed.isdisjoint(node.outputs):
                continue
            if node.module is None and (replacement := self._replacement(node)):
                waiting += replacement
                continue
            node.branches = [self.with_layers(branch) for branch in node.branches]
            self._needed.update(node.operands())
            kept.append(node)
        return Network(kept[::-1], network.outputs)

    def _replacement(self, node: Node) -> list[Node] | None:
        if node.op_type in _WITH_EXTRA_RESULTS and self._needed.isdisjoint(node.outputs[1:]):
            del node.outputs[1:]
        if node.output.dtype is not None and not node.output.is_float:  # layers compute with floats
            return None
        for rule in _RULES.get(node.op_type, ()):
            try:
                if nodes := rule(Match(node, self._weights, self._readers), *node.inputs, **node.attributes):
                    return nodes
            except MALFORMED:
                continue
        return None


def made_by(tensor: Tensor | None, *op_types: str) -> Any:
    """The node whose first result is `tensor`, if it is of one of these types."""
    node = tensor and tensor.node
    return node if node and node.op_type in op_types and node.output is tensor else None


def array_of(tensor: Tensor | None) -> Any:
    """The floats of an input that must be a constant, or None if it is left out."""
    if tensor is not None and (tensor.array is None or not tensor.is_float):
        raise ValueError("it is not a constant")
    return tensor and tensor.array


def scalar(tensor: Tensor | None, beside: Tensor | None = None) -> float | None:
    """The number in a constant of one element, unless broadcasting it might add axes to the tensor `beside` it."""
    if tensor is None or (array := tensor.array) is None or array.size != 1 or array.dtype.kind not in "fiu":
        return None
    return float(array.item()) if beside is None or array.ndim <= (beside.rank or 0) else None


def both_orders(node: Node | None) -> list[tuple[Tensor, Tensor]]:
    """The operands of an operator that commutes, and the same swapped. Without a node there are none."""
    if node is None:
        return []
    a, b = node.operands()
    return [(a, b), (b, a)]


def with_scalar(node: Node | None) -> tuple[Tensor, float] | None:
    """The tensor and the number that a node combines. For a Div that number is the factor."""
    for x, other in both_orders(node)[: 1 if node and node.op_type in ("Div", "Sub", "Pow") else 2]:
        if node and (number := scalar(other, x)) is not None:
            return x, 1 / number if node.op_type == "Div" else number
    return None


def along_axis(tensor: Tensor, axis: int, rank: int | None) -> Any:
    """A constant as a vector, if it lies along `axis` of a tensor of `rank` axes. `axis` counts from the end."""
    if (array := tensor.array) is None or not tensor.is_float or not -axis <= array.ndim <= (rank or 1):
        return None
    return array.reshape(-1) if array.shape[axis] == array.size else None
