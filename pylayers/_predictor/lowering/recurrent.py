"""Recurrent layers: one product for the input of all steps, which is a Gemm like any other, and then the time loop."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._graph import Node, Value
from ..._graph.passes import Flow, constant_of, rewrite
from ..._kernels import program
from ..._kernels.tensors import Tensor
from ...ops import _operators as op
from ...ops._recurrence import CellForm
from ..planner import Planner, lowers
from ..weights import Weights
from .dense import panels


class TimeLoop(op.Operator):
    """What is left of a `Recurrent` after the product with its input, and with its recurrent weights as a `Weight`."""

    form: CellForm
    reverse: bool
    weight: Any
    candidate_weight: Any

    def flops(self, y: Any, *inputs: Any) -> int:
        batch, steps, size = y[0].shape
        return batch * steps * len(self.form.gates) * size * (2 * size + 1)


def split_recurrent_layers(flow: Flow, weights: Weights) -> Flow:
    """A layer whose recurrent weights are computed stays as it is, and runs in Python."""

    def rule(node: Node) -> list[Node] | None:
        if not isinstance(operator := node.operator, op.Recurrent):
            return None
        given = op.RecurrentInputs(*node.inputs)
        packed: list[Any] = [None, None]
        for index, matrix in enumerate((given.recurrent_weight, given.candidate_weight)):
            if matrix is not None:
                if (array := constant_of(matrix)) is None:
                    return None
                packed[index] = weights.get([array], None)
        sums = Value(given.x.graph, (*given.x.shape[:2], given.weight.shape[0]), given.x.dtype)
        operands = [sums, given.candidate_bias, given.peepholes, given.real_steps, given.hidden, given.memory]
        return [
            Node(op.Gemm(), [given.x, given.weight, given.bias], [sums], node.origins),
            Node(TimeLoop(operator.form, operator.reverse, *packed), operands, node.outputs, node.origins),
        ]

    return rewrite(flow, rule)


def _mask_of_lengths(planner: Planner, lengths: Tensor, steps: int) -> Tensor:
    mask = planner.temporary((lengths.size, steps), op.BOOL)
    positions = planner.constant(np.arange(steps, dtype=op.INT64))
    planner.emit(program.Typed("less", [positions, planner.reshape(lengths, (lengths.size, 1))], mask))
    return mask


@lowers(TimeLoop)
def _time_loop(
    planner: Planner,
    loop: TimeLoop,
    sums: Tensor,
    candidate_bias: Tensor | None,
    peepholes: Tensor | None,
    real: Tensor | None,
    *first_state: Tensor | None,
) -> list[Tensor]:
    y, *state = (planner.result(index=index) for index in range(len(planner.types)))
    for first, array in zip(first_state, state, strict=False):
        planner.copy(first or planner.constant(np.zeros((), y.dtype)), array)
    if not (steps := y.shape[1]):
        return [y, *state]
    if real is not None and real.dtype != op.BOOL:
        real = _mask_of_lengths(planner, real, steps)

    def directed(x: Any) -> Any:
        return x.narrow(1, steps - 1, steps, -1) if loop.reverse and x is not None else x

    sums = sums if sums.strides[2] == 1 else planner.dense(sums)
    weights = [panels(planner, weight) for weight in (loop.weight, loop.candidate_weight) if weight is not None]
    vectors = planner.dense(candidate_bias), planner.dense(peepholes)
    planner.emit(planner.kernels(y).Recur(loop.form, *map(directed, (sums, y, real)), state, weights, *vectors))
    return [y, *state]
