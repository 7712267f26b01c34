"""Attention, and the sinusoids that tell it positions."""

from ..._kernels.tensors import Tensor
from ...ops import _operators as op
from ...ops._attention import default_scale
from ..planner import Planner, lowers

_HEADS_SIDE_BY_SIDE = 0, 2, 1, 3  # the order in which joining the heads is a view


def _as_heads(planner: Planner, x: Tensor) -> Tensor:
    """The kernel takes any steps that lead upwards, so long as the features are contiguous."""
    return x if (x.strides[3] == 1 or x.shape[3] == 1) and x.strides[2] >= 0 else planner.dense(x)


@lowers(op.Attention)
def _attention(
    planner: Planner, operator: op.Attention, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None
) -> Tensor | None:
    if not k.size:
        return None
    q, k, v = (_as_heads(planner, x) for x in (q, k, v))
    y, scale = planner.result(_HEADS_SIDE_BY_SIDE), operator.scale
    scale = default_scale(q.shape[3]) if scale is None else scale
    planner.emit(planner.kernels(q).Attend(q, k, v, y, mask, scale, operator.diagonal))
    return y


@lowers(op.Sinusoids)
def _sinusoids(planner: Planner, operator: op.Sinusoids) -> Tensor:
    return planner.constant(operator.compute())
