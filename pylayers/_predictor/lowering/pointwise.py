"""Operators on each element. A result takes the memory order of its input, so that channels-last images stay so."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._kernels import program
from ..._kernels.tensors import Tensor
from ...ops import _operators as op
from ..chains import Chain
from ..planner import Order, Planner, lowers


def _result_like(planner: Planner, inputs: Sequence[Tensor]) -> Tensor:
    shape = planner.types[0].shape
    return planner.result(next((x.order() for x in inputs if x.shape == shape), None))


def typed(planner: Planner, function: str, inputs: Sequence[Tensor], *settings: int) -> Tensor | None:
    dtypes = [planner.types[0].dtype, *(x.dtype for x in inputs)]
    if any(dtype.str[1:] not in program.TYPES for dtype in dtypes):
        return None
    y = _result_like(planner, inputs)
    planner.emit(program.Typed(function, list(inputs), y, *settings))
    return y


def converted(planner: Planner, x: Tensor, dtype: np.dtype[Any], order: Order | None = None) -> Tensor:
    """`x` in `dtype`, without gaps and with its axes in `order`."""
    return planner.dense(x, order) if x.dtype == dtype else planner.copy(x, planner.temporary(x.shape, dtype, order))


@lowers(Chain)
def _chain(planner: Planner, chain: Chain, *inputs: Tensor) -> Tensor:
    y = _result_like(planner, inputs)
    planner.emit(planner.kernels(y).Chain(list(inputs), chain.links, y))
    return y


# On floats, Binary and Where have become links of a chain.
lowers(op.Binary)(lambda planner, operator, *inputs: typed(planner, operator.function, inputs))
lowers(op.Where)(lambda planner, operator, *inputs: typed(planner, "where", inputs))
lowers(op.Compare)(lambda planner, operator, *inputs: typed(planner, operator.relation, inputs))
lowers(op.Cast)(lambda planner, operator, *inputs: typed(planner, "cast", inputs))
