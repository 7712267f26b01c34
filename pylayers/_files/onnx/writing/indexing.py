"""The forms of the operators that pick elements by their positions."""

import numpy as np

from ....ops import _operators as op
from .writer import Tensor, Writer, writes


@writes(op.Indices)
def _indices(writer: Writer, operator: op.Indices, given: Tensor) -> Tensor:
    indices = given if given.dtype == np.int64 else given.cast(np.int64)
    return indices - np.int64(operator.first) if operator.first else indices


@writes(op.Gather)
def _gather(writer: Writer, operator: op.Gather, x: Tensor, indices: Tensor) -> Tensor:
    return x.op("Gather", indices, axis=operator.axis)


@writes(op.GatherElements)
def _gather_elements(writer: Writer, operator: op.GatherElements, x: Tensor, indices: Tensor) -> Tensor:
    return x.op("GatherElements", indices, axis=operator.axis)
