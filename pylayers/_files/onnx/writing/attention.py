"""The forms of attention, for which opset 17 has no operator, and of the sinusoids of positions."""

import math

import numpy as np

from ....ops import _operators as op
from ....ops._attention import sinusoid_periods
from ....ops._sizes import Dimension, same
from .writer import Tensor, Writer, writes


def _positions(writer: Writer, start: Dimension, count: Dimension) -> Tensor:
    return writer.op("Range", *map(writer.scalar, (start, start + count, 1)))


def _for_each_head(x: Tensor, heads: Dimension) -> Tensor:
    """Keys or values, with each of their heads repeated for the queries of its group."""
    batch, groups, steps, depth = x.shape
    if same(groups, heads):
        return x
    return x.op("Unsqueeze", [2]).op("Expand", [1, 1, heads // groups, 1, 1]).reshape([batch, heads, steps, depth])


@writes(op.Attention)
def _attention(writer: Writer, operator: op.Attention, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
    _, heads, queries, depth = q.shape
    scores = q @ _for_each_head(k, heads).transpose(0, 1, 3, 2)
    if operator.scale is None and not isinstance(depth, int):
        scores = scores / writer.scalar(depth).cast(q.dtype).op("Sqrt")
    else:
        scores = scores * (1 / math.sqrt(depth) if operator.scale is None else operator.scale)
    if mask is not None:
        scores = scores + (mask.op("Where", 0, -math.inf) if mask.dtype == bool else mask)
    if operator.diagonal is not None:
        last_seen = _positions(writer, operator.diagonal, queries).op("Unsqueeze", [1])
        scores = scores + _positions(writer, 0, k.shape[2]).op("LessOrEqual", last_seen).op("Where", 0, -math.inf)
    weights = scores.op("Softmax", axis=-1)
    if mask is not None or not (operator.diagonal is None or same(operator.diagonal, 0)):  # a query may see no key
        weights = scores.op("Equal", -math.inf).op("Where", 0, weights)
    return weights @ _for_each_head(v, heads)


@writes(op.Sinusoids)
def _sinusoids(writer: Writer, operator: op.Sinusoids) -> Tensor:
    if operator.is_static():
        return writer.constant(operator.compute())
    # In float64, since a late step's angle would lose its fraction. A cosine is a sine that is a quarter turn ahead.
    steps = _positions(writer, 0, operator.steps).cast(np.float64).op("Unsqueeze", [1])
    angles = steps / sinusoid_periods(operator.size, operator.base) + np.arange(operator.size) % 2 * (math.pi / 2)
    return angles.op("Sin").cast(operator.dtype)
