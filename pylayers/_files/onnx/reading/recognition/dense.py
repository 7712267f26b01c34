"""Products with a weight, embeddings, and arithmetic on each element."""

from __future__ import annotations

from typing import Any

from ..... import nn
from ..network import Node, Tensor
from .rules import Match, along_axis, array_of, both_orders, replaces, with_scalar

_TABLE_LAYERS = {
    "Add": nn.CAddTable,
    "Div": nn.CDivTable,
    "Mul": nn.CMulTable,
    "Sub": nn.CSubTable,
    "Sum": nn.CAddTable,
}


def _linear(match: Match, product: Node, added: Tensor | None) -> list[Node] | None:
    """For a MatMul or a Gemm. The weight is a view of the file's, which may be tied to another."""
    x, weight, settings = product.operands()[0], array_of(product.inputs[1]), dict(product.attributes)
    weight = weight if settings.pop("transB", 0) else weight.T
    if weight.ndim != 2 or not settings.items() <= {("alpha", 1), ("beta", 1), ("transA", 0)}:
        return None
    bias = None if added is None else along_axis(added, -1, product.output.rank)
    if added is not None and bias is None:
        return None
    match.name = product.name
    options = {"bias": False} if bias is None else {}
    return match.layer(match.weights.make(nn.Linear, *weight.shape[::-1], options=options, weight=weight, bias=bias), x)


@replaces("MatMul", "Gemm")
def _product(match: Match, a: Tensor, b: Tensor, c: Tensor | None = None, **_: Any) -> list[Node] | None:
    return _linear(match, match.node, c)


@replaces("Add", is_pattern=True)
def _product_and_bias(match: Match, a: Tensor, b: Tensor) -> list[Node] | None:
    for y, bias in both_orders(match.node):
        if bias.array is not None and (product := match.inner(y, "MatMul", "Gemm")) and not product.input(2):
            return _linear(match, product, bias)
    return None


@replaces("Gather")
def _embedding(match: Match, table: Tensor, indices: Tensor, *, axis: int = 0) -> list[Node] | None:
    if table.rank != 2 or axis not in (0, -2) or not match.weights.is_trained(table):
        return None
    weight = array_of(table)
    layer = match.weights.make(nn.LookupTable, *weight.shape, options={"zeroBased": True}, weight=weight)
    layer.negativeIndices = True
    return match.layer(layer, indices)


@replaces("Add", "Mul")
def _with_constant(match: Match, a: Tensor, b: Tensor) -> list[Node] | None:
    is_sum = match.node.op_type == "Add"
    if (found := with_scalar(match.node)) and found[0].is_float:
        return match.layer((nn.AddConstant if is_sum else nn.MulConstant)(found[1]), found[0])
    for x, other in both_orders(match.node):
        if match.weights.is_trained(other) and x.shape is not None and x.shape == match.node.output.shape:
            array = array_of(other)
            if all(own in (1, size) for own, size in zip(array.shape[::-1], x.shape[::-1], strict=False)):
                if is_sum:
                    return match.layer(match.weights.make(nn.CAdd, *array.shape, bias=array), x)
                return match.layer(match.weights.make(nn.CMul, *array.shape, weight=array), x)
    return None


@replaces(*_TABLE_LAYERS)
def _two_tensors(match: Match, a: Tensor, b: Tensor) -> list[Node] | None:
    """The table layers refuse to broadcast a column against a vector, so they are for where that cannot happen."""
    if not (a.is_float and b.is_float) or a.array is not None or b.array is not None:
        return None
    if any(one.rank in (1, None) and other.rank in (2, None) for one, other in both_orders(match.node)):
        return None
    return match.layer(_TABLE_LAYERS[match.node.op_type](), a, b)


@replaces("Concat")
def _join(match: Match, *parts: Tensor, axis: int) -> list[Node] | None:
    if len(parts) < 2 or not all(part.is_float and part.array is None for part in parts):
        return None
    return match.layer(nn.JoinTable(axis=axis), *parts)


@replaces("Flatten")
def _flatten(match: Match, x: Tensor, *, axis: int = 1) -> list[Node] | None:
    return match.layer(nn.Flatten(), x) if axis == 1 and x.is_float and (x.rank or 0) > 1 else None
