"""Runs operators as they are applied, and then backwards: the two passes of anything that is written as operators."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .._trees import leaves, map_leaves
from .._types import Array
from ..ops import _operators as op
from ..ops._compute import elementwise
from .graph import Graph
from .value import Value


class Tape(Graph):
    """A graph in which every value is a constant. It keeps the nodes that a gradient can pass through."""

    def __init__(self) -> None:
        super().__init__()
        self._variables: set[Value] = set()

    def variable(self, array: Array) -> Value:
        """A value whose gradient may be asked for."""
        value = self.constant(array)
        if array.dtype.kind == "f":
            self._variables.add(value)
        return value

    def is_constant(self, value: Value) -> bool:
        return value not in self._variables

    def add(self, operator: op.Operator, *inputs: Any) -> Any:
        values = self._as_values(inputs)
        if not operator.is_dynamic:
            operator.infer(*values)
        results = operator.compute(*(None if value is None else value.array for value in values))
        if self._variables.isdisjoint(values):
            return map_leaves(self.constant, results)
        outputs = map_leaves(self.variable, results)
        self._append(operator, values, leaves(outputs))
        return outputs

    def backward(self, seeds: Iterable[tuple[Value, Array | None]]) -> dict[Value, Array]:
        """From the gradients of some values, those of the variables that they depend on. These may be views."""
        gradients: dict[Value, Array] = {}

        def accumulate(pairs: Iterable[tuple[Value | None, Array | None]]) -> None:
            for value, gradient in pairs:
                if gradient is not None and value is not None and value in self._variables:
                    gradients[value] = (
                        elementwise("add", gradients[value], gradient) if value in gradients else gradient
                    )

        accumulate(seeds)
        for node in reversed(self.nodes):
            dy, y = [gradients.pop(value, None) for value in node.outputs], [value.array for value in node.outputs]
            if any(gradient is not None for gradient in dy):
                inputs = (None if value is None else value.array for value in node.inputs)
                of_results = (dy, y) if len(y) > 1 else (dy[0], y[0])
                accumulate(zip(node.inputs, node.operator.gradient(*of_results, *inputs), strict=True))
        return gradients
