"""The forms of the operators that work along whole axes."""

import numpy as np

from ....ops import _operators as op
from .writer import Tensor, Writer, writes


@writes(op.Reduce)
def _reduce(writer: Writer, operator: op.Reduce, x: Tensor) -> Tensor:
    kind = f"Reduce{operator.kind.title()}"
    if operator.kind == "sum":
        return x.op(kind, list(operator.axes))
    if x.dtype == bool:
        return x.cast(np.int32).op(kind, axes=operator.axes).cast(bool)
    return x.op(kind, axes=operator.axes)


@writes(op.Softmax)
def _softmax(writer: Writer, operator: op.Softmax, x: Tensor) -> Tensor:
    return x.op("LogSoftmax" if operator.logarithm else "Softmax", axis=operator.axis)


@writes(op.CumSum)
def _cumulative_sum(writer: Writer, operator: op.CumSum, x: Tensor) -> Tensor:
    return x.op("CumSum", np.int64(operator.axis))
