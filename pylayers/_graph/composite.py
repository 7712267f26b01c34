"""Operators that are defined by others, but stay whole in a graph until a pass or the exporter has had a look."""

from __future__ import annotations

from typing import Any

from .._trees import leaves, map_leaves
from .._types import Array
from ..ops import _operators as op
from ..ops._operators.operator import Gradients
from .graph import Node
from .passes import Flow, rewrite, spelt_out
from .tape import Tape


class Composite(op.Operator):
    """A subclass defines `infer` and `expand`, and gets its kernel, its gradient and its steps from the latter."""

    def expand(self, *inputs: Any) -> Any:
        """The results, each a new value. This may divide and compare sizes only as `infer` has done."""
        raise NotImplementedError

    def compute(self, *inputs: Array | None) -> Any:
        tape = Tape()
        results = self.expand(*(None if array is None else tape.constant(array) for array in inputs))
        return map_leaves(lambda value: value.array, results)

    def gradient(self, dy: Any, y: Any, *inputs: Array | None) -> Gradients:
        tape = Tape()
        variables: list[Any] = [None if array is None else tape.variable(array) for array in inputs]
        gradients = tape.backward(zip(leaves(self.expand(*variables)), leaves(dy), strict=True))
        return [gradients.get(value) for value in variables]


def _expanded(node: Node) -> list[Node] | None:
    operator = node.operator
    return spelt_out(node, lambda: operator.expand(*node.inputs)) if isinstance(operator, Composite) else None


def expand_composites(flow: Flow) -> Flow:
    return rewrite(flow, _expanded)
