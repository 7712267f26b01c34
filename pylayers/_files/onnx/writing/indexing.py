"""The forms of the operators that pick elements by their positions."""

import numpy as np

from ....ops import _operators as op
from ....ops._sizes import same
from .writer import OPSET, Tensor, Writer, writes

_REDUCTIONS = {None: "none", "add": "add", "multiply": "mul"}


@writes(op.Indices)
def _indices(writer: Writer, operator: op.Indices, given: Tensor) -> Tensor:
    indices = given if given.dtype == np.int64 else given.cast(np.int64)
    return indices if same(operator.first, 0) else indices - writer.scalar(operator.first)


@writes(op.Gather)
def _gather(writer: Writer, operator: op.Gather, x: Tensor, indices: Tensor) -> Tensor:
    return x.op("Gather", indices, axis=operator.axis)


@writes(op.GatherElements)
def _gather_elements(writer: Writer, operator: op.GatherElements, x: Tensor, indices: Tensor) -> Tensor:
    return x.op("GatherElements", indices, axis=operator.axis)


@writes(op.Scatter)
def _scatter(writer: Writer, operator: op.Scatter, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    if operator.function not in _REDUCTIONS:
        raise ValueError(f"scattering with the {operator.function} has no form in opset {OPSET}")
    return x.op("ScatterND", indices.op("Unsqueeze", [1]), updates, reduction=_REDUCTIONS[operator.function])
