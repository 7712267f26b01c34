"""The forms of the operators that choose positions by the elements there."""

import numpy as np

from ....ops import _operators as op
from ....ops._sizes import same
from .writer import Tensor, Writer, writes


@writes(op.TopK)
def _top_k(writer: Writer, operator: op.TopK, x: Tensor) -> Tensor:
    x = x if x.dtype.kind == "f" or x.dtype == np.int64 else x.cast(np.int64)  # runtimes lack the others
    if same(operator.count, 1):
        return x.op("ArgMax" if operator.largest else "ArgMin", axis=operator.axis)
    return writer.ops("TopK", 2, x, [operator.count], axis=operator.axis, largest=operator.largest)[1]


@writes(op.NonZero)
def _non_zero(writer: Writer, operator: op.NonZero, x: Tensor) -> Tensor:
    return x.op("NonZero")


@writes(op.NonMaxSuppression)
def _non_max_suppression(writer: Writer, operator: op.NonMaxSuppression, *inputs: Tensor) -> Tensor:
    return writer.op("NonMaxSuppression", *inputs)
