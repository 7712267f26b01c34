"""One step of training, which either succeeds or leaves the model as it was."""

import math
from typing import Any

import numpy as np

from .._runtime.dispatch import kernels
from .._types import Activity, Array
from ..nn._core.criterion import Criterion
from ..nn._core.module import Module
from ..nn._core.terms import LossSums, Term, backward_terms, forward_terms, splits_into_terms
from ..ops._compute import clear, copy
from ..optim import Optimizer, clip_by_norm, clip_by_value
from .diagnosis import locate_non_finite
from .distributed import MPIGroup, ProcessGroup, collective
from .metrics import Meter
from .running_statistics import RunningStatistics


class TrainingStep:
    """The forward pass, the backward pass, the sum over the ranks, clipping and the update."""

    def __init__(
        self,
        model: Module,
        criterion: Criterion,
        method: Optimizer,
        meter: Meter,
        group: ProcessGroup,
        clip_norm: float | None,
        clip_value: float | tuple[float, float] | None,
    ) -> None:
        if not isinstance(model, Module):
            raise TypeError(f"expected a model, got {model!r:.60}")
        if not isinstance(method, Optimizer):
            raise TypeError(f"expected method to be an optimiser, such as optim.Adam(), got {method!r:.60}")
        self.model, self.criterion, self.method, self.meter, self.group = model, criterion, method, meter, group
        self.clip_norm, self.clip_bounds = clip_norm, () if clip_value is None else tuple(np.ravel(clip_value).tolist())
        self._clip(np.zeros(1))  # refuses bad limits
        self.weights, self.gradients = model.getParameters()
        if not self.weights.size:
            raise ValueError(f"{model._label()} has no parameters to train, or all are frozen")
        self.statistics = RunningStatistics(model)
        self._infinities = 0
        criterion_class: type = type(criterion)
        self._has_one_term = not splits_into_terms(criterion_class)
        # L-BFGS and its like choose for themselves where, and how often, to evaluate.
        self._evaluates_itself = type(method).optimize is not Optimizer.optimize

    def take(self, x: Activity, y: Activity, samples: int, step: int, epoch: int) -> float | None:
        """Return the batch's loss, or None if no rank had a sample and so no step was taken."""
        before = self.statistics.snapshot()
        try:
            if self._evaluates_itself:
                before.append((self.weights, copy(self.weights)))
                return self._optimize(x, y, samples)
            loss = self._evaluate(x, y, samples)
            self.method.step(self.weights, self.gradients)
            return loss
        except (_NoSamples, _NotFinite) as reason:
            for array, values in before:
                array[...] = values
            if isinstance(reason, _NoSamples):
                self.statistics.passes -= 1
                return None
            cause = self._explain(x, y, samples)
            raise collective(
                FloatingPointError(f"{reason} at step {step + 1}, in epoch {epoch + 1}: {cause}")
            ) from None

    def _evaluate(self, x: Activity, y: Activity, samples: int, record: bool = True) -> float:
        """Leave the whole batch's clipped gradient in `gradients`, and return its loss."""
        gradients, output, terms, loss = self.gradients, None, [], 0.0
        clear(gradients)
        self.statistics.passes += 1
        if samples:
            output = self.model.forward(x)
            terms = forward_terms(self.criterion, output, y, samples)
            if record:
                self.meter.add(output, y, samples, terms)
        if isinstance(self.group, MPIGroup):
            loss, samples = self._backward_on_ranks(self.group, x, y, output, terms, samples)
        elif samples:
            loss = terms[0].loss if len(terms) == 1 else self.criterion.output
            self.model.backward(x, self.criterion.backward(output, y), propagateBack=False)
        if not samples:
            raise _NoSamples
        if not math.isfinite(loss):
            raise _NotFinite(f"the loss is {'NaN' if math.isnan(loss) else loss}")
        self._clip(gradients)
        if not kernels[gradients.itemsize].optimizers.all_finite(gradients):
            raise _NotFinite("the gradient holds NaN or an infinity")
        return loss

    def _backward_on_ranks(
        self, group: MPIGroup, x: Activity, y: Activity, output: Activity, terms: list[Term], samples: int
    ) -> tuple[float, int]:
        """Leave one process's gradient for the whole batch in `gradients`, and return that batch's loss and size."""
        if self._has_one_term:
            # With one term, the divisor can travel with the gradient and be applied afterwards.
            if not samples:
                return group.reduce_gradients(self.gradients, 0, None, 0)
            self.model.backward(x, self.criterion.backward(output, y), propagateBack=False)
            return group.reduce_gradients(self.gradients, terms[0].loss, next(iter(terms[0].divisors), None), samples)
        # Backward mixes the terms, so each must have the whole batch's divisor before that.
        own = LossSums()
        own.add(terms, samples)
        whole = LossSums(group.allgather(own.state()))
        if samples:
            self.model.backward(x, backward_terms(self.criterion, output, y, whole.scales(terms)), propagateBack=False)
        group.sum_in_place(self.gradients)
        return whole.total(), whole.samples

    def _clip(self, gradients: Array) -> None:
        if self.clip_bounds:
            clip_by_value(gradients, *self.clip_bounds)
        if self.clip_norm is not None:
            clip_by_norm(gradients, self.clip_norm)

    def _optimize(self, x: Activity, y: Activity, samples: int) -> float:
        losses: list[float] = []

        def objective(weights: Array) -> tuple[float, Any]:
            losses.append(self._evaluate(x, y, samples, record=not losses))
            return losses[-1], self.gradients

        self.method.optimize(objective, self.weights)
        return losses[0]

    def _explain(self, x: Activity, y: Activity, samples: int) -> str:
        causes = self.group.allgather(locate_non_finite(self.model, self.criterion, x, y) if samples else None)
        self.gradients.fill(0)
        for rank, cause in enumerate(causes):
            if cause is not None:
                return cause if self.group.size == 1 else f"on rank {rank}, {cause}"
        return "a sum overflowed"

    def note_infinities(self) -> None:
        """Those that the model begins with are there on purpose, such as a bias of -inf that rules out a class."""
        self._infinities = sum(int(np.isinf(array).sum()) for array in self._not_finite())

    def check_for_overflow(self, steps: int) -> None:
        """Check what no later loss may reveal: the latest update, and running statistics. Every rank calls it."""
        has_overflowed = sum(int((~np.isfinite(array)).sum()) for array in self._not_finite()) > self._infinities
        if any(self.group.allgather(has_overflowed)):
            what = "running statistics" if _all_finite(self.weights) else "weights"
            advice = "lower the learning rate, or scale the data"
            raise collective(FloatingPointError(f"the {what} hold NaN or an infinity after step {steps}; {advice}"))

    def _not_finite(self) -> list[Array]:
        statistics = [array for mean, variance, _ in self.statistics.normalizations() for array in (mean, variance)]
        found = [array for array in statistics if not np.isfinite(array).all()]
        return found if _all_finite(self.weights) else [*found, self.weights]


def _all_finite(flat: Array) -> bool:
    return kernels[flat.itemsize].optimizers.all_finite(flat)


class _NoSamples(Exception):
    """No rank has a sample in this batch."""


class _NotFinite(Exception):
    """The loss or the gradient is not finite, on every rank alike."""
