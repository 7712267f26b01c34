"""The losses, which a file has if its model was exported with one."""

from __future__ import annotations

import math

from ...ops import _operators as op
from ...ops._operators.operator import check_shape, float_type
from ..value import Value
from .table import Context, defines, one_of, with_rank


@defines("NegativeLogLikelihoodLoss")
def _negative_log_likelihood(
    context: Context,
    x: Value,
    labels: Value,
    weight: Value | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Value:
    one_of("reduction", reduction, ("none", "sum", "mean"))
    dtype, classes = float_type(with_rank("the input", x, 2, math.inf), weight), x.shape[1]
    check_shape("labels", labels, (x.shape[0], *x.shape[2:]))
    check_shape("a weight", weight, (classes,))
    labels = labels.astype(op.INT64)
    counts = context.graph.as_value(True, op.BOOL) if ignore_index is None else labels.not_equal(ignore_index)
    places = op.Indices(0, classes)(counts.where(labels, 0))
    shares = counts.astype(dtype).expand(labels.shape) if weight is None else counts.where(weight.take(places), 0)
    losses = counts.where(-op.GatherElements(1)(x, places.unsqueeze(1)).squeeze(1) * shares, 0)
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.sum() / shares.sum()


@defines("SoftmaxCrossEntropyLoss")
def _cross_entropy(
    context: Context,
    x: Value,
    labels: Value,
    weight: Value | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> list[Value]:
    logarithms = x.softmax(1, logarithm=True)
    loss = _negative_log_likelihood(context, logarithms, labels, weight, ignore_index=ignore_index, reduction=reduction)
    return [loss, logarithms]
