"""A criterion applied at every step of a sequence."""

from __future__ import annotations

import builtins
from typing import Any

import numpy as np

from ..._kernels.arrays import as_real, empty
from ..._names import is_built_in
from ..._types import Activity, Array
from ...ops._compute import scaled, zeros
from .._core.arguments import check_dimension, number, resolve_axis, warn_of_ignored_dimension
from .._core.criterion import Criterion
from .._core.errors import REFUSALS, name_position

__all__ = ["TimeDistributedCriterion", "TimeDistributedMaskCriterion"]


class SequenceCriterion(Criterion):
    """Wraps another criterion."""

    def __init__(self, criterion: Criterion) -> None:
        if not isinstance(criterion, Criterion):
            raise TypeError(f"expected a criterion, got {criterion!r:.60}")
        self.criterion = criterion

    def _ask(self, method: Any, place: object, x: Array, target: Array) -> Any:
        try:
            return method(x, target)
        except REFUSALS as error:
            name_position(error, self, place, self.criterion)
            raise


class TimeDistributedCriterion(SequenceCriterion):
    """The sum of `criterion` over the slices of the input and the target along `dimension`, or their mean.

    >>> loss = nn.TimeDistributedCriterion(nn.CrossEntropyCriterion(), sizeAverage=True)
    >>> round(loss.forward(np.zeros((2, 3, 10)), [[1, 2, 3], [4, 5, 6]]), 4)
    2.3026
    """

    def __init__(
        self, criterion: Criterion, sizeAverage: bool = False, dimension: int = 2, *, axis: int | None = None
    ) -> None:
        super().__init__(criterion)
        self.sizeAverage = bool(sizeAverage)
        self.dimension, self.axis = check_dimension(dimension, axis, 2)
        warn_of_ignored_dimension(self)

    def _steps(self, x: Array, target: Activity) -> tuple[int, list[tuple[Array, Array]], builtins.float]:
        """The axis of time, the slices along it, and the weight of each."""
        axis, target = resolve_axis(x.shape, self.dimension, self.axis), np.asarray(target)
        if target.shape[axis : axis + 1] != (count := x.shape[axis],):
            raise ValueError(f"expected a target with the {count} steps of the input {x.shape}, got {target.shape}")
        steps = list(zip(np.moveaxis(x, axis, 0), np.moveaxis(target, axis, 0), strict=True))
        return axis, steps, 1 / max(count, 1) if self.sizeAverage else 1

    def updateOutput(self, input: Activity, target: Activity) -> builtins.float:
        _, steps, weight = self._steps(as_real(input), target)
        return weight * sum(self._ask(self.criterion.forward, t, *step) for t, step in enumerate(steps))

    def updateGradInput(self, input: Activity, target: Activity) -> Array:
        x = as_real(input)
        axis, steps, weight = self._steps(x, target)
        dx = empty(x.shape, x.dtype)
        slices = np.moveaxis(dx, axis, 0)
        for t, step in enumerate(steps):
            if not is_built_in(type(self.criterion)):  # it may rely on its latest forward
                self._ask(self.criterion.forward, t, *step)
            scaled(as_real(self._ask(self.criterion.backward, t, *step), x.dtype), weight, slices[t, ...])
        return dx


class TimeDistributedMaskCriterion(SequenceCriterion):
    """The mean of `criterion` over those steps of ``(N, T, ...)`` whose target is not all `paddingValue`.

    `criterion` gets those steps as one batch, and never sees the padding. If it has ``sizeAverage=False``, its total is
    divided by the number of their target's elements. Where class 0 is a real class, choose another `paddingValue`.
    """

    def __init__(self, criterion: Criterion, paddingValue: builtins.float = 0) -> None:
        super().__init__(criterion)
        self.paddingValue = number("paddingValue", paddingValue)

    def _real_steps(self, x: Array, target: Activity) -> tuple[Array, Array, builtins.float]:
        """Where they are, their targets, and the factor for the criterion's result."""
        target = np.asarray(target)
        if x.ndim < 2 or target.shape[:2] != x.shape[:2]:
            raise ValueError(f"expected an input and a target of shapes (N, T, ...), got {x.shape} and {target.shape}")
        present = (target != self.paddingValue).any(axis=tuple(range(2, target.ndim)))
        target = target[present]
        return present, target, 1 if getattr(self.criterion, "sizeAverage", True) else 1 / max(target.size, 1)

    def updateOutput(self, input: Activity, target: Activity) -> builtins.float:
        x = as_real(input)
        present, target, factor = self._real_steps(x, target)
        return factor * self._ask(self.criterion.forward, ":", x[present], target) if len(target) else 0.0

    def updateGradInput(self, input: Activity, target: Activity) -> Array:
        x = as_real(input)
        present, target, factor = self._real_steps(x, target)
        dx = zeros(x.shape, x.dtype)
        if len(target):
            dx[present] = scaled(as_real(self._ask(self.criterion.backward, ":", x[present], target)), factor)
        return dx
