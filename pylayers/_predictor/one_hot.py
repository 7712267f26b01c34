"""A product with one-hot rows only picks rows of its weight, so it becomes a look-up, as an embedding is."""

from __future__ import annotations

import numpy as np

from .._graph import Node, Value
from .._graph.passes import Flow, constant_of, remove_dead_nodes, rewrite, spelt_out
from .._types import Array
from ..ops import _operators as op
from ..ops._sizes import same


def _holds(value: Value, expected: Array | int) -> bool:
    return value.array is not None and np.array_equal(value.array.reshape(-1), np.reshape(expected, -1))


def _positions_of_ones(x: Value, producers: dict[Value, Node]) -> Value | None:
    """If `x` is ``positions[..., None] == arange(n)`` as floats: those positions, with their last axis of 1."""
    if (conversion := producers.get(x)) is None:
        return None
    mask, *numbers = conversion.operands() or [x]
    is_choice = isinstance(conversion.operator, op.Where) and all(map(_holds, numbers, (1, 0)))
    if not (is_choice or isinstance(conversion.operator, op.Cast)) or (comparison := producers.get(mask)) is None:
        return None
    if not isinstance(comparison.operator, op.Compare) or comparison.operator.relation != "equal":
        return None
    for positions, columns in comparison.operands(), comparison.operands()[::-1]:
        is_column = positions.dtype.kind == "i" and positions.ndim == x.ndim and same(positions.shape[-1], 1)
        if is_column and columns.array is not None and same(columns.shape[-1:], (columns.array.size,)):
            return positions if _holds(columns, np.arange(columns.array.size)) else None
    return None


def look_up_one_hot_products(flow: Flow) -> Flow:
    producers = {value: node for node in flow.nodes for value in node.outputs}

    def rule(node: Node) -> list[Node] | None:
        if not isinstance(node.operator, (op.Gemm, op.MatMul)):
            return None
        x, weight, bias = (*node.inputs, None)[:3]
        if x is None or weight is None or weight.ndim != 2 or (positions := _positions_of_ones(x, producers)) is None:
            return None
        # Zero times infinity is NaN, which a look-up would not spread as the product does.
        if (array := constant_of(weight)) is None or not np.isfinite(array).all():
            return None
        rows = array if isinstance(node.operator, op.MatMul) else array.T
        table = x.graph.constant(np.ascontiguousarray(np.pad(rows, [(0, 1), (0, 0)])))

        def look_up() -> Value:
            indices = positions.squeeze(-1).astype(op.INT64)
            # A position out of range gives no one at all, and takes the table's last row, of zeros.
            y = table.take((indices < 0).where(len(rows), indices.minimum(len(rows))))
            return y if bias is None else y + bias

        return spelt_out(node, look_up)

    return remove_dead_nodes(rewrite(flow, rule))
