"""A criterion applied at every step of a sequence."""

from __future__ import annotations

import builtins
from typing import Any

import numpy as np

from ..._kernels.arrays import as_real, empty
from ..._types import Activity, Array
from ...ops._compute import scaled, zeros
from .._core.arguments import check_dimension, flag, number, resolve_axis, warn_of_ignored_dimension
from .._core.criterion import Criterion
from .._core.errors import REFUSALS, name_position
from .._core.terms import (
    CriterionWrapper,
    Place,
    Scales,
    Term,
    backward_terms,
    forward_terms,
    needs_forward,
    times,
    weighted,
)

__all__ = ["TimeDistributedCriterion", "TimeDistributedMaskCriterion"]


def _axis_of_samples(target: Activity) -> int:
    """The axis that runs over the samples once a target's nested tables are stacked: one further for each level."""
    return 1 + _axis_of_samples(target[0]) if type(target) is list and target else 0


class SequenceCriterion(CriterionWrapper):
    """Applies one criterion to the steps of a sequence."""

    def __init__(self, criterion: Criterion) -> None:
        if not isinstance(criterion, Criterion):
            raise TypeError(f"expected a criterion, got {criterion!r:.60}")
        self.criterion = criterion

    def _criteria(self) -> list[Criterion]:
        return [self.criterion]

    def _run_at(self, step: object, function: Any, *arguments: Any) -> Any:
        """Call `function`, and add the step to the message of an error."""
        try:
            return function(*arguments)
        except REFUSALS as error:
            name_position(error, self, step, self.criterion)
            raise


class TimeDistributedCriterion(SequenceCriterion):
    """The sum of `criterion` over the slices of the input and the target along `dimension`, or their mean.

    Every step counts alike, even one whose labels are all ignored. For padded sequences use
    :class:`TimeDistributedMaskCriterion`, which gives the mean over the real steps.

    >>> loss = nn.TimeDistributedCriterion(nn.CrossEntropyCriterion(), sizeAverage=True)
    >>> round(loss.forward(np.zeros((2, 3, 10)), [[1, 2, 3], [4, 5, 6]]), 4)
    2.3026
    """

    def __init__(
        self, criterion: Criterion, sizeAverage: bool = False, dimension: int = 2, *, axis: int | None = None
    ) -> None:
        super().__init__(criterion)
        self.sizeAverage = flag("sizeAverage", sizeAverage)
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
        return weight * sum(self._run_at(t, self.criterion.forward, *step) for t, step in enumerate(steps))

    def _terms(self, input: Activity, target: Activity, samples: int, place: Place) -> list[Term]:
        axis, steps, weight = self._steps(as_real(input), target)
        if axis == _axis_of_samples(target):  # the steps are the samples, so the loss is one sum or mean over them
            divisors = (samples,) if self.sizeAverage else ()
            return [Term(place, self.updateOutput(input, target), divisors, self, input, target)]
        terms = []
        for t, step in enumerate(steps):
            terms += self._run_at(t, forward_terms, self.criterion, *step, samples, (*place, len(steps), t))
        return weighted(terms, weight)

    def _gradient(self, input: Activity, target: Activity, scales: Scales, place: Place) -> Activity:
        x = as_real(input)
        axis, steps, weight = self._steps(x, target)
        if scales is not None and axis == _axis_of_samples(target):  # one term, as in `_terms`
            return times(self._gradient(x, target, None, place), scales[place])
        dx = empty(x.shape, x.dtype)
        slices, repeats_forward = np.moveaxis(dx, axis, 0), needs_forward(self.criterion)
        for t, step in enumerate(steps):
            if repeats_forward:
                self._run_at(t, self.criterion.forward, *step)
            gradient = self._run_at(t, backward_terms, self.criterion, *step, scales, (*place, len(steps), t))
            scaled(as_real(gradient, x.dtype), weight, slices[t, ...])
        return dx


class TimeDistributedMaskCriterion(SequenceCriterion):
    """The mean of `criterion` over those steps of ``(N, T, ...)`` whose target is not all `paddingValue`.

    `criterion` gets those steps as one batch, and never sees the padding. If it has ``sizeAverage=False``, its total is
    divided by the number of their target's elements. Where class 0 is a real class, choose another `paddingValue`.

    >>> loss = nn.TimeDistributedMaskCriterion(nn.CrossEntropyCriterion(zeroBased=True), paddingValue=-100)
    >>> round(loss.forward(np.zeros((1, 4, 10)), [[1, 2, -100, -100]]), 3)
    2.303
    """

    def __init__(self, criterion: Criterion, paddingValue: builtins.float = 0) -> None:
        super().__init__(criterion)
        self.paddingValue = number("paddingValue", paddingValue)

    def _criterion_sums(self) -> bool:
        return not getattr(self.criterion, "sizeAverage", True)

    def _real_steps(self, x: Array, target: Activity) -> tuple[Array, Array, builtins.float]:
        """The mask of the steps that are not padding, their targets, and the factor for the criterion's result."""
        target = np.asarray(target)
        if x.ndim < 2 or target.shape[:2] != x.shape[:2]:
            raise ValueError(f"expected an input and a target of shapes (N, T, ...), got {x.shape} and {target.shape}")
        present = (target != self.paddingValue).any(axis=tuple(range(2, target.ndim)))
        target = target[present]
        return present, target, 1 / max(target.size, 1) if self._criterion_sums() else 1

    def updateOutput(self, input: Activity, target: Activity) -> builtins.float:
        x = as_real(input)
        present, target, factor = self._real_steps(x, target)
        return factor * self._run_at(":", self.criterion.forward, x[present], target) if len(target) else 0.0

    def _terms(self, input: Activity, target: Activity, samples: int, place: Place) -> list[Term]:
        x = as_real(input)
        present, target, factor = self._real_steps(x, target)
        if not len(target):
            return []
        terms = self._run_at(":", forward_terms, self.criterion, x[present], target, len(target), place)
        if self._criterion_sums():
            for term in terms:
                term.divisors += (target.size,)
        return weighted(terms, factor)

    def _gradient(self, input: Activity, target: Activity, scales: Scales, place: Place) -> Array:
        x = as_real(input)
        present, target, factor = self._real_steps(x, target)
        dx = zeros(x.shape, x.dtype)
        if len(target):
            gradient = self._run_at(":", backward_terms, self.criterion, x[present], target, scales, place)
            dx[present] = times(as_real(gradient), factor)
        return dx
