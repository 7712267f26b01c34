"""One step of training, which either succeeds or leaves the model as it was."""

import math
from typing import Any

import numpy as np

from .._runtime.dispatch import kernels
from .._runtime.random import generator
from .._types import Array
from ..nn._core.criterion import Criterion
from ..nn._core.module import Module
from ..nn._core.terms import LossSums
from ..ops._compute import clear, copy
from ..optim import clip_by_norm, clip_by_value
from .batches import Batch
from .diagnosis import locate_non_finite
from .distributed import ProcessGroup, collective
from .losses import BatchLoss, batch_loss, has_one_divisor
from .methods import Methods, evaluates_itself
from .metrics import Meter
from .running_statistics import RunningStatistics


class TrainingStep:
    """The forward and backward passes, the sum over batches and ranks, clipping and the update.

    A step may have several batches on each of several ranks. Its gradient is that of all their samples as one batch.
    """

    def __init__(
        self,
        model: Module,
        criterion: Criterion,
        methods: Methods,
        meter: Meter,
        group: ProcessGroup,
        clip_norm: float | None = None,
        clip_value: float | tuple[float, float] | None = None,
    ) -> None:
        self.model, self.criterion, self.methods, self.meter, self.group = model, criterion, methods, meter, group
        self.clip_norm, self.clip_bounds = clip_norm, () if clip_value is None else tuple(np.ravel(clip_value).tolist())
        self._clip(np.zeros(1))  # refuses bad limits
        self.weights, self.gradients = methods.weights, methods.gradients
        self.statistics = RunningStatistics(model)
        self._infinities = 0
        self._has_one_divisor = has_one_divisor(criterion)
        self._evaluates_itself = len(methods.optimizers) == 1 and evaluates_itself(methods.optimizers[0])

    def take(self, batches: list[Batch], step: int, epoch: int) -> float | None:
        """Return the loss, or None if no rank had a sample and so no step was taken."""
        before = self.statistics.snapshot()
        try:
            if self._evaluates_itself:
                before.append((self.weights, copy(self.weights)))
                return self._optimize(batches)
            loss = self._evaluate(batches)
            self.methods.step()
            return loss
        except _NoSamples:
            _restore(before)
            self.statistics.passes -= len(batches)
            return None
        except _NotFinite as reason:
            cause = self._explain([batch for batch in batches if batch.samples])
            _restore(before)
            raise collective(
                FloatingPointError(f"{reason} at step {step + 1}, in epoch {epoch + 1}: {cause}")
            ) from None

    def _evaluate(self, batches: list[Batch], record: bool = True) -> float:
        """Leave the step's clipped gradient in `gradients`, and return its loss."""
        gradients, is_whole = self.gradients, len(batches) == self.group.size == 1
        clear(gradients)
        self.statistics.passes += len(batches)
        if is_whole and batches[0].weights is None:
            loss, samples = self._backward_alone(batches[0], record)
        elif self._has_one_divisor and not is_whole:
            loss, samples = self._backward_then_divide([batch for batch in batches if batch.samples], record)
        else:
            loss, samples = self._divide_then_backward([batch for batch in batches if batch.samples], record)
        if not samples:
            raise _NoSamples
        if not math.isfinite(loss):
            raise _NotFinite(f"the loss is {'NaN' if math.isnan(loss) else loss}")
        self._clip(gradients)
        if not _all_finite(gradients):
            raise _NotFinite("the gradient holds NaN or an infinity")
        return loss

    def _forward(self, batch: Batch, record: bool) -> BatchLoss:
        loss = batch_loss(self.criterion, self.model.forward(batch.x), batch)
        if record:
            self.meter.add(loss)
        return loss

    def _backward_alone(self, batch: Batch, record: bool) -> tuple[float, int]:
        """Each of the three ways returns the step's loss, and its number of samples over all ranks."""
        if not batch.samples:
            return 0, 0
        loss = self._forward(batch, record)
        value = loss.terms[0].loss if len(loss.terms) == 1 else self.criterion.output
        self.model.backward(batch.x, self.criterion.backward(loss.output, batch.y), propagateBack=False)
        return value, batch.samples

    def _backward_then_divide(self, batches: list[Batch], record: bool) -> tuple[float, int]:
        """Add up the gradients of the batches' totals. The one divisor travels with them, and is applied afterwards."""
        own = LossSums()
        for batch in batches:
            loss = self._forward(batch, record)
            loss.add_to(own)
            self.model.backward(batch.x, loss.gradient(None), propagateBack=False)
        samples = sum(batch.samples for batch in batches)
        return self.group.reduce_gradients(self.gradients, *own.single_term(), samples)

    def _divide_then_backward(self, batches: list[Batch], record: bool) -> tuple[float, int]:
        """The backward pass mixes the terms, so each must have the whole step's divisor before that.

        Divisors may depend on the output. Several batches therefore go forward twice, with the same random numbers.
        """
        own, repeats = LossSums(), len(batches) > 1
        before, stream = (self.statistics.snapshot(), generator().bit_generator.state) if repeats else ([], {})
        for batch in batches:
            loss = self._forward(batch, record)
            loss.add_to(own)
        if repeats:
            _restore(before)
            generator().bit_generator.state = stream
        ranks = self.group.allgather((own.state(), sum(batch.samples for batch in batches)))
        whole = LossSums(state for state, _ in ranks)
        for batch in batches:
            loss = self._forward(batch, record=False) if repeats else loss
            self.model.backward(batch.x, loss.gradient(whole), propagateBack=False)
        self.group.sum_in_place(self.gradients)
        return whole.total(), sum(samples for _, samples in ranks)

    def _clip(self, gradients: Array) -> None:
        if self.clip_bounds:
            clip_by_value(gradients, *self.clip_bounds)
        if self.clip_norm is not None:
            clip_by_norm(gradients, self.clip_norm)

    def _optimize(self, batches: list[Batch]) -> float:
        losses: list[float] = []

        def objective(weights: Array) -> tuple[float, Any]:
            losses.append(self._evaluate(batches, record=not losses))
            return losses[-1], self.gradients

        self.methods.optimizers[0].optimize(objective, self.weights)
        return losses[0]

    def _locate(self, batch: Batch, is_latest: bool) -> str | None:
        """The layers and the criterion hold the results of their latest passes only, so others are run again."""
        if not is_latest or batch.weights is not None:
            output = self.model.output if is_latest else self.model.forward(batch.x)
            self.criterion.forward(output, batch.y)
            self.criterion.backward(output, batch.y)
        return locate_non_finite(self.model, self.criterion, batch.x, batch.y)

    def _explain(self, batches: list[Batch]) -> str:
        found = (self._locate(batch, is_latest=len(batches) == 1) for batch in batches)
        causes = self.group.allgather(next(filter(None, found), None))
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


def _restore(snapshot: list[tuple[Array, Array]]) -> None:
    for array, values in snapshot:
        array[...] = values


def _all_finite(flat: Array) -> bool:
    return kernels[flat.itemsize].optimizers.all_finite(flat)


class _NoSamples(Exception):
    """No rank has a sample in this batch."""


class _NotFinite(Exception):
    """The loss or the gradient is not finite, on every rank alike."""
