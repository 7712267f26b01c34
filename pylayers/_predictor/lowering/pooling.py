"""Pooling, which reads and writes channels-last images."""

from ..._kernels.tensors import Tensor
from ...ops import _operators as op
from ...ops._operators.pooling import Pool
from ..planner import Planner, channels_last, lowers
from .resampling import resample


@lowers(op.MaxPool, op.AveragePool, op.SumPool, op.AdaptivePool)
def _pool(planner: Planner, operator: Pool, x: Tensor) -> Tensor | None:
    if isinstance(operator, op.MaxPool) and operator.with_indices:
        return None
    if rules := operator.rules(x.shape[2:]):
        return resample(planner, x, dict(enumerate(rules, 2)))
    order = channels_last(x.ndim)
    x, y = planner.dense(x, order), planner.result(order)
    planner.emit(planner.kernels(x).Pool(x, y, operator.method(), operator.axes(x.shape[2:])))
    return y
