"""Layer, RMS and group normalisation. Batch normalisation is folded into weights, or is part of a chain."""

import numpy as np

from ..._kernels.tensors import Tensor
from ...ops import _operators as op
from ..planner import Planner, channels_last, lowers


def _vector(planner: Planner, given: Tensor | None, default: float, size: int, x: Tensor) -> Tensor:
    return planner.dense(given) or planner.constant(np.full(size, default, x.dtype))


@lowers(op.LayerNormalization)
def _layer_norm(planner: Planner, operator: op.LayerNormalization, x: Tensor, *affine: Tensor | None) -> Tensor:
    x, weight, bias = planner.dense(x), _vector(planner, affine[0], 1, x.shape[-1], x), planner.dense(affine[1])
    y = planner.result()
    planner.emit(planner.kernels(x).NormalizeRows(x, y, weight, bias, operator.eps, operator.centred))
    return y


@lowers(op.GroupNormalization)
def _group_norm(planner: Planner, operator: op.GroupNormalization, x: Tensor, *affine: Tensor | None) -> Tensor:
    samples, channels = x.shape[:2]
    order = channels_last(x.ndim) if x.is_dense(channels_last(x.ndim)) else None
    weight, bias = _vector(planner, affine[0], 1, channels, x), _vector(planner, affine[1], 0, channels, x)
    x, y, sides = planner.dense(x, order), planner.result(order), (samples, channels, x.size // samples // channels)
    planner.emit(
        planner.kernels(x).NormalizeGroups(x, y, sides, weight, bias, operator.eps, operator.groups, not order)
    )
    return y
