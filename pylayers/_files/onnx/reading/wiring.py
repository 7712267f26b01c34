"""From a network to the modules of a graph, and the numbers that wire them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...._graph.onnx import OPERATORS
from ...._types import Array
from ....nn import Graph, Module, SelectTable
from ..loop import Loop
from ..modules import Constant, If, Operator, Parameter
from .network import Network, Node, Tensor
from .weights import Weights


class Wiring:
    """Fills an empty `graph`. Its `names` become those of the file's tensors."""

    def __init__(self, graph: Graph, inputs: Sequence[Tensor], weights: Weights) -> None:
        self._graph, self._weights = graph, weights
        self._values = {tensor: value for value, tensor in enumerate(inputs)}
        graph.nInputs = max(len(inputs), 1)  # with none, its one input is the empty table

    def fill(self, network: Network) -> Graph:
        for node in network.nodes:
            module, operands = self._module_for(node)
            value = self._append(module, node.name, [self._value_of(tensor) for tensor in operands])
            if len(node.outputs) == 1:
                self._define(node.output, value)
                continue
            for index, tensor in enumerate(node.outputs, 1):
                if tensor.name:
                    self._define(tensor, self._append(SelectTable(index), "", [value]))
        self._graph.outputs = [self._value_of(tensor) for tensor in network.outputs]
        return self._graph

    def _append(self, module: Module, name: str, sources: list[int]) -> int:
        """A module that needs no input is given the graph's first, and ignores it."""
        graph = self._graph
        graph.modules.append(module.setName(name) if name else module)
        graph.sources.append(sources or [0])
        return graph.nInputs + len(graph.modules) - 1

    def _define(self, tensor: Tensor, value: int) -> None:
        self._values[tensor] = value
        if tensor.name:
            self._graph.names[tensor.name] = value

    def _value_of(self, tensor: Tensor) -> int:
        if tensor not in self._values:
            source: Module
            if self._weights.is_trained(tensor):
                source = self._weights.make(Parameter, *tensor.shape or (), weight=tensor.array)
            else:
                source = Constant()
                source.value = _numbers(tensor)
            self._values[tensor] = self._append(source, tensor.name, [])
        return self._values[tensor]

    def _module_for(self, node: Node) -> tuple[Module, list[Tensor]]:
        """And the tensors that it is passed."""
        if node.module is not None:
            return node.module, node.operands()
        if node.branches:
            outer = list(dict.fromkeys(tensor for branch in node.branches for tensor in branch.outer_tensors()))
            if own := node.body_inputs:
                outer, carried = [tensor for tensor in outer if tensor not in own], len(own) - 2
                body = Wiring(Graph(), [*own, *outer], self._weights).fill(node.branches[0])
                return Loop(body, carried, len(node.outputs) - carried), [*node.operands(), *outer]
            branches = [Wiring(Graph(), outer, self._weights).fill(branch) for branch in node.branches]
            return If(*branches), [*node.operands(), *outer]
        operator, passed = Operator(node.op_type, node.opset, nOutputs=len(node.outputs)), []
        operator.attributes = {
            name: x for name, x in node.attributes.items() if getattr(x, "dtype", None) != np.object_
        }
        for position, tensor in enumerate(node.inputs):
            if tensor is None or (tensor.dtype == np.object_ and node.op_type not in OPERATORS):
                operator.constants[position] = None
            elif tensor.array is None or self._weights.is_trained(tensor):
                passed.append(tensor)
            else:
                operator.constants[position] = _numbers(tensor)
        operator.takesInput = bool(passed)
        return operator, passed


def _numbers(tensor: Tensor) -> Array:
    if tensor.array is None or tensor.dtype == np.object_:
        raise ValueError(f"the tensor {tensor.name!r:.100} holds strings, which are not supported")
    return tensor.array
